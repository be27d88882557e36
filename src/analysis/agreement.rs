//! A replay beside the recording that it was made from.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;
use statrs::statistics::{Data, OrderStatistics, RankTieBreaker, Statistics};

use super::hardware::parts;
use super::timeline::{Bins, MOST_BINS};
use super::waits::{Sizes, Waits};
use crate::base::{IdVec, JobId, Seconds, SimTime};
use crate::model::{Attempt, Exclusive, GresRequest, RecordedShares, Recording, Run};
use crate::sched::Quoter;

/// Kueue differs from itself by about this much in a hand-over or two.
const KUEUE_TOLERANCE: Seconds = Seconds(4);
/// The limits of the verdict. docs/twin.md gives their reasons.
const LEAST_ALIKE_STARTS: f64 = 0.9;
const MOST_WAIT_ERROR: f64 = 0.3;
const LEAST_RANK_CORRELATION: f64 = 0.6;
const MOST_USE_ERROR: f64 = 0.1;
const MOST_FAIR_SHARE_ERROR: f64 = 0.1;
const MOST_MISSING: f64 = 0.02;

#[derive(Clone, Debug, Serialize)]
pub struct WaitPair {
    pub name: String,
    pub recorded: Waits,
    pub simulated: Waits,
}

#[derive(Clone, Debug, Serialize)]
pub struct UsePair {
    /// `GPUs`, or `CPUs` on a cluster that has none.
    pub unit: &'static str,
    pub installed: f64,
    pub bin_seconds: i64,
    pub recorded: Vec<f64>,
    pub simulated: Vec<f64>,
    /// The mean distance between the two, over what is installed. `None` if the recording does not show their use.
    pub error: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SharePair {
    pub account: String,
    pub user: String,
    pub recorded_usage: f64,
    pub simulated_usage: f64,
    pub recorded_fair_share: Option<f64>,
    pub simulated_fair_share: Option<f64>,
}

/// What the twin can be trusted for. `None` where the recording cannot tell.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Verdict {
    pub single_jobs: bool,
    pub length_of_waits: Option<bool>,
    pub who_waits: Option<bool>,
    pub use_of_hardware: Option<bool>,
    pub fair_share: Option<bool>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Agreement {
    pub verdict: Verdict,
    /// Of the jobs that started in both.
    pub wait_seconds: WaitPair,
    /// Spearman's, with tied waits given their mean rank.
    pub rank_correlation: Option<f64>,
    /// Jobs whose start is within `tolerance_seconds` and 5% of the recorded wait.
    pub starts_alike: u64,
    pub tolerance_seconds: i64,
    /// Jobs that ran, and that here did not, by Slurm's reason.
    pub only_recorded: BTreeMap<String, u64>,
    pub only_simulated: u64,
    /// Those with most recorded waiting first.
    pub partitions: Vec<WaitPair>,
    pub accounts: Vec<WaitPair>,
    pub users: Vec<WaitPair>,
    pub sizes: Vec<WaitPair>,
    pub in_use: UsePair,
    pub fair_share: Vec<SharePair>,
    pub fair_share_error: Option<f64>,
    /// When each job first started here.
    #[serde(skip)]
    pub starts: IdVec<JobId, Option<SimTime>>,
}

/// A job's first attempt, with its recorded and simulated wait.
type Compared<'a> = (&'a Attempt, f64, f64);

fn pair(name: &str, jobs: &[Compared]) -> WaitPair {
    let waits = |wait: fn(&Compared) -> f64| Waits::of(jobs.iter().map(|job| Seconds(wait(job) as i64)));
    WaitPair { name: name.into(), recorded: waits(|job| job.1), simulated: waits(|job| job.2) }
}

fn grouped<'a, K: Ord>(jobs: &[Compared<'a>], key: impl Fn(&Attempt) -> K) -> BTreeMap<K, Vec<Compared<'a>>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    jobs.iter().for_each(|job| groups.entry(key(job.0)).or_default().push(*job));
    groups
}

fn pairs_by<'a>(jobs: &[Compared], name: impl Fn(JobId) -> &'a str) -> Vec<WaitPair> {
    let mut pairs: Vec<_> =
        grouped(jobs, |attempt| name(attempt.job)).iter().map(|(name, jobs)| pair(name, jobs)).collect();
    pairs.sort_by(|a, b| b.recorded.total().total_cmp(&a.recorded.total()));
    pairs
}

