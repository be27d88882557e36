//! What `check` found, for the terminal and as JSON.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::grid::grid;
use super::tables::Table;
use super::terminal::{hanging, wrapped};
use super::units::{amount, counted, exactly, some_of, span, thousands};
use super::{findings, quotas};
use crate::analysis::lints::finding::{Place, Severity};
use crate::analysis::lints::{self, Bill, Load};
use crate::base::{CardId, InputError, NodeSet, Origin, Seconds, printable};
use crate::model::{SchedulerKind, Site, Workload};
use crate::scenario::Input;
use crate::sched::slurm::shortcuts_off;
use crate::settings::SupportLevel;

const MOST_ROWS: usize = 20;

#[derive(Serialize)]
pub struct Finding {
    code: &'static str,
    severity: Severity,
    file: String,
    /// Zero for a file as a whole.
    line: u64,
    message: String,
    fix: String,
    gpu_hours: Option<f64>,
    /// The other places with the same mistake, each with its own message.
    repeats: Vec<Repeat>,
    #[serde(skip)]
    origin: Origin,
}

#[derive(Serialize)]
struct Repeat {
    file: String,
    line: u64,
    message: String,
    fix: String,
}

/// One finding for each kind of mistake, at the place where it affects most. The most serious come first.
fn merged(mut findings: Vec<Finding>) -> Vec<Finding> {
    let codes: Vec<_> = findings.iter().map(|finding| (finding.code, finding.origin.clone())).collect();
    findings.retain(|finding| {
        !codes.iter().any(|(code, origin)| lints::makes_moot(code, finding.code, *origin == finding.origin))
    });
    let most_affected = |a: &Finding, b: &Finding| b.gpu_hours.unwrap_or(0.0).total_cmp(&a.gpu_hours.unwrap_or(0.0));
    findings.sort_by(most_affected);
    // Two fixes are of one kind if they begin alike. What follows are names and numbers.
    let kind = |finding: &Finding| {
        (
            finding.code,
            finding
                .fix
                .chars()
                .take_while(|letter| !letter.is_ascii_digit() && !"=:".contains(*letter))
                .take(12)
                .collect::<String>(),
        )
    };
    let mut merged = Vec::<Finding>::new();
    for finding in findings {
        match merged.iter_mut().find(|first| kind(first) == kind(&finding)) {
            Some(first) => {
                first.gpu_hours = first.gpu_hours.zip(finding.gpu_hours).map(|(sum, hours)| sum + hours);
                first.repeats.push(Repeat {
                    file: finding.file,
                    line: finding.line,
                    message: finding.message,
                    fix: finding.fix,
                });
            }
            None => merged.push(finding),
        }
    }
    for finding in
        merged.iter_mut().filter(|finding| finding.severity == Severity::Warning && finding.gpu_hours == Some(0.0))
    {
        finding.severity = Severity::Note;
    }
    merged.sort_by(|a, b| {
        a.severity.cmp(&b.severity).then(most_affected(a, b)).then((a.code.len(), a.code).cmp(&(b.code.len(), b.code)))
    });
    merged
}

#[derive(Serialize)]
struct MatchedCard<'a> {
    #[serde(rename = "type")]
    gpu_type: &'a str,
    /// `None` for a type that the catalogue lacks.
    model: Option<&'a str>,
    title: Option<&'a str>,
    /// A card of another size that fits the files as well.
    could_also_be: Option<&'a str>,
    devices: usize,
    cards: f64,
}

pub struct Check<'a> {
    input: &'a Input,
    pub findings: Vec<Finding>,
    bills: Vec<Bill>,
}

fn devices_on(site: &Site, nodes: &NodeSet) -> usize {
    nodes.iter().map(|node| site.cluster.nodes[node].devices.len()).sum()
}

