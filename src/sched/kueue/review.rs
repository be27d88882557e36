//! Finds what each waiting workload waits for, after every change.

use super::Controller;
use super::causes::{Crowd, Waiting};
use super::workload::{AdmittedWorkload, Stage};
use crate::base::JobId;
use crate::model::{Cause, HolderId, WatchSample};
use crate::sched::interface::Decision;

impl Controller<'_> {
    fn stay_of(&self, job: JobId) -> Option<&AdmittedWorkload> {
        if let Stage::Admitted(admitted_workload) = &self.workloads.get(&job)?.stage {
            Some(admitted_workload)
        } else {
            None
        }
    }

    pub(super) fn note_cause(&mut self, job: JobId, cause: Cause) {
        if let Some(causes) = &mut self.causes {
            causes.change(job, Waiting::Alone { cause, is_wait: self.workloads[&job].is_eligible(), since: self.now });
        }
    }

    pub(super) fn note_in_line(&mut self, job: JobId) {
        self.causes.iter_mut().for_each(|causes| causes.join(job, Crowd::InLine(self.workloads[&job].kind)));
    }

    pub(super) fn note_hanging(&mut self, job: JobId) {
        if let Some((serial, causes)) =
            self.stay_of(job).map(|admitted_workload| admitted_workload.placing.serial).zip(self.causes.as_mut())
        {
            causes.join(job, Crowd::Hanging(serial));
        }
    }

    pub(super) fn report_delays(&mut self, job: JobId) {
        if let Some(causes) = &mut self.causes {
            causes.last_sighted.take_if(|_| self.mode.watch == Some(job));
            self.decisions.push(Decision::Delayed { job, delays: causes.take_delays(job) });
        }
    }

    pub(super) fn review_causes(&mut self) {
        let Some(mut causes) = self.causes.take() else { return };
        causes.present.clear();
        for (&serial, first) in self.unscheduled.iter().filter_map(|(serial, line)| Some((serial, line.first()?))) {
            let cause = self.stay_of(first.job).map(|admitted_workload| {
                self.nodes.shortage(&admitted_workload.placing, admitted_workload.placed.len())
            });
            causes.present.extend(cause.map(|cause| (Crowd::Hanging(serial), cause)));
        }
        for job in std::mem::take(&mut causes.pinned) {
            let pending = self.workloads.get(&job).filter(|workload| matches!(workload.stage, Stage::Pending));
            pending.inspect(|workload| causes.join(job, Crowd::InLine(workload.kind)));
        }
        for (queue, ..) in self.objects.queues() {
            for place in 0..self.lines[queue].fronts().len() {
                let kind = self.lines[queue].fronts()[place].kind;
                causes.present.insert(Crowd::InLine(kind), self.cause_in_line(queue, place));
            }
            if let Some(job) = self.lines[queue].pinned() {
                causes.change(job, Waiting::Alone { cause: Cause::VictimsLeaving, is_wait: true, since: self.now });
                causes.pinned.push(job);
            }
        }
        if let Some((job, cause)) = self.mode.watch.and_then(|job| Some((job, causes.cause_of(job)?)))
            && causes.last_sighted.replace(cause) != Some(cause)
        {
            let in_the_way = self.in_the_way(job, cause);
            self.decisions.push(Decision::Watched(WatchSample { time: self.now, cause, in_the_way, priority: None }));
        }
        self.causes = Some(causes);
    }

    fn cause_in_line(&mut self, queue: HolderId, place: usize) -> Cause {
        let front = self.lines[queue].fronts()[place];
        let kind = &self.kinds[front.kind];
        if let Some(obstacle) = kind.obstacle {
            return Cause::Limit(obstacle);
        }
        let has_quota =
            self.contender(queue, &front).is_some_and(|who| self.quota_cache.has_quota_for(&who, &kind.choices));
        let placings = self.kinds.every_placing(front.kind);
        match (has_quota, placings.iter().any(|placing| self.nodes.have_room_for(placing))) {
            (false, true) => Cause::NoQuota,
            (false, false) => Cause::NoQuotaOrRoom,
            (true, false) if placings[0].knows_topology => self.nodes.shortage(&placings[0], 0),
            (true, _) => Cause::BehindHead,
        }
    }

    /// Those in the job's own queue first, and then the longest admitted.
    fn in_the_way(&mut self, job: JobId, cause: Cause) -> Vec<JobId> {
        let workload = &self.workloads[&job];
        let (id, own_queue) = (workload.kind, self.kinds[workload.kind].route.queue());
        if let (Cause::Dependency, Some(dependency)) = (cause, &workload.dependency) {
            let needed = dependency.prerequisites.iter().flat_map(|prerequisite| JobId::each(&prerequisite.jobs));
            return needed.filter(|other| self.workloads.contains_key(other)).collect();
        }
        let placings = self.kinds.every_placing(id);
        let queues = own_queue.map_or(&[][..], |queue| &self.quota_cache.queues_under[self.quota_cache.roots[queue]]);
        let claims = || self.kinds[id].choices.iter().flatten().flat_map(|(_, claims)| claims);
        let is_short = |pair| {
            claims().any(|&claim| {
                claim.0 == pair && own_queue.is_some_and(|queue| !self.quota_cache.quotas.fits(queue, &[claim]))
            })
        };
        let mut found: Vec<_> = match cause {
            Cause::BehindHead => {
                return queues
                    .iter()
                    .filter_map(|&queue| Some(self.lines[queue].head()?.turn.job))
                    .filter(|&head| head != job)
                    .collect();
            }
            Cause::NoQuota | Cause::NoQuotaOrRoom | Cause::VictimsLeaving => {
                let tenants = queues
                    .iter()
                    .flat_map(|&queue| self.quota_cache.tenants[queue].iter().map(move |tenant| (queue, tenant)));
                let holding = tenants.filter(|(_, (seat, tenant))| {
                    tenant.claims.iter().any(|&(pair, _)| is_short(pair))
                        && (cause != Cause::VictimsLeaving || !seat.is_staying)
                });
                holding.map(|(queue, (seat, _))| (Some(queue) != own_queue, seat.admitted.0, seat.job)).collect()
            }
            Cause::Limit(_) | Cause::Deferred | Cause::BackOff | Cause::NodesDown => Vec::new(),
            _ => {
                let admission =
                    self.workloads.keys().filter(|&&other| other != job).filter_map(|&other| self.stay_of(other));
                let is_near = |node| placings.iter().any(|placing| placing.may_use(node));
                let near = admission
                    .filter(|admitted_workload| admitted_workload.placed.iter().any(|pod| is_near(pod.grant.node)));
                near.map(|admitted_workload| (false, admitted_workload.seat.admitted.0, admitted_workload.seat.job))
                    .collect()
            }
        };
        found.sort_unstable();
        found.into_iter().map(|(.., job)| job).collect()
    }
}
