//! The order in which both passes take the queue: by [`Entry::sort_key`], but for `preempt/qos` (preempt.html).

use crate::base::QosId;
use crate::model::{PreemptBy, Site};
use crate::sched::slurm::state::Entry;

pub fn preemptors_go_first(site: &Site) -> bool {
    site.policy.preemption.by == Some(PreemptBy::Qos)
}

/// Moves each entry ahead of the first that it could preempt, whatever their priorities. Returns the entries' places in
/// `sorted`, in the new order.
pub fn with_preemptors_first<'e>(site: &Site, sorted: impl Iterator<Item = &'e Entry>) -> Vec<usize> {
    // The queue so far, cut before the first entry of each QOS.
    let mut parts: Vec<(QosId, Vec<usize>)> = Vec::new();
    for (place, &Entry { qos, .. }) in sorted.enumerate() {
        let victims = &site.accounts.qos[qos].preempts;
        let ahead = parts.iter().take_while(|(first, _)| !victims.contains(first)).count();
        if parts[..ahead].iter().any(|&(first, _)| first == qos) {
            parts[ahead - 1].1.push(place);
        } else {
            parts.insert(ahead, (qos, vec![place]));
        }
    }
    parts.into_iter().flat_map(|(_, places)| places).collect()
}
