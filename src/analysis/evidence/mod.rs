//! What a recording shows of rules and events that no file states. It looks at who held what and who was waiting,
//! and adjusts nothing to bring a figure closer.

mod caps;
mod outages;

use std::ops::Range;

pub use self::caps::{Cap, Measure};
pub use self::outages::Absence;
use crate::model::{
    Cause, IdVec, JobId, NodeId, NodeListId, Outcome, PartitionId, Reason, Recording, Run, Seconds, SimTime, UserId,
};
use crate::sched::Quoter;

/// A job that starts this soon after another's end is taken to have waited for it.
const AT_ONCE: Seconds = Seconds(120);
const REAL_WAIT: Seconds = Seconds(600);

pub struct Evidence {
    pub caps: Vec<Cap>,
    pub absences: Vec<Absence>,
    /// The ids of the few jobs that ran although the stated limits would never let them.
    pub exceptions: Vec<String>,
    /// The share of recorded waiting in jobs that started as soon as another of their user's ended, with room to spare.
    pub waited_for_own_job: f64,
}

/// A job that ran, as recorded.
#[derive(Clone, Copy)]
struct Ran {
    user: UserId,
    partition: PartitionId,
    eligible: SimTime,
    start: SimTime,
    end: SimTime,
    nodes: u32,
    /// Devices, or CPUs in a partition that has none.
    size: u64,
    node_list: Option<NodeListId>,
    /// Whether a limit that the files state held it for most of its wait here.
    is_limited: bool,
}

/// A partition's size, and how much of it was in use from each time on. Partitions that share its nodes count too.
struct Pool {
    has_devices: bool,
    capacity: u64,
    in_use: Vec<(SimTime, u64)>,
}

impl Pool {
    fn in_use_at(&self, time: SimTime) -> u64 {
        self.in_use[..self.in_use.partition_point(|&(since, _)| since <= time)].last().map_or(0, |&(_, level)| level)
    }

    fn had_room(&self, job: &Ran) -> bool {
        self.in_use_at(job.start - AT_ONCE - Seconds::ONE) + job.size <= self.capacity
    }
}

/// The level from each time on, of amounts that each hold over a span.
fn levels(spans: impl Iterator<Item = (Range<SimTime>, u64)>) -> Vec<(SimTime, u64)> {
    let mut changes: Vec<_> =
        spans.flat_map(|(during, amount)| [(during.start, amount as i64), (during.end, -(amount as i64))]).collect();
    changes.sort_unstable();
    let mut level = 0;
    let at_once = changes.chunk_by(|a, b| a.0 == b.0);
    at_once
        .map(|changes| {
            level += changes.iter().map(|(_, change)| change).sum::<i64>();
            (changes[0].0, level.max(0) as u64)
        })
        .collect()
}

/// The stretches in which the level is one that is wanted.
fn stretches(levels: &[(SimTime, u64)], wanted: impl Fn(u64) -> bool) -> Vec<Range<SimTime>> {
    let mut stretches = Vec::<Range<SimTime>>::new();
    for pair in levels.windows(2).filter(|pair| wanted(pair[0].1)) {
        match stretches.last_mut().filter(|last| last.end == pair[0].0) {
            Some(last) => last.end = pair[1].0,
            None => stretches.push(pair[0].0..pair[1].0),
        }
    }
    stretches
}

/// How much of `span` lies within `stretches`, which are in order and apart.
fn overlap(stretches: &[Range<SimTime>], span: &Range<SimTime>) -> Seconds {
    let near = stretches[stretches.partition_point(|own| own.end <= span.start)..]
        .iter()
        .take_while(|own| own.start < span.end);
    near.fold(Seconds::ZERO, |sum, own| sum + (own.end.min(span.end) - own.start.max(span.start)))
}

