//! When nodes are out of service: outages, maintenance, random failures, and the drain and rebuild for a new layout.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use crate::base::{IdVec, NodeId, Seconds, SimTime};
use crate::model::{ClosedFor, Closure, Holding, Layouts, Ledger, OutageKind, Site, Trace, Weeks};
use crate::sched::interface::Event;
use crate::workload::{Draws, Purpose};

/// In the order in which those of one second are taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Outage {
        index: usize,
        begins: bool,
    },
    Maintenance {
        index: usize,
        begins: bool,
    },
    Failure {
        node: NodeId,
        begins: bool,
    },
    /// The timetable may call for another layout.
    Boundary(NodeId),
    /// A drain or a rebuild may be over.
    Progress(NodeId),
}

#[derive(Clone, Copy, Default)]
enum Relayout {
    #[default]
    None,
    Draining,
    RebuiltAt(SimTime),
}

#[derive(Clone, Default)]
struct NodeStatus {
    /// How many outages are in force that drain it, and that take it down.
    outages: [i32; 2],
    /// What the scheduler was last told.
    told: Option<OutageKind>,
    /// Counted only if some node changes its layout.
    jobs: u32,
    layout: Option<usize>,
    relayout: Relayout,
    /// The ledger's closure for the change of layout that is under way.
    closure: usize,
}

pub(super) struct NodeAvailability<'a> {
    site: &'a Site,
    due: BinaryHeap<Reverse<(SimTime, Due)>>,
    nodes: IdVec<NodeId, NodeStatus>,
    failure_draws: FxHashMap<NodeId, Draws>,
    /// No node fails after the last submission, so that the run can end.
    fails_until: SimTime,
    /// What repeats is over once it has come round this long with nothing to run.
    patience: Seconds,
    has_schedules: bool,
}

impl<'a> NodeAvailability<'a> {
    pub fn new(site: &'a Site, trace: &Trace, run: u32) -> Self {
        let (operations, start) = (&site.operations, trace.clock.start);
        let schedules = || site.cluster.nodes.entries().filter_map(|(id, node)| Some((id, node.schedule()?)));
        let timetables = schedules().flat_map(|(_, layouts)| layouts.all.iter().flat_map(|layout| &layout.during));
        let periods = timetables.map(|timetable| if timetable.weeks.are_all() { Seconds::WEEK } else { Weeks::YEAR });
        let mut availability = Self {
            site,
            due: schedules().map(|(node, _)| Reverse((start, Due::Boundary(node)))).collect(),
            nodes: site.cluster.nodes.map(|_| NodeStatus::default()),
            failure_draws: FxHashMap::default(),
            fails_until: trace.jobs.last().map_or(start, |job| job.submit),
            patience: periods.max().unwrap_or_default(),
            has_schedules: schedules().next().is_some(),
        };
        for (index, outage) in site.outages.iter().enumerate() {
            availability.arm(outage.during.start, Due::Outage { index, begins: true });
            availability.arm(outage.during.end, Due::Outage { index, begins: false });
        }
        for (index, window) in operations.maintenance.iter().enumerate() {
            availability.arm(window.first.start, Due::Maintenance { index, begins: true });
        }
        for (failures, node) in
            operations.failures.iter().flat_map(|failures| failures.nodes.iter().map(move |node| (failures, node)))
        {
            let draws = Draws::new(failures.seed, &site.cluster.nodes[node].name, Purpose::Failures);
            availability.failure_draws.insert(node, draws.branch(run.into()));
            availability.arm_failure(node, start, true);
        }
        availability
    }

    fn arm(&mut self, time: SimTime, due: Due) {
        self.due.extend((time < SimTime::NEVER).then_some(Reverse((time, due))));
    }

    /// Tells when it is due.
    fn arm_failure(&mut self, node: NodeId, now: SimTime, begins: bool) -> SimTime {
        let Some((failures, draws)) = self.site.operations.failures.as_ref().zip(self.failure_draws.get_mut(&node))
        else {
            return now;
        };
        let mean = if begins { failures.mean_uptime } else { failures.mean_repair };
        let time = now + draws.span_around(mean).max(Seconds::ONE);
        if !begins || time <= self.fails_until {
            self.arm(time, Due::Failure { node, begins });
        }
        time
    }

    pub fn next_time(&self) -> Option<SimTime> {
        self.due.peek().map(|Reverse((time, _))| *time)
    }

    /// A job has started on these nodes, or has left them.
    pub fn note_job(&mut self, now: SimTime, holdings: &[Holding], starts: bool) {
        for held in if self.has_schedules { holdings } else { &[] } {
            let node = &mut self.nodes[held.node];
            node.jobs = if starts { node.jobs + 1 } else { node.jobs - 1 };
            if node.jobs == 0 && matches!(node.relayout, Relayout::Draining) {
                self.arm(now, Due::Progress(held.node));
            }
        }
    }