fn rank_correlation(jobs: &[Compared]) -> Option<f64> {
    let ranks = |wait: fn(&Compared) -> f64| {
        Data::new(jobs.iter().map(wait).collect::<Vec<_>>()).ranks(RankTieBreaker::Average)
    };
    let (recorded, simulated) = (ranks(|job| job.1), ranks(|job| job.2));
    let spread = recorded.iter().std_dev() * simulated.iter().std_dev();
    (spread > 0.0).then(|| (recorded.iter().covariance(simulated.iter()) / spread).clamp(-1.0, 1.0))
}

impl Agreement {
    /// `shares` goes with the run's last snapshot.
    pub fn of(run: Run, recording: &Recording, window: &Range<SimTime>, shares: Option<&RecordedShares>) -> Self {
        let Run { site, trace, ledger } = run;
        // A row of sacct is one attempt of a job. A Workload shows only its last.
        let mut compared = trace.jobs.map(|_| None);
        ledger.attempts.iter().rev().for_each(|attempt| compared[attempt.job] = Some(attempt));
        for job in ledger.jobs.ids().filter(|&job| trace.requests[trace.jobs[job].ask.request].pods.is_some()) {
            compared[job] = ledger.last_attempt(job);
        }
        let (mut jobs, mut only_recorded, mut only_simulated) = (Vec::new(), BTreeMap::new(), 0);
        let counted = trace.submitted_within(window);
        for (job, recorded) in recording.jobs.entries() {
            // A job from before the period is not compared, but it is missed if it does not run.
            if !counted.contains(&job) && (job >= counted.end || compared[job].is_some()) {
                continue;
            }
            match (recorded.wait(), compared[job]) {
                (Some(wait), Some(attempt)) => {
                    jobs.push((attempt, wait.0 as f64, (attempt.start - recorded.eligible).0.max(0) as f64))
                }
                (Some(_), None) => {
                    *only_recorded
                        .entry(ledger.jobs[job].reason.map_or("unknown".into(), |why| why.to_string()))
                        .or_default() += 1;
                }
                (None, attempt) => {
                    only_simulated += u64::from(attempt.is_some_and(|attempt| attempt.start < recording.ends))
                }
            }
        }
        let of_slurm = site.policy.backfill.interval.or(site.policy.main.interval).unwrap_or(Seconds::MINUTE)
            + site.policy.main.batch_delay;
        let tolerance = if site.kueue.is_some() { KUEUE_TOLERANCE } else { of_slurm };
        let is_within = |recorded: f64, simulated: f64, share: f64| {
            (simulated - recorded).abs() <= tolerance.0 as f64 + share * recorded
        };
        let starts_alike =
            jobs.iter().filter(|&&(_, recorded, simulated)| is_within(recorded, simulated, 0.05)).count() as u64;
        let (all, rank_correlation, sizes) = (pair("all", &jobs), rank_correlation(&jobs), Sizes::new(run));
        let (in_use, fair_share) = (
            in_use(run, recording, &compared, window),
            shares.map(|shares| fair_share(run, shares)).unwrap_or_default(),
        );
        let errors =
            fair_share.iter().filter_map(|pair| Some((pair.recorded_fair_share? - pair.simulated_fair_share?).abs()));
        let fair_share_error =
            Some(errors.mean()).filter(|error| error.is_finite() && site.policy.priority.multifactor);

        let missing: u64 = only_recorded.values().sum();
        let ran = (jobs.len() as u64 + missing).max(1) as f64;
        let is_whole = missing as f64 <= MOST_MISSING * ran;
        let had_queue =
            [all.recorded.max, all.simulated.max].into_iter().flatten().any(|longest| longest > tolerance.0 as f64);
        let close = |figure: fn(&Waits) -> Option<f64>| {
            figure(&all.recorded)
                .zip(figure(&all.simulated))
                .is_some_and(|(recorded, simulated)| is_within(recorded, simulated, MOST_WAIT_ERROR))
        };
        let single_jobs = starts_alike as f64 >= LEAST_ALIKE_STARTS * ran && close(|waits| waits.mean);
        let partition_of = |job| {
            ledger.jobs[job].charged_to.map_or("", |charged_to| site.partitions[charged_to.partition].name.as_str())
        };
        Self {
            verdict: Verdict {
                single_jobs,
                length_of_waits: (had_queue || !is_whole)
                    .then(|| is_whole && close(|waits| waits.mean) && close(|waits| waits.p95)),
                who_waits: had_queue.then(|| {
                    single_jobs || (is_whole && rank_correlation.is_some_and(|rho| rho > LEAST_RANK_CORRELATION))
                }),
                use_of_hardware: in_use.error.map(|error| is_whole && error <= MOST_USE_ERROR),
                fair_share: fair_share_error.map(|error| error <= MOST_FAIR_SHARE_ERROR),
            },
            wait_seconds: all,
            rank_correlation,
            starts_alike,
            tolerance_seconds: tolerance.0,
            only_recorded,
            only_simulated,
            partitions: pairs_by(&jobs, partition_of),
            accounts: pairs_by(&jobs, |job| run.account_of(job)),
            users: pairs_by(&jobs, |job| &trace.users[trace.jobs[job].ask.user]),
            sizes: grouped(&jobs, |attempt| sizes.class_of(attempt))
                .iter()
                .map(|(&class, jobs)| pair(sizes.names()[class], jobs))
                .collect(),
            in_use,
            fair_share,
            fair_share_error,
            starts: compared.map(|first| first.map(|first| first.start)),
        }
    }
}

