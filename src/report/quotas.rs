//! Kueue's part of a report: the two waits, evictions, and each queue's quota.

use serde_json::json;

use super::layout::{Built, Section};
use super::tables::{self, Table};
use super::units::{amount, counted, exactly, seconds, thousands, wait};
use super::{Results, charts};
use crate::analysis::{QueueFigures, QuotaUse};
use crate::base::printable;
use crate::formats::kueue::words::write_amount;
use crate::model::{CPU, Cause, Holder, Kueue, MEMORY, Quota, Reason, is_gpu_resource};
use crate::sched::potentials;

const MOST_CHARTS: usize = 12;
const MOST_ROWS: usize = 300;

pub fn two_waits(results @ Results { runs, .. }: Results) -> Option<String> {
    let evictions = &runs.first().kueue.as_ref()?.evictions;
    let timeouts = evictions.get("PodsReadyTimeout").copied().unwrap_or(0);
    let preemptions = evictions.values().sum::<u64>() - timeouts;
    Some(format!(
        "Of the mean wait, {} was for quota and {} for nodes. The run had {} and {} of waitForPodsReady{}.",
        wait(runs.estimate(|figures| figures.kueue.as_ref()?.wait_for_quota_seconds.mean)),
        wait(runs.estimate(|figures| figures.kueue.as_ref()?.wait_for_nodes_seconds.mean)),
        counted(preemptions, "preemption"),
        counted(timeouts, "timeout"),
        tables::in_first_run(results),
    ))
}

/// What `explain` says of a cause that Kueue gives another meaning, and how it names the jobs in the way.
pub fn telling(cause: Cause) -> Option<(&'static str, &'static str)> {
    Some(match cause {
        Cause::NoQuota => {
            ("Nodes had room for it, and its queue had no quota left to use or borrow.", "That was held by")
        }
        Cause::NoQuotaOrRoom => ("Its queue had no quota left, and no node had room either.", "The quota was held by"),
        Cause::BehindHead => {
            ("It had quota, but the workload at the head of its queue did not fit, and held it back.", "At the head:")
        }
        Cause::VictimsLeaving => ("Evicted pods were still stopping.", "They were"),
        Cause::BackOff => {
            ("Kueue held it back for a while, because its pods had not found nodes in time or had lost them.", "")
        }
        Cause::HandOver => ("Kueue takes a second or two to hand quota on, and to let pods start.", ""),
        Cause::NoFreeCard => ("It had quota, and too few GPUs were free.", "The nodes were held by"),
        Cause::NoFreeCores => ("It had quota, and no node had room for a pod.", "The nodes were held by"),
        Cause::Fragmentation => {
            ("It had quota, and the free GPUs were scattered over nodes.", "Those were shared with")
        }
        Cause::Limit(reason) => (obstacle(reason)?, ""),
        _ => return None,
    })
}

fn obstacle(reason: Reason) -> Option<&'static str> {
    Some(match reason {
        Reason::NoLocalQueue => "It names no LocalQueue that exists (NoLocalQueue).",
        Reason::QueueInactive => "Its queue is held, or names a flavor or queue that does not exist (QueueInactive).",
        Reason::NamespaceMismatch => "Its ClusterQueue's namespaceSelector does not let it in (NamespaceMismatch).",
        Reason::ResourceNotCovered => "It asks for a resource that its queue does not cover (ResourceNotCovered).",
        Reason::NoMatchingFlavor => "No flavor of its queue has the nodes that it asks for (NoMatchingFlavor).",
        Reason::ExceedsQuota => "It asks for more than its queue could ever hold (ExceedsQuota).",
        Reason::Unschedulable => "It had quota, and no node of its flavor could ever take its pod (Unschedulable).",
        Reason::RequeueLimit => "Its pods timed out more often than backoffLimitCount allows (RequeueLimit).",
        _ => return None,
    })
}

fn unit(resource: &str) -> &'static str {
    match resource {
        CPU => "CPUs",
        MEMORY | "ephemeral-storage" => "GiB",
        _ => "units",
    }
}

