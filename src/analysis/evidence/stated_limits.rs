//! Waits that a limit in the site's files explains. It is judged from the history itself, because a job that the twin
//! starts at once may have met its limit in the recording, where its user's other jobs ran at other times.

use rustc_hash::FxHashMap;

use super::levels::Levels;
use super::stay::RecordedAttempt;
use crate::base::{AssociationId, Seconds, TresId, UserId};
use crate::model::{ChargedTo, Counted, LimitHolder, LimitKind, Recording, Run, Site};
use crate::sched;

/// At this many moments of a wait, the job is tested against its limits.
const SAMPLES: i64 = 8;

/// Whose jobs one limit counts together: the QOS or association that has the limit, and the user or account within it.
type Group = (LimitHolder, Option<AssociationId>, Option<UserId>, LimitKind, Option<TresId>);

/// Every limit on running jobs that the job comes under, with its value. One that another hides is counted too.
fn limits_of<'a>(site: &'a Site, job: &'a RecordedAttempt) -> impl Iterator<Item = (Group, u64)> {
    let (accounts, ChargedTo { association, qos, partition }) = (&site.accounts, job.charged_to);
    let all_qos = [Some(qos), site.partitions[partition].qos.filter(|&other| other != qos)].into_iter().flatten();
    let of_qos = all_qos.map(|id| (LimitHolder::Qos(id), &accounts.qos[id].limits));
    let lineage = association.into_iter().flat_map(|id| accounts.lineage(id));
    let owners = of_qos.chain(lineage.map(|id| (LimitHolder::Association(id), &accounts.associations[id].limits)));
    owners.flat_map(move |(owner, limits)| {
        limits.iter().filter_map(move |limit| {
            let (account, user) = match limit.kind.counted() {
                _ if limit.kind.counts_submissions()
                    || limit.kind.is_budget()
                    || limit.kind >= LimitKind::GrpJobsAccrue =>
                {
                    return None;
                }
                Counted::Job => return None,
                Counted::Group => (None, None),
                Counted::Account => (association.and_then(|id| accounts.associations[id].parent), None),
                Counted::User => (None, Some(job.user)),
            };
            Some(((owner, account, user, limit.kind, limit.tres), limit.value))
        })
    })
}

pub fn mark_explained(Run { site, trace, .. }: Run, recording: &Recording, jobs: &mut [RecordedAttempt]) {
    if !site.policy.enforce.limits {
        return;
    }
    let amount = |job: &RecordedAttempt, (.., kind, tres): Group| {
        let counts = || sched::count_recorded(site, Some(job.charged_to.partition), &recording.allocations[job.held]).0;
        let minutes = match kind {
            LimitKind::GrpTresRunMins | LimitKind::MaxTresRunMinsPerAccount | LimitKind::MaxTresRunMinsPerUser => {
                trace.jobs[job.job].ask.time_limit.unwrap_or(job.end - job.start).0 as u64 / 60
            }
            _ => 1,
        };
        tres.map_or(1, |tres| counts().of(tres)).saturating_mul(minutes)
    };
    let mut held = FxHashMap::<Group, Vec<_>>::default();
    for job in jobs.iter() {
        limits_of(site, job)
            .for_each(|(group, _)| held.entry(group).or_default().push((job.running(), amount(job, group))));
    }
    let levels: FxHashMap<_, _> =
        held.into_iter().map(|(group, spans)| (group, Levels::of(spans.into_iter()))).collect();
    for job in jobs.iter_mut().filter(|job| job.waited_and_ran() && !job.is_explained) {
        let step = Seconds((job.just_before_start() - job.eligible).0 / SAMPLES);
        let meets = |(group, most): (Group, u64)| {
            let (of_job, mut moments) = (amount(job, group), (0..=SAMPLES).map(|number| job.eligible + step * number));
            of_job > 0 && moments.any(|time| levels[&group].at(time).saturating_add(of_job) > most)
        };
        let met_a_limit = limits_of(site, job).any(meets);
        job.is_explained = met_a_limit;
    }
}