impl<'a> Check<'a> {
    pub fn of(input: &'a Input, load: Option<&Load>) -> Self {
        let site = &input.scenario.site;
        let finding = |code, origin: &Origin, message, fix, gpu_hours| Finding {
            code,
            severity: Severity::of(code),
            repeats: Vec::new(),
            file: origin.source().into(),
            line: origin.line_number(),
            message,
            fix,
            gpu_hours,
            origin: origin.clone(),
        };
        let in_model = lints::find(&input.scenario, &|path| input.written(path).0, load).into_iter().map(|found| {
            let origin = match &found.place {
                Place::Setting(path) => input.written(&path.iter().map(String::as_str).collect::<Vec<_>>()).1,
                Place::Node(name) => input.node_origin(name),
            };
            finding(found.code, origin, found.message, found.fix, found.gpu_hours)
        });
        let in_text = input.notes.mistakes.iter().map(|(code, problem)| {
            finding(
                code,
                &problem.origin,
                problem.fault.cause.clone(),
                problem.fault.fix.clone(),
                load.map(|load| load.gpu_hours(|jobs| input.bears_on(&problem.origin, jobs))),
            )
        });
        let mut findings = merged(in_model.chain(in_text).collect());
        let all_hours = load.map(|load| load.gpu_hours(|_| true));
        findings.iter_mut().for_each(|finding| {
            finding.gpu_hours = finding.gpu_hours.zip(all_hours).map(|(hours, all)| hours.min(all))
        });
        Self { input, findings, bills: if site.kueue.is_some() { Vec::new() } else { lints::typical_bills(site) } }
    }

