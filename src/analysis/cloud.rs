//! What jobs would cost on rented GPUs.

use crate::base::{ClassNameId, IdVec, JobId, Seconds};
use crate::engine::Speed;
use crate::model::{GresRequest, JobClass, Outcome, Run, Site, Unsuitable};

/// The cheapest rented card that serves a class.
#[derive(Clone, Copy)]
struct Rental {
    /// Against the stated run time.
    slowdown: f64,
    per_gpu_hour: f64,
}

pub struct Cloud<'a> {
    run: Run<'a>,
    by_class: IdVec<ClassNameId, Option<Rental>>,
    without_class: Option<Rental>,
}

fn cheapest(site: &Site, class: Option<&JobClass>) -> Option<Rental> {
    let rental = |&(card, per_gpu_hour): &(Option<_>, f64)| {
        let Some((card, class)) = card.zip(class) else { return Some(Rental { slowdown: 1.0, per_gpu_hour }) };
        let memory_gb = site.cluster.cards[card].memory_gb.as_ref().map_or(f64::INFINITY, |figure| figure.value);
        let serves = memory_gb * 1024.0 >= class.gpu_memory.0 as f64 && !class.not_on.contains(&Unsuitable::Card(card));
        serves.then(|| Rental { slowdown: Speed::on_card(&site.cluster, class, card).pace.alone(), per_gpu_hour })
    };
    site.costs
        .cloud
        .iter()
        .filter_map(rental)
        .min_by(|a, b| (a.slowdown * a.per_gpu_hour).total_cmp(&(b.slowdown * b.per_gpu_hour)))
}

impl<'a> Cloud<'a> {
    pub fn new(run: Run<'a>) -> Self {
        let site = run.site;
        let by_class = site.classes_of(run.trace).map(|class| cheapest(site, class.map(|class| &site.classes[class])));
        Self { run, by_class, without_class: cheapest(site, None) }
    }

    /// How long it would run, and what that would cost. A job with shards rents a whole GPU. `None` if no rented card serves it.
    pub fn rent(&self, job: JobId) -> Option<(Seconds, f64)> {
        let (job, trace) = (&self.run.trace.jobs[job], self.run.trace);
        let rental = job.work.class.map_or(self.without_class, |class| self.by_class[class])?;
        let resources = &trace.requests[job.ask.request].resources;
        let gpus = resources.gpus().max(resources.gres.iter().any(GresRequest::is_shared).into());
        // The limit ends a notebook that is left open, and a job that timed out when it was recorded.
        let is_cut_short = job.work.idle_from.is_some() || job.work.exit == Outcome::Timeout;
        let limit = job.ask.time_limit.filter(|_| is_cut_short).unwrap_or(Seconds::UNLIMITED);
        let run_time = job.work.run_time.scaled(rental.slowdown).min(limit);
        (gpus > 0).then(|| (run_time, run_time.hours() * gpus as f64 * rental.per_gpu_hour))
    }

    pub fn cost_of(&self, jobs: impl Iterator<Item = JobId>) -> f64 {
        jobs.filter_map(|job| self.rent(job)).map(|(_, cost)| cost).sum()
    }
}
