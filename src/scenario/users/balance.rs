//! Under `make_do`, people who have a choice of GPU types keep off those that others crowd.

use crate::base::{GpuTypeId, IdVec, Seconds};
use crate::model::{Cluster, Group, JobSize};
use crate::workload::gpu_hours_per_week;

type ByType = IdVec<GpuTypeId, f64>;

/// People start to avoid a type when the work on it would keep more than this share of its GPUs busy. Assumed.
const CROWDED: f64 = 2.0 / 3.0;
const ROUNDS: usize = 200;
/// So that no weight becomes zero.
const LEAST_APPEAL: f64 = 1e-200;

/// The weights of a size's choices, with each type's scaled by its appeal. Whole GPUs keep their total weight.
fn weights(size: &JobSize, appeal: &ByType) -> Vec<f64> {
    let whole = || size.choices.iter().filter_map(|choice| Some((choice.weight, appeal[choice.whole_gpus_of?])));
    let scale = whole().map(|(weight, _)| weight).sum::<f64>()
        / whole().map(|(weight, appeal)| weight * appeal).sum::<f64>().max(f64::MIN_POSITIVE);
    let factor = |kind| appeal[kind] * scale;
    size.choices.iter().map(|choice| choice.weight * choice.whole_gpus_of.map_or(1.0, factor)).collect()
}

/// Adds the GPU-hours that a group's `hours` of work take on each type.
fn add_load(load: &mut ByType, group: &Group, hours: f64, appeal: &ByType) {
    let work_of = |size: &JobSize| size.weight * f64::from(size.gpus);
    let all_work = group.sizes.iter().map(work_of).sum::<f64>().max(f64::MIN_POSITIVE);
    for size in &group.sizes {
        for (choice, weight) in size.choices.iter().zip(weights(size, appeal)) {
            if let Some(kind) = choice.whole_gpus_of {
                load[kind] += hours * work_of(size) / all_work * weight * choice.slowdown[0];
            }
        }
    }
}

/// Moves the work of the groups that are `free` to choose off each crowded type, until it is no longer crowded or
/// their other types are as loaded. One group by itself loads all equally, since it chooses in proportion to speed.
pub(super) fn balance(groups: &mut [Group], free: &[bool], cluster: &Cluster) {
    let has_a_choice = |size: &JobSize| size.choices.iter().filter(|choice| choice.whole_gpus_of.is_some()).count() > 1;
    if !groups.iter().flat_map(|group| &group.sizes).any(has_a_choice) {
        return;
    }
    let mut capacity = cluster.gpu_types.map(|_| 0.0);
    cluster.usual_devices().for_each(|device| capacity[device.gpu_type] += Seconds::WEEK.hours());
    let hours = |group: &Group| f64::from(group.count) * group.appetite.level * gpu_hours_per_week(group);
    let (hours, even) = (groups.iter().map(hours).collect::<Vec<_>>(), capacity.map(|_| 1.0));
    let mut appeal = even.clone();
    for _ in 0..ROUNDS {
        let mut load = capacity.map(|_| 0.0);
        for ((group, &hours), &is_free) in groups.iter().zip(&hours).zip(free) {
            add_load(&mut load, group, hours, if is_free { &appeal } else { &even });
        }
        for kind in capacity.ids().filter(|&kind| load[kind] > 0.0) {
            // The square root damps the step, so that the work does not swing from one type to another.
            appeal[kind] = (appeal[kind] * (CROWDED * capacity[kind] / load[kind]).sqrt()).clamp(LEAST_APPEAL, 1.0);
        }
    }
    for size in groups.iter_mut().zip(free).filter(|(_, is_free)| **is_free).flat_map(|(group, _)| &mut group.sizes) {
        let weights = weights(size, &appeal);
        size.choices.iter_mut().zip(weights).for_each(|(choice, weight)| choice.weight = weight);
    }
}