impl Evidence {
    pub fn of(
        run: Run,
        recording: &Recording,
        nodes: &IdVec<NodeListId, Vec<NodeId>>,
        window: &Range<SimTime>,
    ) -> Self {
        let Run { site, trace, ledger } = run;
        let devices_in = |id: PartitionId| {
            site.partitions[id].nodes.iter().map(|node| site.cluster.nodes[node].devices.len() as u64).sum::<u64>()
        };
        let devices: IdVec<PartitionId, _> = site.partitions.ids().map(devices_in).collect();
        let mut quoter = Quoter::new(site);
        let quotes = trace.requests.map(|request| quoter.of_request(request));
        let ran = |job: JobId| {
            let (ask, recorded) = (&trace.jobs[job].ask, &recording.jobs[job]);
            let quote = quotes[ask.request].as_ref()?;
            let time_under = |wanted: fn(Cause) -> bool| {
                ledger
                    .delays_of(job)
                    .iter()
                    .filter(|delay| delay.is_wait && wanted(delay.cause))
                    .map(|delay| delay.length.0)
                    .sum::<i64>()
            };
            Some(Ran {
                user: ask.user,
                partition: quote.partition,
                eligible: recorded.eligible,
                start: recorded.start.filter(|&start| start < window.end && recorded.end > window.start.max(start))?,
                end: recorded.end,
                nodes: quote.nodes,
                size: if devices[quote.partition] > 0 { quote.devices.into() } else { quote.cpus },
                node_list: recorded.nodes,
                is_limited: 2 * time_under(|cause| matches!(cause, Cause::Limit(_) | Cause::Reservation))
                    > time_under(|_| true),
            })
        };
        let mut jobs: Vec<_> = trace.jobs.ids().filter_map(ran).collect();
        jobs.sort_by_key(|job| (job.user, job.start));
        let pool = |id: PartitionId| {
            let (own, has_devices) = (&site.partitions[id].nodes, devices[id] > 0);
            let is_near: IdVec<PartitionId, _> = site
                .partitions
                .entries()
                .map(|(id, other)| other.nodes.meets(own) && (devices[id] > 0) == has_devices)
                .collect();
            Pool {
                has_devices,
                capacity: if has_devices {
                    devices[id]
                } else {
                    own.iter().map(|node| u64::from(site.cluster.nodes[node].cpus())).sum()
                },
                in_use: levels(
                    jobs.iter().filter(|job| is_near[job.partition]).map(|job| (job.start..job.end, job.size)),
                ),
            }
        };
        let pools: IdVec<PartitionId, _> = site.partitions.ids().map(pool).collect();
        let (mut caps, mut witnesses, mut followed) = (Vec::new(), Vec::new(), 0);
        for own in jobs.chunk_by(|a, b| a.user == b.user) {
            let user = caps::User::new(own, &pools);
            caps.extend(user.cap(&trace.users[own[0].user]));
            witnesses.extend(user.unhindered_waits());
            followed += user
                .followers()
                .filter(|job| job.eligible >= window.start)
                .map(|job| (job.start - job.eligible).0)
                .sum::<i64>();
        }
        caps.sort_by_key(|cap| std::cmp::Reverse(cap.seconds_at_cap));
        let all_waiting: i64 =
            jobs.iter().filter(|job| job.eligible >= window.start).map(|job| (job.start - job.eligible).0).sum();
        let absences = outages::find(site, &jobs, &witnesses, &pools, nodes, window);
        let is_forbidden = |&job: &JobId| {
            let fate = ledger.jobs[job];
            let by_limit = matches!(
                fate.reason,
                Some(Reason::Limit(..) | Reason::PartitionTimeLimit | Reason::PartitionNodeLimit)
            );
            by_limit
                && matches!(fate.outcome, Outcome::Pending | Outcome::Rejected)
                && recording.jobs[job].start.is_some()
        };
        let mut exceptions: Vec<_> =
            trace.jobs.ids().filter(is_forbidden).map(|job| trace.id_of(job).into_owned()).collect();
        // More than a few are no exceptions, but a sign that the limit was another then.
        if exceptions.len() * 50 > jobs.len() {
            exceptions.clear();
        }
        Self { caps, absences, exceptions, waited_for_own_job: followed as f64 / all_waiting.max(1) as f64 }
    }
}
