//! What Slurm's `PrivateData` hides from the user who takes a snapshot.

use std::cell::OnceCell;

use super::commands::Export;
use crate::base::{InputError, Origin};
use crate::formats::snapshot::{Rows, configured};

pub struct Viewer<'a> {
    controller_config: &'a str,
    is_operator: OnceCell<bool>,
}

fn private<'a>(config: &str, needed: &[&'a str]) -> Vec<&'a str> {
    let setting = configured(config, "PrivateData").unwrap_or_default().to_lowercase();
    needed.iter().copied().filter(|what| setting.contains(what.trim_end_matches('s'))).collect()
}

impl<'a> Viewer<'a> {
    pub fn new(controller_config: &'a str) -> Self {
        Self { controller_config, is_operator: OnceCell::new() }
    }

    /// SlurmUser, operators and administrators see everything. The database lists root as an administrator.
    fn is_operator(&self) -> bool {
        let ask = || {
            let name = Export::user_name().run().ok()?.trim().to_owned();
            let slurm_user = configured(self.controller_config, "SlurmUser").and_then(|user| user.split('(').next());
            let level = || {
                Some(Rows::parse(&Export::admin_level(&name).run().ok()?).look_up("user", &name, "admin")?.to_owned())
            };
            Some(slurm_user == Some(&name) || ["Operator", "Administrator"].contains(&level()?.as_str()))
        };
        *self.is_operator.get_or_init(|| ask().unwrap_or(false))
    }

    fn gap(&self, config: &str, file: &str, needed: &[&str]) -> Option<InputError> {
        let hidden = Some(private(config, needed)).filter(|hidden| !hidden.is_empty() && !self.is_operator())?;
        let cause = format!("PrivateData={} hides other people's records from you", hidden.join(","));
        Some(Origin::named(file).problem(cause, "take the snapshot as an operator, or as SlurmUser"))
    }

    pub fn gap_in_controller(&self) -> Option<InputError> {
        self.gap(self.controller_config, "slurm.conf", &["nodes", "partitions", "reservations"])
    }

    /// What sacct and sacctmgr show is set in slurmdbd.conf, whatever slurm.conf says.
    pub fn gap_in_database(&self, database_config: &str) -> Option<InputError> {
        self.gap(database_config, "slurmdbd.conf", &["accounts", "events", "jobs", "reservations", "users"])
    }

    pub fn gap_in_queue(&self) -> Option<InputError> {
        self.gap(self.controller_config, "slurm.conf", &["jobs"])
    }

    pub fn gap_in_sshare(&self) -> Option<InputError> {
        self.gap(self.controller_config, "slurm.conf", &["usage"])
    }
}
