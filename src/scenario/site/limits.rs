//! TRES lists, weights and the limits of sacctmgr(1).

use crate::base::{Origin, ParseError, Parsed, Result, Seconds, TresId};
use crate::model::{Limit, LimitKind, Site, Tres, TresTable, TresWeights};
use crate::sched;
use crate::settings::Notes;
use crate::settings::spellings::LIMITS;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, binary_suffix, is_unlimited};

/// Collects the TRES that weights and limits name.
pub struct TresNames {
    table: TresTable,
    tracked: Vec<Tres>,
    untracked: Vec<(String, Origin)>,
}

/// `None` for a kind that no simulated job holds.
fn tres(name: &str) -> Parsed<Option<Tres>> {
    let name = name.trim().to_lowercase();
    Ok(Some(match name.split_once('/') {
        Some(("gres", "gpumem" | "gpuutil") | ("bb" | "fs" | "ic", _)) => return Ok(None),
        Some(("license", name)) => Tres::License(name.into()),
        Some(("gres", gres)) => {
            let (name, kind) = gres.split_once(':').map_or((gres, None), |(name, kind)| (name, Some(kind.into())));
            Tres::Gres { name: name.into(), kind }
        }
        _ => match name.as_str() {
            "cpu" => Tres::Cpu,
            "mem" => Tres::Memory,
            "node" => Tres::Node,
            "billing" => Tres::Billing,
            "energy" | "vmem" | "pages" => return Ok(None),
            _ => {
                return Err(ParseError::unknown(
                    "TRES",
                    &name,
                    ["cpu", "mem", "node", "billing", "gres/gpu", "gres/shard", "gres/mps"],
                ));
            }
        },
    }))
}

impl TresNames {
    pub fn new(top: &mut Fields) -> Result<Self> {
        let listed =
            top.parse("AccountingStorageTRES", |text| values::list(text).map(tres).collect::<Parsed<Vec<_>>>())?;
        Ok(Self {
            table: TresTable::default(),
            tracked: listed.into_iter().flatten().flatten().collect(),
            untracked: Vec::new(),
        })
    }

    fn entries<T>(
        &mut self,
        setting: &Setting,
        value: impl Fn(&Tres, &str) -> Parsed<Option<T>>,
    ) -> Result<Vec<(TresId, T)>> {
        setting.parse(|text| {
            let mut entries = Vec::new();
            for item in values::list(text) {
                let (name, amount) = item
                    .split_once('=')
                    .ok_or_else(|| ParseError::not_a("of the form TRES=amount", item, "write gres/gpu=4, say"))?;
                let Some(tres) = tres(name)? else { continue };
                if matches!(tres, Tres::Gres { .. } | Tres::License(_)) && !self.tracked.contains(&tres) {
                    self.tracked.push(tres.clone());
                    self.untracked.push((name.into(), setting.origin.clone()));
                }
                let amount = value(&tres, amount.trim())?;
                let id = self.table.intern(tres);
                entries.retain(|&(known, _)| known != id);
                entries.extend(amount.map(|amount| (id, amount)));
            }
            Ok(entries)
        })
    }

    /// A suffix divides the weight: `Mem=0.25G` is per GiB.
    pub fn weights(&mut self, setting: &Setting) -> Result<TresWeights> {
        self.entries(setting, |tres, text| {
            let (digits, power) = binary_suffix(text);
            let power = power.map_or(0, |power| if *tres == Tres::Memory { power - 2 } else { power });
            Ok(Some(values::real(digits, -1e12..=1e12)? / 1024f64.powi(power)))
        })
    }

    /// For settings that are gresim's own, and need no AccountingStorageTRES.
    pub fn without_warning<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let (known, result) = (self.untracked.len(), read(self));
        self.untracked.truncate(known);
        result
    }

    pub fn finish(self, notes: &mut Notes) -> TresTable {
        for (name, origin) in self.untracked {
            let cause = format!(
                "{name} is not in AccountingStorageTRES, without which Slurm cannot count it; it is counted here"
            );
            notes.warn_of_mistake(
                "L3",
                origin.problem(cause, format!("add {} to AccountingStorageTRES", name.to_lowercase())),
            );
        }
        self.table
    }
}

pub fn limits(fields: &mut Fields, on_qos: bool, tres: &mut TresNames) -> Result<Vec<Limit>> {
    // Slurm stores this one for an association, but never enforces it.
    fields.ignore(&["MaxTRESRunMins"]);
    let mut limits = Vec::new();
    for (kind, _, keys) in LIMITS.into_iter().filter(|&(_, on_association, _)| on_qos || on_association) {
        let Some(setting) = fields.any(keys) else { continue };
        let text = setting.as_text()?;
        if text.is_empty() || is_unlimited(&text) {
            continue;
        }
        if kind.is_on_tres() {
            let amounts = tres.entries(setting, |tres, text| match tres {
                _ if is_unlimited(text) => Ok(None),
                Tres::Memory => values::memory(text).map(|amount| Some(amount.0)),
                _ => values::gres_count(text).map(Some),
            })?;
            limits.extend(amounts.into_iter().map(|(tres, value)| Limit { kind, tres: Some(tres), value }));
        } else if matches!(kind, LimitKind::GrpWall | LimitKind::MaxWall) {
            limits.push(Limit {
                kind,
                tres: None,
                value: (setting.parse(values::slurm_minutes)?.0 / Seconds::MINUTE.0) as u64,
            });
        } else {
            limits.push(Limit {
                kind,
                tres: None,
                value: setting.parse(|text| values::count(text, 0..=u32::MAX))?.into(),
            });
        }
    }
    limits.sort();
    Ok(limits)
}

/// Turns the percentages of each QOS with the flag `Relative` into amounts, rounded down. They are parts of the partition
/// that has the QOS as its own, or else of the cluster (qos.html).
pub fn settle_relative(site: &mut Site) {
    for id in site.accounts.qos.ids() {
        if !site.accounts.qos[id].flags.relative {
            continue;
        }
        let totals = sched::total_tres(site, site.partitions.id_where(|partition| partition.qos == Some(id)));
        for limit in &mut site.accounts.qos[id].limits {
            if let Some(tres) = limit.tres {
                limit.value = totals.of(tres).saturating_mul(limit.value.min(100)) / 100;
            }
        }
    }
}