pub fn sections(results: Results) -> Built<Vec<Section>> {
    let Some(figures) = &results.runs.first().kueue else { return Ok(Vec::new()) };
    let row = |figures: &QueueFigures| {
        vec![
            printable(&figures.queue),
            printable(figures.cohort.as_deref().unwrap_or_default()),
            seconds(figures.wait_for_quota_seconds),
            seconds(figures.wait_for_nodes_seconds),
            thousands(figures.preempted),
            amount(exactly(figures.card_hours_lost_to_preemption)),
        ]
    };
    let header = vec!["ClusterQueue", "Cohort", "Wait for quota", "Wait for nodes", "Preempted", "GPU-hours lost"];
    let first_run = tables::in_first_run(results);
    let note = format!(
        "The figures are means{first_run}. A job waits for quota until Kueue admits it, and then for nodes until all \
         its pods have one. admissions.csv has every admission and eviction."
    );
    let waits = Section::of_table(
        "Waiting for quota and for nodes",
        note,
        Table { header, rows: figures.queues.iter().take(MOST_ROWS).map(row).collect() },
    );

    let quotas = figures.queues.iter().flat_map(|queue| queue.quotas.iter().map(move |quota| (&queue.queue, quota)));
    let mut quotas: Vec<_> = quotas.filter(|(_, quota)| quota.nominal + quota.used > 0.0).collect();
    let rank = |quota: &QuotaUse| (!is_gpu_resource(&quota.resource), quota.resource != CPU);
    quotas.sort_by_key(|(_, quota)| rank(quota));
    let mut drawn = Vec::new();
    for (queue, quota) in quotas.iter().filter(|(_, quota)| rank(quota) == rank(quotas[0].1)).take(MOST_CHARTS) {
        let caption = printable(&format!("{queue}: {} of flavor {}", quota.resource, quota.flavor));
        drawn.push((
            caption,
            charts::stacked_over_time(
                &quota.over_time,
                results.time_axis(figures.bin),
                quota.nominal,
                unit(&quota.resource),
            )?,
        ));
    }
    let row = |(queue, quota): &(&String, &QuotaUse)| {
        let in_gib = if unit(&quota.resource) == "GiB" { " (GiB)" } else { "" };
        let names = [printable(queue), printable(&quota.flavor), printable(&quota.resource) + in_gib];
        names
            .into_iter()
            .chain([quota.nominal, quota.used, quota.borrowed, quota.lent].map(|mean| amount(exactly(mean))))
            .collect()
    };
    let header = vec!["ClusterQueue", "Flavor", "Resource", "Nominal", "Used", "Borrowed", "Lent"];
    let note = format!(
        "The figures are means{first_run}. The line is the nominal quota. Kueue does not say who lends, so what is \
         borrowed is shared out in proportion to the idle quota that each queue may lend."
    );
    let table = Table { header, rows: quotas.iter().take(MOST_ROWS).map(row).collect() };
    let legend = charts::legend(&["own quota used", "borrowed", "lent"]);
    let used = Section::of_table("Quota used, borrowed and lent", note, table).map(|section| Section {
        legend,
        charts: drawn,
        ..section
    });
    Ok(waits.into_iter().chain(used).collect())
}

/// Each quota of a queue as flavor, resource, nominal amount and the most that the queue could hold.
fn reach(objects: &Kueue) -> Vec<(&Holder, Vec<[String; 4]>)> {
    let potential = potentials(objects);
    let quota = |id, of_holder: &Quota| {
        let (flavor, name) = (&objects.flavor_of(of_holder.pair).name, objects.resource_of(of_holder.pair));
        [
            flavor.clone(),
            name.into(),
            write_amount(name, of_holder.nominal),
            write_amount(name, potential(id, of_holder.pair)),
        ]
    };
    objects
        .queues()
        .map(|(id, holder, _)| (holder, holder.quotas.iter().map(|of_holder| quota(id, of_holder)).collect()))
        .collect()
}

pub fn quota_table(objects: &Kueue) -> Table {
    let rows = reach(objects).into_iter().flat_map(|(queue, quotas)| {
        let usable = quotas.into_iter().filter(|[.., most]| most != "0");
        usable.map(|quota| [&queue.name].into_iter().chain(&quota).map(|cell| printable(cell)).collect())
    });
    Table { header: vec!["ClusterQueue", "Flavor", "Resource", "Nominal", "Can reach"], rows: rows.collect() }
}

pub fn queues_json(objects: &Kueue) -> Vec<serde_json::Value> {
    let queue = |(holder, quotas): (&Holder, Vec<[String; 4]>)| {
        let quota = |[flavor, resource, nominal, most]: [String; 4]| json!({ "flavor": flavor, "resource": resource, "nominal": nominal, "can_reach": most });
        json!({
            "name": holder.name,
            "cohort": holder.parent.map(|parent| &objects.holders[parent].name),
            "is_active": holder.queue.as_ref().is_some_and(|rules| rules.is_active),
            "quotas": quotas.into_iter().map(quota).collect::<Vec<_>>(),
        })
    };
    reach(objects).into_iter().map(queue).collect()
}
