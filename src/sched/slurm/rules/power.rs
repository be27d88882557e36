//! Power saving (power_save.html). A node that has been idle for SuspendTime powers down. Jobs prefer nodes that are on,
//! and one that is given a node that is off holds it while it boots.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::base::{IdVec, NodeId, NodeSet, Seconds, SimTime};
use crate::model::Cluster;

pub struct Power {
    /// Off, or on the way there. `None` if no node ever powers down.
    pub asleep: Option<NodeSet>,
    /// `None` while it has a job, or is asleep.
    sleeps_at: IdVec<NodeId, Option<SimTime>>,
    checks: BinaryHeap<Reverse<(SimTime, NodeId)>>,
    booted_at: IdVec<NodeId, SimTime>,
}

impl Power {
    pub fn new(cluster: &Cluster, start: SimTime) -> Self {
        let mut power = Self {
            asleep: cluster.nodes.iter().any(|node| node.powers_down_after.is_some()).then(|| cluster.no_nodes()),
            sleeps_at: cluster.nodes.map(|_| None),
            checks: BinaryHeap::new(),
            booted_at: cluster.nodes.map(|_| start),
        };
        cluster.nodes.ids().for_each(|node| power.note_idle(cluster, node, start));
        power
    }

    pub fn note_idle(&mut self, cluster: &Cluster, node: NodeId, from: SimTime) {
        if let Some(after) = cluster.nodes[node].powers_down_after {
            self.sleeps_at[node] = Some(from + after);
            self.checks.push(Reverse((from + after, node)));
        }
    }

    pub fn next_check(&self) -> SimTime {
        self.checks.peek().map_or(SimTime::NEVER, |Reverse((time, _))| *time)
    }

    /// A node whose time has come. It counts as asleep from now on.
    pub fn next_to_sleep(&mut self, now: SimTime) -> Option<NodeId> {
        while self.next_check() <= now {
            let Reverse((time, node)) = self.checks.pop()?;
            if self.sleeps_at[node].take_if(|due| *due == time).is_some() {
                self.asleep.as_mut()?.insert(node);
                return Some(node);
            }
        }
        None
    }

    /// Gives the node a job. Returns when it is ready.
    pub fn wake(&mut self, cluster: &Cluster, node: NodeId, now: SimTime) -> SimTime {
        let Some(asleep) = &mut self.asleep else { return now };
        self.sleeps_at[node] = None;
        if asleep.contains(node) {
            asleep.remove(node);
            self.booted_at[node] = now + cluster.nodes[node].delays.resume.max(Seconds::ONE);
        }
        self.booted_at[node]
    }
}
