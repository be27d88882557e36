//! Finds what each waiting workload waits for, after every change.

use super::Controller;
use super::causes::{Crowd, Waiting};
use super::nodes::Placed;
use super::workload::{AdmittedWorkload, Stage};
use crate::base::JobId;
use crate::model::{Cause, HolderId, WatchSample};
use crate::sched::interface::Decision;

impl Controller<'_> {
    pub(super) fn admitted(&self, job: JobId) -> Option<&AdmittedWorkload> {
        self.workloads.get(&job)?.admitted()
    }

    pub(super) fn note_cause(&mut self, job: JobId, cause: Cause) {
        if let Some(causes) = &mut self.causes {
            causes.change(job, Waiting::Alone { cause, is_wait: self.workloads[&job].is_eligible(), since: self.now });
        }
    }

    pub(super) fn note_in_line(&mut self, job: JobId) {
        self.causes.iter_mut().for_each(|causes| causes.join(job, Crowd::InLine(self.workloads[&job].kind)));
    }

    pub(super) fn note_wait_for_nodes(&mut self, job: JobId) {
        if let Some((serial, causes)) =
            self.admitted(job).map(|admitted| admitted.placing.serial).zip(self.causes.as_mut())
        {
            causes.join(job, Crowd::ForNodes(serial));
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
            let cause = self.admitted(first.job).map(|admitted| {
                let is_near = |(.., pod): &(_, _, Placed)| admitted.placing.may_use(pod.grant.node);
                if self.stopping.iter().any(is_near) {
                    Cause::VictimsLeaving
                } else {
                    self.nodes.shortage(&admitted.placing, &admitted.placed)
                }
            });
            causes.present.extend(cause.map(|cause| (Crowd::ForNodes(serial), cause)));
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
        let (front, root) = (self.lines[queue].fronts()[place], self.quota_cache.roots[queue]);
        if let Some(obstacle) = self.kinds[front.kind].obstacle {
            return Cause::Limit(obstacle);
        }
        let has_quota = self
            .contender(queue, &front)
            .is_some_and(|who| self.quota_cache.has_quota_for(&who, self.kinds.least_choices(front.kind)));
        let placings = self.kinds.every_placing(front.kind);
        match (has_quota, placings.iter().any(|placing| self.nodes.have_room_for(placing))) {
            (false, true) if self.freed_quota.iter().any(|freed| self.quota_cache.roots[freed.queue] == root) => {
                Cause::HandOver
            }
            (false, true) => Cause::NoQuota,
            (false, false) => Cause::NoQuotaOrRoom,
            (true, false) if placings[0].knows_topology() => self.nodes.shortage(&placings[0], &[]),
            (true, _) if self.retries.iter().any(|&(_, of, _)| of == root) => Cause::HandOver,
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
                    .filter_map(|&queue| Some(self.head_of(queue)?.turn.job))
                    .filter(|&head| head != job)
                    .collect();
            }
            Cause::VictimsLeaving if self.admitted(job).is_some() => {
                self.stopping.iter().map(|&(gone_at, job, _)| (false, gone_at, job)).collect()
            }
            Cause::NoQuota | Cause::NoQuotaOrRoom | Cause::VictimsLeaving => {
                let tenants = queues
                    .iter()
                    .flat_map(|&queue| self.quota_cache.tenants[queue].iter().map(move |tenant| (queue, tenant)));
                let holding = tenants.filter(|(_, (eviction_key, tenant))| {
                    tenant.claims.iter().any(|&(pair, _)| is_short(pair))
                        && (cause != Cause::VictimsLeaving || !eviction_key.is_staying)
                });
                holding
                    .map(|(queue, (eviction_key, _))| {
                        (Some(queue) != own_queue, eviction_key.admitted.0, eviction_key.job)
                    })
                    .collect()
            }
            Cause::Limit(_) | Cause::Deferred | Cause::BackOff | Cause::HandOver | Cause::NodesDown => Vec::new(),
            _ => {
                let admission =
                    self.workloads.keys().filter(|&&other| other != job).filter_map(|&other| self.admitted(other));
                let is_near = |node| placings.iter().any(|placing| placing.may_use(node));
                let near = admission.filter(|admitted| admitted.placed.iter().any(|pod| is_near(pod.grant.node)));
                near.map(|admitted| (false, admitted.eviction_key.admitted.0, admitted.eviction_key.job)).collect()
            }
        };
        found.sort_unstable();
        found.dedup();
        found.into_iter().map(|(.., job)| job).collect()
    }
}
