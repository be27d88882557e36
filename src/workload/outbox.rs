//! Turns an amount of work into what its user submits: a limit that suits the card, a QOS, an array or a chain.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::{Clock, Id, InputError, JobId, RequestId, Seconds, SimTime};
use crate::model::{
    After, ArrayTask, Ask, Conditions, Dependency, DeviceChoice, FollowUp, GENERATED_EPOCH, Group, IfTooLong, JobSize,
    Label, Outcome, Prerequisite, Request, Trace, TraceBuilder, Work,
};

/// The limits that people type, in minutes.
const ROUND_LIMITS: [i64; 11] = [10, 30, 60, 120, 240, 480, 720, 1440, 2880, 4320, 10_080];
/// The links of a chain are cut to this share of their limit, in case they run slowly.
const LINK_FILLS: f64 = 0.9;
const LONGEST_CHAIN: f64 = 1000.0;

#[derive(Debug)]
pub enum WorkError {
    /// `group` is `None` for a trace that is resampled.
    TooManyJobs { group: Option<String> },
    /// The site's `job_submit.lua` failed.
    Script(InputError),
}

pub struct Plan {
    /// As it would be if no job ever waited.
    pub trace: Arc<Trace>,
    pub follow_ups: Vec<FollowUp>,
}

/// What a user would ask for on the card for which run times are stated.
#[derive(Clone, Copy)]
pub enum Allowance {
    Exactly(Seconds),
    /// The next round figure.
    AtLeast(f64),
}

impl Allowance {
    pub fn limit(self, slowdown: f64) -> Seconds {
        match self {
            Self::Exactly(limit) if (slowdown - 1.0).abs() < 1e-9 => limit,
            Self::Exactly(limit) => limit.scaled(slowdown).max(Seconds::ONE).round_up_to_minutes(),
            Self::AtLeast(seconds) => {
                let mut limits = ROUND_LIMITS.iter().map(|&minutes| Seconds::MINUTE * minutes);
                limits.find(|limit| limit.0 as f64 >= seconds * slowdown).unwrap_or(Seconds::UNLIMITED)
            }
        }
    }
}

/// A device choice with its requests interned.
pub struct Offer<'a> {
    pub choice: &'a DeviceChoice,
    plain: RequestId,
    boosted: Vec<(Seconds, RequestId)>,
}

pub struct Sender<'a> {
    pub group: &'a Group,
    pub name: String,
    pub submitted: u32,
}

/// Jobs that went in together: the first, and how many.
#[derive(Clone, Copy)]
pub struct Sent(Label, u32);

#[derive(Default)]
pub struct Outbox {
    builder: TraceBuilder,
    /// A buffer for each job's.
    name: String,
    /// Jobs that go on from the checkpoint of the one before.
    links: Vec<Label>,
    follow_ups: Vec<(Sent, Sent, FollowUp)>,
}

impl Offer<'_> {
    /// Against the stated run time, on the fastest and the slowest device that it may get.
    pub fn time_factors(&self, group: &Group) -> [f64; 2] {
        self.choice
            .slowdown
            .map(|slowdown| if group.behaviour.is_service { 1.0 } else { slowdown * self.choice.stretch })
    }
}

