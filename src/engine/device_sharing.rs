//! Which jobs with a class sit on which devices, and how fast each then runs.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::sharing::{self, Neighbour, Progress, Solved};
use super::speed::{Pace, Speed};
use crate::base::{ClassId, ClassNameId, GpuTypeId, IdVec, JobId, JobMap, NodeId};
use crate::model::{Failure, Holding, MiB, ShareKind, Site, Trace};

type Place = (NodeId, usize);

struct Seat {
    job: JobId,
    memory: MiB,
    neighbour: Neighbour,
    progress: Progress,
}

pub struct DeviceSharing<'a> {
    site: &'a Site,
    trace: &'a Trace,
    classes: IdVec<ClassNameId, Option<ClassId>>,
    paces: FxHashMap<(ClassId, GpuTypeId), Pace>,
    /// For each device of each node.
    seats: IdVec<NodeId, Vec<Vec<Seat>>>,
    places: JobMap<SmallVec<[Place; 2]>>,
    /// The jobs whose speed has been touched, and not yet asked for.
    changed: Vec<JobId>,
    solved: Solved,
}

impl<'a> DeviceSharing<'a> {
    pub fn new(site: &'a Site, trace: &'a Trace) -> Self {
        let (classes, paces) = (site.classes_of(trace), FxHashMap::default());
        let seats = site.cluster.nodes.map(|node| node.devices.iter().map(|_| Vec::new()).collect());
        Self {
            site,
            trace,
            classes,
            paces,
            seats,
            places: JobMap::default(),
            changed: Vec::new(),
            solved: Solved::default(),
        }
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
    #[inline]
    pub fn seat(&mut self, job: JobId, holdings: &[Holding]) -> Result<(), Failure> {
        self.class_of(job).map_or(Ok(()), |class| self.seat_as(class, job, holdings))
    }

    #[inline(never)]
    fn seat_as(&mut self, class: ClassId, job: JobId, holdings: &[Holding]) -> Result<(), Failure> {
        let (cluster, memory) = (&self.site.cluster, self.site.classes[class].gpu_memory);
        let paces = self.paces(class, holdings)?;
        for &((node, index), _) in &paces {
            let taken: u64 = self.seats[node][index].iter().map(|seat| seat.memory.0).sum();
            let capacity = cluster.gpu_memory(cluster.nodes[node].devices[index].gpu_type);
            if capacity.is_some_and(|capacity| capacity.0 < taken + memory.0) {
                return Err(Failure::OutOfGpuMemory);
            }
        }
        let under_mps = holdings.iter().any(|held| cluster.sharing_of(held) == Some(ShareKind::Mps));
        let mps_user = under_mps.then_some(self.trace.jobs[job].ask.user);
        let mut places = SmallVec::new();
        for &((node, index), pace) in &paces {
            let seats = &mut self.seats[node][index];
            let seat = Seat { job, memory, neighbour: Neighbour { pace, mps_user }, progress: Progress::alone(&pace) };
            seats.insert(seats.partition_point(|other| other.neighbour.mps_user <= mps_user), seat);
            places.push((node, index));
        }
        if !places.is_empty() {
            self.review(&places);
            self.places.insert(job, places);
        }
        Ok(())
    }

    pub fn unseat(&mut self, job: JobId) {
        let places = self.places.remove(job).unwrap_or_default();
        places.iter().for_each(|&(node, index)| self.seats[node][index].retain(|seat| seat.job != job));
        self.review(&places);
    }

    /// A job whose speed a change has touched, with its progress from now on.
    #[inline]
    pub fn next_change(&mut self) -> Option<(JobId, Progress)> {
        self.changed.pop().map(|job| (job, self.progress_of(job)))
    }

    fn review(&mut self, places: &[Place]) {
        for &(node, index) in places {
            match &mut self.seats[node][index][..] {
                [] => {}
                [sole] => sole.progress = Progress::alone(&sole.neighbour.pace),
                seats => {
                    let progress = self.solved.progress(seats.iter().map(|seat| seat.neighbour).collect());
                    seats.iter_mut().zip(progress).for_each(|(seat, &solved)| seat.progress = solved);
                }
            }
            self.changed.extend(self.seats[node][index].iter().map(|seat| seat.job));
        }
        self.changed.sort_unstable();
        self.changed.dedup();
    }

    /// A job goes at the pace of its slowest device, for which its others wait.
    fn progress_of(&self, job: JobId) -> Progress {
        let places = self.places.get(job).map_or(&[][..], |places| places);
        let of_job =
            || places.iter().filter_map(|&(node, index)| self.seats[node][index].iter().find(|seat| seat.job == job));
        let slowdown = of_job().map(|seat| seat.progress.slowdown).fold(0.0, f64::max);
        let busy: f64 = of_job().map(|seat| seat.progress.busy * seat.progress.slowdown / slowdown).sum();
        Progress { slowdown, busy: busy / places.len() as f64 }
    }
}