fn in_use(
    run: Run,
    recording: &Recording,
    compared: &IdVec<JobId, Option<&Attempt>>,
    window: &Range<SimTime>,
) -> UsePair {
    let (cluster, mut quoter) = (&run.site.cluster, Quoter::new(run.site));
    let devices = cluster.devices().count();
    let size_of = |attempt: &Attempt| -> f64 {
        let size =
            |held| if devices > 0 { parts(cluster, held).map(|(_, part)| part).sum() } else { f64::from(held.cpus) };
        run.ledger.holdings_of(attempt).iter().map(size).sum()
    };
    let (mut recorded, mut simulated) = (Bins::over(window, MOST_BINS), Bins::over(window, MOST_BINS));
    run.ledger.attempts.iter().for_each(|attempt| simulated.add(attempt.start, attempt.end, size_of(attempt)));
    let (has_gpus, mut is_measured) = (recording.has_gpus(), true);
    let mut quotes = run.trace.requests.map(|_| None);
    for (job, row) in recording.jobs.entries() {
        let Some(start) = row.start else { continue };
        let (id, held) = (run.trace.jobs[job].ask.request, &recording.allocations[row.held]);
        let request = &run.trace.requests[id];
        let quote = quotes[id].get_or_insert_with(|| quoter.of_request(request)).as_ref();
        let quoted = quote.map_or(0.0, |quote| if devices > 0 { quote.devices.into() } else { quote.cpus as f64 });
        let in_twin = compared[job].map_or(quoted, size_of);
        let stated = match devices {
            0 => held.cpus.map(f64::from),
            // The row counts shares, and only the site tells what part of a GPU they are.
            _ if request.resources.gres.iter().any(GresRequest::is_shared) => has_gpus.then_some(in_twin),
            _ => has_gpus.then(|| held.gpus() as f64),
        };
        // Where jobs get whole nodes, the number of nodes tells what they held.
        let gets_whole_nodes = run.site.policy.selection.whole_nodes
            || quote.is_some_and(|quote| run.site.partitions[quote.partition].exclusive == Some(Exclusive::Node));
        is_measured &= stated.is_some() || gets_whole_nodes;
        recorded.add(start, row.end, stated.unwrap_or(in_twin));
    }
    let installed =
        if devices > 0 { devices as f64 } else { cluster.nodes.iter().map(|node| f64::from(node.cpus())).sum() };
    let (bin_seconds, recorded, simulated) = (recorded.bin.0, recorded.means(), simulated.means());
    let distance: f64 = recorded.iter().zip(&simulated).map(|(recorded, simulated)| (recorded - simulated).abs()).sum();
    let error = is_measured.then(|| distance / recorded.len().max(1) as f64 / installed);
    let recorded = if is_measured { recorded } else { Vec::new() };
    UsePair { unit: if devices > 0 { "GPUs" } else { "CPUs" }, installed, bin_seconds, recorded, simulated, error }
}

fn fair_share(run: Run, shares: &RecordedShares) -> Vec<SharePair> {
    let Some(snapshot) = run.ledger.snapshots.last() else { return Vec::new() };
    let pairs = shares.rows.iter().map(|row| {
        let (association, simulated) =
            (&run.site.accounts.associations[row.association], snapshot.shares[row.association]);
        SharePair {
            account: association.account.clone(),
            user: association.user.clone().unwrap_or_default(),
            recorded_usage: row.usage,
            simulated_usage: simulated.usage,
            recorded_fair_share: row.factor,
            simulated_fair_share: simulated.factor,
        }
    });
    // Users with no usage would agree for nothing.
    let mut pairs: Vec<_> = pairs.filter(|pair| pair.recorded_usage + pair.simulated_usage > 0.0).collect();
    pairs.sort_by(|a, b| b.recorded_usage.total_cmp(&a.recorded_usage));
    pairs
}
