//! A scheduling rule as a short story: a site, a job list, and what became of each job. It runs in process, under both
//! schedulers.

use gresim::{Job, Ledger, Options, Scenario};

use crate::support::Desk;

pub const ONE_NODE: &str = "DefMemPerCPU = 1000\nAccountingStorageTRES = 'gres/gpu,gres/gpu:l4'\nAccountingStorageEnforce = 'limits'\n\
    nodes.n = { cores = 32, memory = '256G', cards = [{ model = 'l4', count = 4 }] }\n";

pub struct Story(Ledger);

/// A scenario with one node `n1` of 32 cores and four L4s, these further settings, and these jobs.
pub fn scenario(settings: &str, jobs: &str, changes: &[&str]) -> Scenario {
    let desk = Desk::new();
    desk.write("site.toml", format!("trace = 'jobs.txt'\n{ONE_NODE}{settings}")).write("jobs.txt", jobs);
    Scenario::load(desk.path("site.toml"), changes).unwrap_or_else(|error| panic!("{error}"))
}

impl Story {
    pub fn play(settings: &str, jobs: &str) -> Self {
        Self::play_with(settings, jobs, &[])
    }

    /// `changes` are as `--set` takes them.
    pub fn play_with(settings: &str, jobs: &str, changes: &[&str]) -> Self {
        let scenario = scenario(settings, jobs, changes);
        let [fast, plain] =
            [false, true].map(|reference| gresim::run(&scenario, Options { reference, run: 0 }).unwrap());
        assert_eq!(fast, plain);
        Self(fast)
    }

    pub fn job(&self, name: &str) -> &Job {
        self.0.jobs.iter().find(|job| job.name == name).unwrap_or_else(|| panic!("no job {name}"))
    }

    pub fn start(&self, name: &str) -> i64 {
        self.job(name).start.unwrap_or_else(|| panic!("never started: {:?}", self.job(name)))
    }

    pub fn reason(&self, name: &str) -> &str {
        self.job(name).reason.as_deref().unwrap_or_default()
    }
}