    /// What the scheduler must hear by `now`. `idle_since` is when the last job ended, if none runs or is to come.
    pub fn changes(&mut self, now: SimTime, idle_since: Option<SimTime>, ledger: &mut Ledger) -> Vec<Event<'static>> {
        let (site, mut touched, mut events) = (self.site, Vec::new(), Vec::new());
        while let Some(&Reverse((time, due))) = self.due.peek().filter(|Reverse((time, _))| *time <= now) {
            self.due.pop();
            let mut count = |nodes: &mut dyn Iterator<Item = NodeId>, kind: OutageKind, begins: bool| {
                for node in nodes {
                    self.nodes[node].outages[kind as usize] += if begins { 1 } else { -1 };
                    touched.push(node);
                }
            };
            match due {
                Due::Outage { index, begins } => {
                    count(&mut site.outages[index].nodes.iter(), site.outages[index].kind, begins)
                }
                Due::Maintenance { index, begins } => {
                    let window = &site.operations.maintenance[index];
                    count(&mut window.nodes.iter(), window.kind, begins);
                    if begins {
                        let during = time..time + (window.first.end - window.first.start);
                        let closure = |node| Closure { node, during: during.clone(), purpose: ClosedFor::Maintenance };
                        ledger.closures.extend(window.nodes.iter().map(closure));
                        self.arm(during.end, Due::Maintenance { index, begins: false });
                        let goes_on = idle_since.is_none_or(|since| now <= since + self.patience);
                        window.every.filter(|_| goes_on).inspect(|&every| self.arm(time + every, due));
                    }
                }
                Due::Failure { node, begins } => {
                    count(&mut std::iter::once(node), OutageKind::Down, begins);
                    let during = time..self.arm_failure(node, time, !begins);
                    ledger.closures.extend(begins.then_some(Closure { node, during, purpose: ClosedFor::Repair }));
                }
                Due::Boundary(node) | Due::Progress(node) => {
                    let Some(layouts) = site.cluster.nodes[node].schedule() else { continue };
                    if due == Due::Boundary(node) && idle_since.is_none_or(|since| now <= since + self.patience) {
                        self.arm(layouts.next_boundary(now), due);
                    }
                    events.extend(self.review_layout(node, layouts, now, ledger));
                    touched.push(node);
                }
            }
        }
        for node in touched {
            let outage = self.outage_of(node, now, ledger);
            if std::mem::replace(&mut self.nodes[node].told, outage) != outage {
                events.push(Event::NodeChanged { node, outage });
            }
        }
        events
    }

    fn outage_of(&self, node: NodeId, now: SimTime, ledger: &Ledger) -> Option<OutageKind> {
        let NodeStatus { outages, relayout, closure, .. } = self.nodes[node];
        let is_changing = !matches!(relayout, Relayout::None);
        let layouts = self.site.cluster.nodes[node].schedule().filter(|_| is_changing);
        let is_overdue =
            layouts.is_some_and(|layouts| now >= ledger.closures[closure].during.start + layouts.longest_drain);
        match outages {
            [_, down] if down > 0 || is_overdue => Some(OutageKind::Down),
            [drain, _] => (drain > 0 || is_changing).then_some(OutageKind::Drain),
        }
    }

    fn review_layout(
        &mut self,
        id: NodeId,
        layouts: &Layouts,
        now: SimTime,
        ledger: &mut Ledger,
    ) -> Option<Event<'static>> {
        let wanted = layouts.wanted_at(now);
        loop {
            let node = &mut self.nodes[id];
            match node.relayout {
                Relayout::None if node.layout == Some(wanted) => return None,
                Relayout::None if node.layout.is_none() => break,
                Relayout::None => {
                    (node.relayout, node.closure) = (Relayout::Draining, ledger.closures.len());
                    let during = now..SimTime::NEVER;
                    ledger.closures.push(Closure { node: id, during, purpose: ClosedFor::NewLayout });
                    if layouts.longest_drain < Seconds::UNLIMITED {
                        self.arm(now + layouts.longest_drain, Due::Progress(id));
                    }
                }
                Relayout::Draining if node.layout == Some(wanted) => {
                    (node.relayout, ledger.closures[node.closure].during.end) = (Relayout::None, now)
                }
                Relayout::Draining if node.jobs == 0 => {
                    node.relayout = Relayout::RebuiltAt(now + layouts.rebuild_time);
                    self.arm(now + layouts.rebuild_time, Due::Progress(id));
                }
                Relayout::RebuiltAt(time) if time <= now => {
                    (node.relayout, ledger.closures[node.closure].during.end) = (Relayout::None, now);
                    break;
                }
                _ => return None,
            }
        }
        self.nodes[id].layout = Some(wanted);
        ledger.layouts.push((now, id, wanted));
        Some(Event::LayoutChanged { node: id, devices: layouts.all[wanted].devices })
    }
}
