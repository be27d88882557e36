//! A scheduler of one's own, through the library.

use gresim::{Cluster, Options, Outcome, Scenario, Scheduler, WaitingJob};

use crate::story::scenario;
use crate::support::repository;

/// Tries every job, in the order of this key.
struct InOrderOf(fn(&WaitingJob) -> i64);

impl Scheduler for InOrderOf {
    fn pass(&mut self, cluster: &mut Cluster) {
        let mut jobs = cluster.waiting();
        jobs.sort_by_key(self.0);
        jobs.iter().for_each(|job| while cluster.try_to_start(job) {});
    }
}

#[test]
fn a_scheduler_decides_the_order_and_slurms_limits_and_dependencies_still_hold() {
    let jobs = "0 u 600 -J first -G4 -t 20\n10 u 600 -J long -G4 -t 60\n20 u 600 -J short -G4 -t 15\n\
        30 u 9 -J child -t 1 -d afterok:long\n40 u 9 -J too_long -t 200";
    let site = scenario("qos.normal.MaxWall = 100", jobs, &[]);
    let ledger = gresim::run_with(&site, Options::default(), &mut InOrderOf(|job| job.time_limit)).unwrap();
    let minutes: Vec<_> = ledger.jobs.iter().map(|job| job.start.map(|start| start / 60)).collect();
    assert_eq!(minutes, [Some(0), Some(20), Some(10), Some(30), None]);
    assert_eq!(ledger.jobs[4].reason.as_deref(), Some("QOSMaxWallDurationPerJobLimit"));
}

#[test]
fn a_run_ends_even_if_its_scheduler_starts_nothing_or_keeps_jobs_from_an_earlier_pass() {
    struct Stale(Vec<WaitingJob>);
    impl Scheduler for Stale {
        fn pass(&mut self, cluster: &mut Cluster) {
            assert!(cluster.running().is_empty());
            std::mem::replace(&mut self.0, cluster.waiting())
                .iter()
                .for_each(|job| assert!(!cluster.try_to_start(job)));
        }
    }
    let ledger =
        gresim::run_with(&scenario("", "0 u 9 -J job", &[]), Options::default(), &mut Stale(Vec::new())).unwrap();
    assert_eq!(ledger.jobs[0].outcome, Outcome::Pending);
}

#[test]
fn two_schedulers_get_the_same_draws_and_two_runs_do_not() {
    let site = Scenario::load(repository().join("scenarios/cluster.toml"), &["duration=2w"]).unwrap();
    let first_jobs =
        |ledger: gresim::Ledger| ledger.jobs.into_iter().take(5).map(|job| (job.submit, job.user)).collect::<Vec<_>>();
    let under_slurm = |run| first_jobs(gresim::run(&site, Options { run, ..Options::default() }).unwrap());
    let newest_first = gresim::run_with(&site, Options::default(), &mut InOrderOf(|job| -job.submit)).unwrap();
    assert_eq!(first_jobs(newest_first), under_slurm(0));
    assert_ne!(under_slurm(1), under_slurm(0));
}
