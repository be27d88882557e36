//! What `validate` found: a verdict, the figures behind it, and what may explain the differences.

mod page;
mod validation;
mod verdict;

use serde_json::json;

pub use self::page::page;
pub use self::validation::Validation;
use super::grid::grid;
use super::tables::{Table, account_label};
use super::terminal::{hanging, wrapped};
use super::units::{seconds, thousands};
use super::{findings, forecast};
use crate::analysis::WaitPair;

const MOST_IN_TERMINAL: usize = 5;

fn waits<'a>(title: &'static str, pairs: impl Iterator<Item = &'a WaitPair>) -> Table {
    let row = |WaitPair { name, recorded, simulated }: &WaitPair| {
        let both = |a, b| format!("{} / {}", seconds(a), seconds(b));
        vec![
            account_label(name),
            thousands(recorded.jobs as u64),
            both(recorded.mean, simulated.mean),
            both(recorded.p50, simulated.p50),
            both(recorded.p95, simulated.p95),
        ]
    };
    Table { header: vec![title, "Jobs", "Mean wait", "Median wait", "p95 wait"], rows: pairs.map(row).collect() }
}

impl Validation<'_> {
    fn assumptions(self) -> Vec<String> {
        let period = findings::counted_period(self.input, self.run.trace, &self.plain.window);
        let (site, version) = (self.run.site, self.run.site.policy.version);
        let scheduler = if site.kueue.is_some() { "Kueue v0.19".into() } else { format!("Slurm {version}") };
        let replay = format!("This is one replay under {scheduler}. {period}");
        [replay].into_iter().chain(self.input.rows.as_ref().and_then(findings::rows_used)).collect()
    }

    pub fn text(self) -> String {
        let agreement = &self.plain.agreement;
        let mut lines = verdict::sentences(agreement);
        lines.push("Each cell has the recorded figure, and then the simulated one.".into());
        let kinds =
            [("partition", &agreement.partitions), ("account", &agreement.accounts), ("size", &agreement.sizes)];
        let groups = kinds.into_iter().filter(|(_, pairs)| pairs.len() > 1).flat_map(|(kind, pairs)| {
            let shown = pairs.iter().take(if kind == "size" { usize::MAX } else { MOST_IN_TERMINAL });
            shown.map(move |pair| WaitPair {
                name: if kind == "size" { pair.name.clone() } else { format!("{kind} {}", pair.name) },
                ..pair.clone()
            })
        });
        let rows: Vec<_> = [agreement.wait_seconds.clone()].into_iter().chain(groups).collect();
        lines.extend(grid(waits("", rows.iter()), 28));
        let leads = verdict::leads(self);
        lines.extend((!leads.is_empty()).then(|| "What may explain the differences:".into()));
        lines.extend(leads.iter().map(|lead| hanging("  - ", "    ", lead)));
        lines.extend(self.adjusted.map(verdict::adjusted));
        lines.extend(self.forecasts.map(forecast::of_backtest));
        lines.extend(self.assumptions());
        wrapped(lines)
    }

    pub fn json(self) -> String {
        let cluster = &self.run.site.cluster;
        let evidence = self.evidence.map(|evidence| {
            let outages = evidence.absences.iter().map(|absence| {
                let nodes: Vec<_> = absence.nodes.iter().map(|&node| &cluster.nodes[node].name).collect();
                json!({ "nodes": nodes, "are_named": absence.are_named, "from": absence.during.start.0, "until": absence.during.end.0 })
            });
            json!({ "caps": evidence.caps, "epilog_seconds": evidence.epilog.map(|time| time.0), "exceptions": evidence.exceptions, "outages": outages.collect::<Vec<_>>(), "waited_for_own_job": evidence.waited_for_own_job })
        });
        let mut all = json!(self.plain.agreement);
        all["format"] = 1.into();
        all["period"] = json!({ "from": self.plain.window.start.0, "until": self.plain.window.end.0 });
        all["sentences"] = json!(verdict::sentences(&self.plain.agreement));
        all["leads"] = json!(verdict::leads(self));
        all["evidence"] = json!(evidence);
        all["adjusted"] = json!(self.adjusted);
        all["forecasts"] = json!(self.forecasts);
        all["trace_rows"] = json!(self.input.rows);
        all["warnings"] = json!(findings::warnings(self.input));
        format!("{all:#}")
    }
}
