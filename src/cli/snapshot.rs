//! `gresim snapshot`.

use std::path::PathBuf;

use super::complain;
use crate::formats::snapshot::Pseudonyms;
use crate::formats::{Loaded, Origin, RunFolder};
use crate::host::{self, Export};
use crate::model::{Seconds, SimTime};
use crate::report::counted;

pub const EXAMPLES: &str =
    "On a login node, --out DIR takes the snapshot. To see what it would run:\n  gresim snapshot --print";

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write [default: results/snapshot]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many days, up to now, are to be replayed
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(i64).range(1..=3660))]
    days: i64,
    /// How many days before those give past usage. Four half-lives are enough
    #[arg(long, value_name = "N", default_value_t = 28, value_parser = clap::value_parser!(i64).range(0..=3660))]
    usage_days: i64,
    /// Show the commands, and run none
    #[arg(long)]
    print: bool,
    /// Replace the names of users, accounts, jobs and reservations. The key is made if it is missing
    /// [default: ~/.config/gresim/pseudonyms.key]
    #[arg(long, value_name = "KEY_FILE")]
    pseudonyms: Option<Option<PathBuf>>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn snapshot(args: &Args) -> Loaded<String> {
    let now = SimTime(chrono::Utc::now().timestamp());
    let from = now - Seconds::DAY * args.days;
    let export = Export { history_from: from - Seconds::DAY * args.usage_days, from, now };
    if args.print {
        let script = export.script();
        return Ok(if args.json {
            serde_json::json!({ "format": 1, "commands": script.lines().collect::<Vec<_>>() }).to_string()
        } else {
            script
        });
    }
    let out = args.out.clone().unwrap_or("results/snapshot".into());
    // These would be read in place of the snapshot's own files.
    let mut folder = RunFolder::open(&out, "snapshot", &[&host::FILES[..], &["slurm.conf"]].concat(), &[])?;
    let usual_key = || std::env::home_dir().map(|home| home.join(".config/gresim/pseudonyms.key"));
    let no_home =
        || Origin::named("--pseudonyms").problem("there is no home folder for the key", "name a key file after it");
    let key = args.pseudonyms.as_ref().map(|path| path.clone().or_else(usual_key).ok_or_else(no_home)).transpose()?;
    let taken = host::take(export, key.as_deref().map(Pseudonyms::with_key).transpose()?, &mut folder)?;
    folder.commit(0)?;
    taken.warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
    if args.json {
        let warnings: Vec<_> = taken.warnings.iter().map(ToString::to_string).collect();
        let all = serde_json::json!({ "format": 1, "out": out.to_string_lossy(), "nodes": taken.nodes, "jobs": taken.jobs, "users": taken.users, "warnings": warnings });
        return Ok(all.to_string());
    }
    let privacy = key.map_or("It names users, accounts and jobs; --pseudonyms replaces those.".into(), |key| {
        format!(
            "Names are keyed with {}. Keep that private; patterns of work can still identify people.",
            key.display()
        )
    });
    let (path, word) = (out.display(), super::as_word(&out.to_string_lossy()));
    Ok(format!(
        "Wrote {}, and {} of {}, to {path}\n{privacy}\nNext: gresim check --slurm {word}\nThen: gresim validate --slurm {word}",
        counted(taken.nodes, "node"),
        counted(taken.jobs, "job"),
        counted(taken.users, "user")
    ))
}