impl Outbox {
    /// For each of the group's sizes.
    pub fn offers<'a>(&mut self, group: &'a Group) -> Vec<(&'a JobSize, Vec<Offer<'a>>)> {
        let mut offer = |choice: &'a DeviceChoice| {
            let under = |qos: &String| Request { qos: Some(qos.clone()), ..choice.request.clone() };
            let plain = self.builder.request(&choice.request);
            let boosted = group.behaviour.boosts.iter().map(|(qos, wall)| (*wall, self.builder.request(&under(qos))));
            Offer { choice, plain, boosted: boosted.collect() }
        };
        group.sizes.iter().map(|size| (size, size.choices.iter().map(&mut offer).collect())).collect()
    }

    /// `None` if the trace is full, or the batch empty.
    pub fn send(
        &mut self,
        sender: &mut Sender,
        time: SimTime,
        (offer, allowance): (&Offer, Allowance),
        batch: &[Work],
    ) -> Option<Sent> {
        let (group, choice) = (sender.group, offer.choice);
        let [_, slowest] = offer.time_factors(group);
        let (wished, behaviour) = (allowance.limit(slowest), &group.behaviour);
        let limit = wished.min(choice.max_time);
        let to_stated = if behaviour.is_service { 1.0 / choice.slowdown[1] } else { choice.stretch };
        let mut sent: Option<Sent> = None;
        for (position, &(mut work)) in (0..).zip(batch) {
            let task_count = batch.len() as u32;
            let array = behaviour.array_throttle.filter(|_| task_count > 1).map(|throttle| ArrayTask {
                index: position,
                position,
                task_count,
                highest_index: task_count - 1,
                throttle: Some(throttle).filter(|&most| most > 0),
            });
            sender.submitted += u32::from(array.is_none_or(|task| task.position == 0));
            let needed = work.run_time.scaled(slowest);
            work.run_time = match work.idle_from {
                Some(_) => (limit + Seconds::HOUR).scaled(1.0 / choice.slowdown[0].min(1.0)),
                None => work.run_time.scaled(to_stated).max(Seconds::ONE),
            };
            let is_too_long = needed.min(wished) > choice.max_time && array.is_none() && work.idle_from.is_none();
            let (limit, links, restart) = match behaviour.if_too_long {
                IfTooLong::Chain(restart) if is_too_long => {
                    let each = limit.0 as f64 * LINK_FILLS - restart.0 as f64 * choice.slowdown[1];
                    match (needed.0 as f64 / each).ceil() {
                        links @ 1.0..=LONGEST_CHAIN => (limit, links as i64, restart),
                        _ => (needed.round_up_to_minutes(), 1, restart),
                    }
                }
                IfTooLong::Unable if is_too_long => (needed.round_up_to_minutes(), 1, Seconds::ZERO),
                _ => (limit, 1, Seconds::ZERO),
            };
            for link in 0..links {
                let suffix = array.map(|task| ("_", task.index.into())).or((link > 0).then_some((".", link + 1)));
                self.name.clone_from(&sender.name);
                for (joint, number) in [(".", sender.submitted.into())].into_iter().chain(suffix) {
                    self.name.extend([joint, itoa::Buffer::new().format::<i64>(number)]);
                }
                let share = Seconds(work.run_time.0 * (link + 1) / links - work.run_time.0 * link / links);
                let work = Work {
                    overrun: 0,
                    run_time: if link > 0 { share + restart } else { share },
                    exit: if link + 1 < links { Outcome::Completed } else { work.exit },
                    class: group.class.as_ref().map(|name| self.builder.class(name)),
                    ..work
                };
                let patience = behaviour.patience.filter(|_| link == 0);
                let boost = offer.boosted.iter().find(|&&(wall, _)| limit <= wall);
                let ask = Ask {
                    user: self.builder.user(&sender.name),
                    account: Some(self.builder.account(&group.account)),
                    request: boost.map_or(offer.plain, |&(_, request)| request),
                    time_limit: Some(limit),
                    conditions: (array.is_some() || patience.is_some())
                        .then(|| Box::new(Conditions { array, patience, ..Conditions::default() })),
                };
                let label = self.builder.push("", &self.name, time, ask, work)?;
                self.links.extend((link > 0).then_some(label));
                sent.get_or_insert(Sent(label, 0)).1 += 1;
            }
        }
        sent
    }

    /// The ranges in `terms` are filled in once the jobs have their ids.
    pub fn follow(&mut self, after: Sent, jobs: Sent, terms: FollowUp) {
        self.follow_ups.push((after, jobs, terms));
    }

    pub fn finish(self) -> Plan {
        let mut trace = self.builder.finish(Clock { epoch: GENERATED_EPOCH, start: SimTime::default() });
        let firsts = self.follow_ups.iter().flat_map(|(after, jobs, _)| [after.0, jobs.0]);
        let mut ids: FxHashMap<_, _> = firsts.chain(self.links.clone()).map(|label| (label, JobId::at(0))).collect();
        for (id, job) in trace.jobs.entries() {
            ids.entry(job.label).and_modify(|known| *known = id);
        }
        for link in self.links.iter().map(|label| ids[label]) {
            let prerequisites = vec![Prerequisite { after: After::End, jobs: JobId::at(link.index() - 1)..link }];
            trace.jobs[link].ask.conditions.get_or_insert_default().dependency =
                Some(Dependency { any: false, prerequisites });
        }
        let range = |Sent(first, count): Sent| -> Range<JobId> { ids[&first]..ids[&first].plus(count) };
        let follow_up = |(after, jobs, terms)| FollowUp { after: range(after), jobs: range(jobs), ..terms };
        Plan { trace: Arc::new(trace), follow_ups: self.follow_ups.into_iter().map(follow_up).collect() }
    }
}
