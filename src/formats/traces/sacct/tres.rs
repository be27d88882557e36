//! The totals that a row asked for and held, from ReqTRES and AllocTRES or from the older fields.

use super::columns::{Cells, Columns};
use crate::base::{ParseError, Parsed};
use crate::formats::sbatch::gres_list;
use crate::model::{GresCount, MiB, RecordedTres};
use crate::settings::values::{self, gres_count, is_unknown};

fn count(text: &str) -> Parsed<u32> {
    gres_count(text).map(|count| count.min(1 << 26) as u32)
}

impl RecordedTres {
    /// `--units=G` rounds to two places, and a job must not outgrow its node by that. Slurm's own halves are exact.
    fn set_memory(&mut self, text: &str) -> Parsed<()> {
        let (digits, power) = values::binary_suffix(text);
        let is_rounded =
            digits.split_once('.').is_some_and(|(_, places)| places.len() == 2 && !["00", "50"].contains(&places));
        let error = power.filter(|_| is_rounded).map_or(0.0, |power| 0.005 * 1024f64.powi(power - 2)).ceil() as u64;
        self.memory = Some(MiB(values::memory(text)?.0.saturating_sub(error)));
        self.memory_rounding = MiB(2 * error);
        Ok(())
    }

    /// `text` is in the form of `--gres`.
    fn add_gres(&mut self, text: &str, times: u32) -> Parsed<()> {
        for gres in gres_list(text, None)?.into_iter().filter(|gres| !["gpumem", "gpuutil"].contains(&&*gres.name)) {
            self.gres.push(GresCount {
                name: gres.name,
                kind: gres.kind,
                count: gres.count.saturating_mul(times.into()),
            });
        }
        Ok(())
    }

    /// `gres/gpu=6` and `gres/gpu:h200=6` are the same six cards.
    fn count_gres_once(&mut self) {
        let all = self.gres.clone();
        for untyped in self.gres.iter_mut().filter(|gres| gres.kind.is_none()) {
            let typed = all.iter().filter(|other| other.name == untyped.name && other.kind.is_some());
            untyped.count = typed.fold(untyped.count, |left, other| left.saturating_sub(other.count));
        }
        self.gres.retain(|gres| gres.count > 0);
    }

    /// `nodes` is 0 if the list does not give it. Also tells whether a GRES has an amount such as `nan`.
    fn parse(list: &str) -> Parsed<(Self, bool)> {
        let (mut tres, mut has_unknown_gres) = (Self::default(), false);
        for item in values::list(list) {
            let not_a_list = || ParseError::not_a("a list of TRES", list, "it should read like cpu=4,mem=16G,node=1");
            let (name, amount) = item.split_once('=').ok_or_else(not_a_list)?;
            match &*name.to_lowercase() {
                name if is_unknown(amount) => has_unknown_gres |= name.starts_with("gres/"),
                "node" => tres.nodes = count(amount)?,
                "cpu" => tres.cpus = Some(count(amount)?),
                "mem" => tres.set_memory(amount)?,
                "billing" => tres.billing = gres_count(amount).ok(),
                name if name.starts_with("license/") => {
                    tres.licenses.push((name["license/".len()..].into(), count(amount)?))
                }
                name if name.starts_with("gres/") => tres.add_gres(&format!("{name}:{}", gres_count(amount)?), 1)?,
                _ => {}
            }
        }
        tres.count_gres_once();
        Ok((tres, has_unknown_gres))
    }
}

/// What the job asked for, if the row has ReqTRES, and what it held. Where AllocTRES is silent, the other fields speak.
pub(super) fn asked_and_held(columns: &Columns, cells: Cells) -> Parsed<(Option<RecordedTres>, RecordedTres)> {
    let asked = cells.parse(columns.asked, "ReqTRES", RecordedTres::parse)?.map(|(asked, _)| asked);
    let (mut held, has_unknown_gres) = cells.parse(columns.held, "AllocTRES", RecordedTres::parse)?.unwrap_or_default();
    let or_asked = asked.clone().unwrap_or_default();
    if held.nodes == 0 {
        held.nodes = cells.parse(columns.nodes, "the number of nodes", count)?.unwrap_or(0).max(or_asked.nodes).max(1);
    }
    if held.cpus.is_none() {
        held.cpus = cells.parse(columns.cpus, "the number of CPUs", count)?.max(or_asked.cpus);
    }
    held.cpus = held.cpus.filter(|&cpus| cpus >= held.nodes);
    match (held.memory, or_asked.memory, cells.known(columns.memory).filter(|text| !text.ends_with('?'))) {
        (None, Some(_), _) => (held.memory, held.memory_rounding) = (or_asked.memory, or_asked.memory_rounding),
        (None, None, Some(text)) => match (text.strip_suffix('c'), text.strip_suffix('n')) {
            (Some(each), _) => held.memory = Some(values::memory(each)?.times(held.cpus.unwrap_or(held.nodes))),
            (_, Some(each)) => held.memory = Some(values::memory(each)?.times(held.nodes)),
            _ => held.set_memory(text)?,
        },
        _ => {}
    }
    if held.gres.is_empty() {
        held.gres = or_asked.gres;
    }
    if held.gres.is_empty() {
        let gpus = cells.parse(columns.gpus, "the number of GPUs", count)?.map(|gpus| format!("gpu:{gpus}"));
        match (gpus.as_deref().or(cells.known(columns.held_gres)), cells.known(columns.asked_gres)) {
            (Some(in_all), _) => held.add_gres(in_all, 1)?,
            (None, Some(on_each_node)) => held.add_gres(on_each_node, held.nodes)?,
            (None, None) if has_unknown_gres => {
                return Err(ParseError::not_a(
                    "a list of TRES with their counts",
                    cells.text(columns.held),
                    "export the row again",
                ));
            }
            (None, None) => {}
        }
        held.count_gres_once();
    }
    Ok((asked.map(|asked| RecordedTres { nodes: asked.nodes.max(1), ..asked }), held))
}
