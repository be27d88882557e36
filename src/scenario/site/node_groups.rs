//! A scenario's `[nodes.NAME]` tables: alike nodes with their cores, memory and network.

use std::sync::Arc;

use super::hardware::Hardware;
use super::layouts::Equipment;
use super::node_names::node_names;
use crate::base::{ParseError, Result, SimTime};
use crate::model::{DeviceLayout, Node};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, count, real};

pub(super) fn network(text: &str) -> Result<f64, ParseError> {
    real(text.trim_end_matches(['G', 'g']), 0.1..=100_000.0)
}

/// Weeks of a timetable count from `monday`.
pub(super) fn add(groups: &[Setting], monday: SimTime, hardware: &mut Hardware, notes: &mut Notes) -> Result<()> {
    for group in groups {
        if group.key.is_empty()
            || group.key.contains(|character: char| character.is_whitespace() || ",:;[]".contains(character))
        {
            return Err(group.problem("a node's name cannot contain spaces or any of , : ; [ ]", "rename the group"));
        }
        let mut fields = Fields::of(group)?;
        fields.ignore(&["count", "price", "peak_kw", "labels", "taints", "retires_after", "partition"]);
        let sockets = fields.parse("sockets", |text| count(text, 1..=Node::MOST_SOCKETS))?.unwrap_or(1);
        let cores = fields.require("cores", "64", |text| match count(text, 1..=100_000)? {
            cores if cores.is_multiple_of(sockets) => Ok(cores),
            cores => Err(ParseError::new(
                format!("{cores} cores do not divide over {sockets} sockets"),
                "give the node's total",
            )),
        })?;
        let memory = fields.require("memory", "\"512G\"", values::memory)?;
        let mut node = Node {
            cpus_per_core: fields.parse("threads_per_core", |text| count(text, 1..=8))?.unwrap_or(1),
            weight: fields.parse("weight", |text| count(text, 0..=u32::MAX))?.unwrap_or(1),
            features: fields.parse("features", values::names)?.unwrap_or_default(),
            network_gbps: fields.parse("network_gbps", network)?,
            ..Node::plain(vec![cores / sockets; sockets as usize], memory)
        };
        let layouts = Equipment { node: &mut node, bridges: Vec::new(), hardware, notes }.fit(&mut fields, monday)?;
        node.layouts = Some(Arc::new(layouts));
        fields.finish()?;
        node.layout = DeviceLayout::of(&node.devices, sockets as usize);
        for name in node_names(group)? {
            hardware.add(Node { name, ..node.clone() }, &group.origin)?;
        }
    }
    Ok(())
}