    fn keys(&self, standing: SupportLevel) -> Vec<&'a str> {
        self.input
            .notes
            .keys
            .values()
            .filter(|listed| listed.standing == standing)
            .map(|listed| listed.key.as_str())
            .collect()
    }

    /// Devices by type, with `gpu` for those that have none.
    fn gpu_types(&self) -> BTreeMap<&'a str, usize> {
        let (cluster, mut types) = (&self.input.scenario.site.cluster, BTreeMap::new());
        for device in cluster.usual_devices() {
            let name = cluster.gpu_types[device.gpu_type].name.as_str();
            *types.entry(if name.is_empty() { "gpu" } else { name }).or_default() += 1;
        }
        types
    }

    /// Each GPU type with the card that it was matched to. One type can be on several cards.
    fn matched_cards(&self) -> Vec<MatchedCard<'a>> {
        let (cluster, mut counts) = (&self.input.scenario.site.cluster, BTreeMap::<_, (usize, f64)>::new());
        for device in cluster.usual_devices() {
            let gpu_type = &cluster.gpu_types[device.gpu_type];
            let (devices, cards) = counts.entry((&gpu_type.name, gpu_type.card)).or_default();
            (*devices, *cards) = (*devices + 1, *cards + device.card_share);
        }
        let matched = |((name, card), (devices, cards)): ((&'a String, Option<CardId>), (usize, f64))| {
            let other = card.and_then(|card| self.input.notes.doubtful_cards.get(&(name.clone(), card)));
            MatchedCard {
                gpu_type: if name.is_empty() { "gpu" } else { name },
                model: card.map(|card| cluster.cards[card].model.as_str()),
                title: card.map(|card| cluster.cards[card].title.as_str()),
                could_also_be: other.map(|&other| cluster.cards[other].title.as_str()),
                devices,
                cards: (cards * 1000.0).round() / 1000.0,
            }
        };
        counts.into_iter().map(matched).collect()
    }

    fn card_table(&self) -> Table {
        let row = |matched: MatchedCard| {
            let title = matched.title.unwrap_or("not in the catalogue");
            let doubt = matched.could_also_be.map_or(String::new(), |other| format!(" (or {other})"));
            let cards = amount(exactly(matched.cards));
            vec![printable(matched.gpu_type), printable(title) + &doubt, thousands(matched.devices as u64), cards]
        };
        let rows = self.matched_cards().into_iter().map(row).collect();
        Table { header: vec!["GPU type", "GPU model", "Devices", "GPUs"], rows }
    }

    fn shares(&self) -> BTreeMap<&'static str, u64> {
        let mut shares = BTreeMap::new();
        for (node, sharing) in
            self.input.scenario.site.cluster.nodes.iter().filter_map(|node| Some((node, node.sharing?)))
        {
            *shares.entry(sharing.kind.name()).or_default() +=
                node.devices.iter().map(|device| u64::from(device.shares)).sum::<u64>();
        }
        shares
    }

    fn cpus(&self) -> u64 {
        self.input.scenario.site.cluster.nodes.iter().map(|node| u64::from(node.cpus())).sum()
    }

    /// Its jobs, those of them with GPUs, and their GPUs.
    fn trace(&self) -> Option<[u64; 3]> {
        let Workload::Replay(trace) = &self.input.scenario.workload else { return None };
        let gpus =
            trace.jobs.iter().map(|job| trace.requests[job.ask.request].resources.gpus()).filter(|&gpus| gpus > 0);
        Some([trace.jobs.len() as u64, gpus.clone().count() as u64, gpus.fold(0, u64::saturating_add)])
    }

    /// Those that are listed as neither findings nor unsupported settings.
    fn other_warnings(&self) -> impl Iterator<Item = &'a InputError> + use<'a> {
        let notes = &self.input.notes;
        let is_listed = |warning: &&InputError| {
            notes.mistakes.iter().any(|(_, mistake)| mistake == *warning)
                || notes
                    .keys
                    .values()
                    .any(|listed| listed.effect.as_ref().is_some_and(|effect| warning.fault.cause.contains(effect)))
        };
        notes.warnings.iter().filter(move |warning| !is_listed(warning))
    }

    /// Each shortcut of the fast scheduler that this site does not get, with the feature that turns it off.
    fn shortcuts_off(&self) -> Vec<(&'static str, &'static str)> {
        let site = &self.input.scenario.site;
        let is_slurm = site.kueue.is_none() && site.policy.scheduler == SchedulerKind::Slurm;
        shortcuts_off(site)
            .into_iter()
            .filter(|_| is_slurm)
            .map(|(shortcut, feature)| (shortcut.name(), feature))
            .collect()
    }

    pub fn json(&self) -> String {
        let (site, notes) = (&self.input.scenario.site, &self.input.notes);
        let partitions = site
            .partitions
            .iter()
            .map(|partition| json!({ "name": partition.name, "nodes": partition.nodes.len(), "gpus": devices_on(site, &partition.nodes) }));
        let settings = notes.keys.values().map(|listed| {
            json!({ "key": listed.key, "standing": listed.standing, "file": listed.origin.source(), "line": listed.origin.line_number(), "effect": listed.effect })
        });
        let all = json!({
            "format": 1,
            "slurm_version": site.policy.version.to_string(),
            "nodes": site.cluster.nodes.len(),
            "cpus": self.cpus(),
            "gpus": site.cluster.usual_devices().count(),
            "gpu_types": self.gpu_types(),
            "cards": self.matched_cards(),
            "shares": self.shares(),
            "partitions": site.partitions.iter().map(|partition| &partition.name).collect::<Vec<_>>(),
            "partition_sizes": partitions.collect::<Vec<_>>(),
            "qos": site.accounts.qos.iter().map(|qos| &qos.name).collect::<Vec<_>>(),
            "modelled": self.keys(SupportLevel::Modelled),
            "irrelevant": self.keys(SupportLevel::Irrelevant),
            "unsupported": self.keys(SupportLevel::Unsupported),
            "settings": settings.collect::<Vec<_>>(),
            "shortcuts_off": self.shortcuts_off().into_iter().collect::<BTreeMap<_, _>>(),
            "bills": self.bills,
            "queues": site.kueue.as_ref().map(quotas::queues_json),
            "findings": self.findings,
            "trace": self.trace().map(|[jobs, with_gpus, gpus]| json!({ "jobs": jobs, "jobs_with_gpus": with_gpus, "gpus": gpus })),
            "trace_rows": self.input.rows,
            "warnings": findings::warnings(self.input),
        });
        format!("{all:#}")
    }

    pub fn text(&self) -> String {
        let (input, site) = (self.input, &self.input.scenario.site);
        let unsupported: Vec<_> =
            input.notes.keys.values().filter(|listed| listed.standing == SupportLevel::Unsupported).collect();
        let mut lines = vec![format!(
            "{} has {}, {} and {} in {}. Read as {}, it has {}{}.",
            input.scenario.name,
            counted(site.cluster.nodes.len() as u64, "node"),
            counted(self.cpus(), "CPU"),
            counted(site.cluster.usual_devices().count() as u64, "GPU"),
            match &site.kueue {
                Some(objects) => counted(objects.queues().count() as u64, "ClusterQueue"),
                None => counted(site.partitions.len() as u64, "partition"),
            },
            if site.kueue.is_some() { "Kueue v0.19".into() } else { format!("Slurm {}", site.policy.version) },
            counted(self.findings.len() as u64, "finding"),
            if unsupported.is_empty() {
                String::new()
            } else {
                format!(", and {} not modelled", counted(unsupported.len() as u64, "setting"))
            },
        )];
        lines.extend(site.cluster.nodes.is_empty().then(|| match site.kueue {
            Some(_) => {
                "No node is defined. To run it, add the output of `kubectl get nodes -o yaml`, or a scenario.".into()
            }
            None => {
                "No node is defined. If nodes register at run time, save `scontrol show nodes` as nodes.txt.".into()
            }
        }));
        for Finding { code, severity, message, fix, gpu_hours, origin, repeats, .. } in &self.findings {
            let affected = gpu_hours.map_or(String::new(), |hours| match hours > 0.0 {
                true => format!(" It affects {} GPU-hours of the trace.", amount(exactly(hours))),
                false => " It affects no GPU job of the trace.".into(),
            });
            let again = (!repeats.is_empty()).then(|| {
                format!(" The same holds in {}, which --json lists.", counted(repeats.len() as u64, "more place"))
            });
            let text = format!("{origin}: {}: {message}.{}{affected}", severity.name(), again.unwrap_or_default());
            lines.extend([
                String::new(),
                hanging(&format!(" {code:<4}"), "     ", &text),
                hanging("     fix: ", "          ", fix),
            ]);
        }
        lines.extend(self.inventory());
        lines.push(String::new());
        for listed in unsupported {
            lines.push(format!("Unsupported: {}: {}.", listed.origin, listed.effect.as_deref().unwrap_or_default()));
        }
        for (title, standing) in [
            ("Settings that are modelled", SupportLevel::Modelled),
            ("Settings that do not affect scheduling", SupportLevel::Irrelevant),
        ] {
            let keys = self.keys(standing);
            lines.extend((!keys.is_empty()).then(|| format!("{title}: {}.", keys.join(", "))));
        }
        let off: Vec<_> =
            self.shortcuts_off().iter().map(|(name, feature)| format!("{name}, because of {feature}")).collect();
        lines.extend((!off.is_empty()).then(|| {
            format!("The simulator does without these shortcuts, which changes only its speed: {}.", off.join("; "))
        }));
        lines.extend(self.trace().map(|[jobs, with_gpus, gpus]| {
            format!(
                "The trace has {}. Of those, {} ask for GPUs, {} in all.",
                counted(jobs, "job"),
                thousands(with_gpus),
                thousands(gpus)
            )
        }));
        lines.extend(input.rows.as_ref().and_then(findings::rows_used));
        lines.extend(
            self.other_warnings().map(|warning| {
                format!("Note: {}: {}. Fix: {}", warning.origin, warning.fault.cause, warning.fault.fix)
            }),
        );
        wrapped(lines)
    }

    fn inventory(&self) -> Vec<String> {
        let site = &self.input.scenario.site;
        let limit = |time: Seconds| if time == Seconds::UNLIMITED { "none".into() } else { span(time) };
        let partitions = site.partitions.iter().map(|partition| {
            vec![
                printable(&partition.name),
                thousands(partition.nodes.len().into()),
                thousands(devices_on(site, &partition.nodes) as u64),
                limit(partition.max_time),
            ]
        });
        let bills = self.bills.iter().map(|bill| {
            let billing = ((bill.billing * 1000.0).round() / 1000.0).to_string();
            vec![
                printable(&bill.partition),
                printable(&bill.request),
                thousands(bill.cpus),
                amount(exactly(bill.memory_mib as f64 / 1024.0)),
                billing,
            ]
        });
        let gres: Vec<_> =
            self.gpu_types().into_iter().map(|(name, count)| (name, count as u64)).chain(self.shares()).collect();
        let mut lines = vec![String::new()];
        lines.extend((!gres.is_empty()).then(|| {
            format!(
                "{}: {}.",
                if site.kueue.is_some() { "Devices" } else { "GRES" },
                some_of(gres.iter().map(|(name, count)| format!("{} {name}", thousands(*count))), MOST_ROWS)
            )
        }));
        let tables = match &site.kueue {
            Some(objects) => vec![quotas::quota_table(objects)],
            None => vec![
                Table { header: vec!["Partition", "Nodes", "GPUs", "Time limit"], rows: partitions.collect() },
                Table {
                    header: vec!["Partition", "With its defaults, a request for", "CPUs", "GiB", "Is billed"],
                    rows: bills.collect(),
                },
            ],
        };
        let cards = Some(self.card_table()).filter(|table| !table.rows.is_empty());
        for Table { header, mut rows } in cards.into_iter().chain(tables) {
            let more = rows.len().saturating_sub(MOST_ROWS);
            rows.truncate(MOST_ROWS);
            lines.push(String::new());
            lines.extend(grid(Table { header, rows }, 40));
            lines.extend((more > 0).then(|| format!("  and {more} more, in --json")));
        }
        lines
    }
}
