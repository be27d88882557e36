//! Which jobs with a class sit on which devices, and how fast each then runs.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::sharing::{self, Neighbour, Progress};
use crate::model::*;

type Place = (NodeId, usize);

struct Seat {
    job: JobId,
    memory: MiB,
    neighbour: Neighbour,
    progress: Progress,
}

pub struct Seating<'a> {
    site: &'a Site,
    trace: &'a Trace,
    classes: IdVec<ClassNameId, Option<ClassId>>,
    paces: FxHashMap<(ClassId, GpuTypeId), Pace>,
    seats: FxHashMap<Place, Vec<Seat>>,
    places: FxHashMap<JobId, SmallVec<[Place; 2]>>,
}

/// The jobs whose speed a change touched, each with its progress from now on.
pub type Changes = SmallVec<[(JobId, Progress); 4]>;

impl<'a> Seating<'a> {
    pub fn new(site: &'a Site, trace: &'a Trace) -> Self {
        let (classes, paces) = (site.classes_of(trace), FxHashMap::default());
        Self { site, trace, classes, paces, seats: FxHashMap::default(), places: FxHashMap::default() }
    }

    pub fn class_of(&self, job: JobId) -> Option<ClassId> {
        self.classes[self.trace.jobs[job].work.class?]
    }

    /// The job's pace on each device that it holds, or why it would fail there even alone.
    pub fn paces(&mut self, class: ClassId, holdings: &[Holding]) -> Result<SmallVec<[(Place, Pace); 2]>, Failure> {
        let (cluster, kind) = (&self.site.cluster, &self.site.classes[class]);
        let device_count = holdings.iter().map(|held| held.devices.len()).sum();
        let exchange = if device_count > 1 { cluster.exchange_time(kind, holdings)? } else { 0.0 };
        let mut paces = SmallVec::new();
        for (held, index) in holdings.iter().flat_map(|held| held.devices.iter().map(move |index| (held, index))) {
            let (gpu_type, shared) = (cluster.nodes[held.node].devices[index].gpu_type, cluster.sharing_of(held));
            kind.failure_on(cluster, gpu_type, shared, device_count).map_or(Ok(()), Err)?;
            let mut pace =
                *self.paces.entry((class, gpu_type)).or_insert_with(|| Speed::of(cluster, kind, gpu_type).pace);
            pace.host += exchange;
            let share_of_cores = if shared == Some(ShareKind::Mps) { cluster.part_held(held) } else { 1.0 };
            paces.push(((held.node, index), sharing::capped(pace, share_of_cores)));
        }
        Ok(paces)
    }

    /// A job with no class, or no device, is not seated: it keeps its run time and slows nobody.
    pub fn seat(&mut self, job: JobId, holdings: &[Holding]) -> Result<Changes, Failure> {
        let Some(class) = self.class_of(job) else { return Ok(Changes::new()) };
        let (cluster, memory) = (&self.site.cluster, self.site.classes[class].gpu_memory);
        let paces = self.paces(class, holdings)?;
        for &(place @ (node, index), _) in &paces {
            let taken: u64 = self.seats.get(&place).into_iter().flatten().map(|seat| seat.memory.0).sum();
            let capacity = cluster.gpu_memory(cluster.nodes[node].devices[index].gpu_type);
            if capacity.is_some_and(|capacity| capacity.0 < taken + memory.0) {
                return Err(Failure::OutOfGpuMemory);
            }
        }
        let under_mps = holdings.iter().any(|held| cluster.sharing_of(held) == Some(ShareKind::Mps));
        let mps_user = under_mps.then_some(self.trace.jobs[job].ask.user);
        for &(place, pace) in &paces {
            let seats = self.seats.entry(place).or_default();
            let seat = Seat { job, memory, neighbour: Neighbour { pace, mps_user }, progress: Progress::alone(&pace) };
            seats.insert(seats.partition_point(|other| other.neighbour.mps_user <= mps_user), seat);
        }
        let places: SmallVec<_> = paces.iter().map(|&(place, _)| place).collect();
        self.places.insert(job, places.clone());
        Ok(self.review(&places))
    }

    pub fn unseat(&mut self, job: JobId) -> Changes {
        let places = self.places.remove(&job).unwrap_or_default();
        for place in &places {
            self.seats.entry(*place).or_default().retain(|seat| seat.job != job);
        }
        self.review(&places)
    }

    fn review(&mut self, places: &[Place]) -> Changes {
        let mut jobs = SmallVec::<[JobId; 8]>::new();
        for place in places {
            let seats = self.seats.entry(*place).or_default();
            let neighbours: SmallVec<[_; 8]> = seats.iter().map(|seat| seat.neighbour).collect();
            seats.iter_mut().zip(sharing::progress(&neighbours)).for_each(|(seat, progress)| seat.progress = progress);
            jobs.extend(seats.iter().map(|seat| seat.job));
        }
        jobs.sort_unstable();
        jobs.dedup();
        jobs.into_iter().map(|job| (job, self.progress_of(job))).collect()
    }

    /// A job goes at the pace of its slowest device, for which its others wait.
    fn progress_of(&self, job: JobId) -> Progress {
        let places = &self.places[&job];
        let own = || places.iter().filter_map(|place| self.seats[place].iter().find(|seat| seat.job == job));
        let slowdown = own().map(|seat| seat.progress.slowdown).fold(0.0, f64::max);
        let busy: f64 = own().map(|seat| seat.progress.busy * seat.progress.slowdown / slowdown).sum();
        Progress { slowdown, busy: busy / places.len() as f64 }
    }
}
