//! Sets a shortest-job-first scheduler beside Slurm's, on the same jobs: `cargo run --release --example shortest_first`.

use gresim::{Cluster, Error, Ledger, Options, Scenario, Scheduler};

/// Tries the shortest time limit first. A job that has waited for `patience` seconds goes ahead of all, and holds up
/// its partition until it starts, so that long jobs do not starve.
struct ShortestFirst {
    patience: i64,
}

impl Scheduler for ShortestFirst {
    fn pass(&mut self, cluster: &mut Cluster) {
        let (now, mut jobs, mut held_up) = (cluster.now(), cluster.waiting(), Vec::new());
        let is_overdue = |submit: i64| now - submit > self.patience;
        jobs.sort_by_key(|job| (if is_overdue(job.submit) { 0 } else { job.time_limit }, job.submit));
        for job in &jobs {
            if held_up.contains(&job.partition) {
                continue;
            }
            // An array waits as one job, and each call starts its next task.
            let mut has_started = false;
            while cluster.try_to_start(job) {
                has_started = true;
            }
            if !has_started && is_overdue(job.submit) {
                held_up.push(job.partition);
            }
        }
    }
}

fn describe(Ledger { figures, .. }: &Ledger) -> String {
    let minutes = |seconds: Option<f64>| seconds.unwrap_or(0.0) / 60.0;
    format!("mean wait {:.0} min, longest {:.0} min", minutes(figures.wait_mean), minutes(figures.wait_max))
}

fn main() -> Result<(), Error> {
    let scenario = Scenario::load(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/cluster.toml"), &[])?;
    for run in 0..3 {
        let options = Options { run, ..Options::default() };
        let slurm = gresim::run(&scenario, options)?;
        let shortest = gresim::run_with(&scenario, options, &mut ShortestFirst { patience: 2 * 86_400 })?;
        println!("Run {run}. Slurm: {}. Shortest first: {}.", describe(&slurm), describe(&shortest));
    }
    Ok(())
}
