//! TopologyPlugin and the lines of topology.conf.

use crate::base::Result;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::node_names::NodeNames;
use crate::base::{IdVec, NodeId, Parsed, quoted};
use crate::formats::hostlist;
use crate::formats::slurm::keys;
use crate::model::Tree;
use crate::model::{Blocks, Cluster, Switch, Topology};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values;
use crate::settings::values::count;

const MOST_LINES: usize = 10_000;
const MOST_LEVELS: usize = 64;

/// Any other plugin, or one with no lines, is left unread and so is reported as not modelled.
pub(super) fn topology(
    top: &mut Fields,
    cluster: &Cluster,
    names: &NodeNames,
    notes: &mut Notes,
) -> Result<Option<Topology>> {
    let (lines, parameters) = (top.list("topology")?, top.get("TopologyParam"));
    let plugin = top.table.get("TopologyPlugin").map(Setting::as_text).transpose()?.unwrap_or_default().to_lowercase();
    if let Some(line) = lines.get(MOST_LINES) {
        return Err(line
            .origin
            .problem(format!("a topology can have at most {MOST_LINES} lines"), "describe less of it"));
    }
    let words = parameters.map(Setting::as_text).transpose()?.unwrap_or_default().to_lowercase();
    if let Some(setting) = parameters.filter(|_| words.contains("dragonfly") || words.contains("asnoderank")) {
        let effect = "nodes are chosen as for a plain tree, and in the order of their names";
        keys::unsupported(setting, "Dragonfly, SwitchAsNodeRank or BlockAsNodeRank", effect, notes);
    }
    let named = |key| lines.iter().filter(move |line| line.get(key).is_some()).collect::<Vec<_>>();
    let topology = match (named("SwitchName"), named("BlockName")) {
        (switches, _) if plugin.ends_with("tree") && !switches.is_empty() => {
            Topology::Tree(Tree { is_optional: words.contains("topooptional"), ..tree(&switches, cluster, names)? })
        }
        (_, blocks) if plugin.ends_with("block") && !blocks.is_empty() => Topology::Blocks(base_blocks(
            &blocks,
            lines.iter().find_map(|line| line.get("BlockSizes")),
            cluster,
            names,
        )?),
        _ => return Ok(None),
    };
    top.ignore(&["TopologyPlugin"]);
    Ok(Some(topology))
}

/// For each node, the first of these lines that lists it. As in Slurm, a name that is no node is passed over.
fn line_of_each_node<'a>(
    lines: impl Iterator<Item = (usize, &'a &'a Setting)>,
    cluster: &Cluster,
    names: &NodeNames,
) -> Result<IdVec<NodeId, Option<usize>>> {
    let mut places = cluster.nodes.map(|_| None);
    for (place, line) in lines {
        for name in line.get("Nodes").map(|list| list.parse(hostlist::expand)).transpose()?.unwrap_or_default() {
            names.known_as(cluster, &name).into_iter().for_each(|node| _ = places[node].get_or_insert(place));
        }
    }
    Ok(places)
}

/// Nodes that no line lists, such as those of a purchase, get one further leaf under the highest switch.
fn tree(lines: &[&Setting], cluster: &Cluster, names: &NodeNames) -> Result<Tree> {
    let mut places = FxHashMap::default();
    for (place, line) in lines.iter().enumerate() {
        let mut fields = Fields::of(line)?;
        places.insert(fields.text("SwitchName")?.unwrap_or_default(), place);
        fields.ignore(&["Nodes", "Switches", "LinkSpeed", "Level"]);
        fields.finish()?;
    }
    let mut parents = vec![Vec::new(); lines.len()];
    for (place, list) in lines.iter().enumerate().filter_map(|(place, line)| Some((place, line.get("Switches")?))) {
        for name in list.parse(hostlist::expand)? {
            let unknown = || {
                list.problem(format!("no line defines the switch {}", quoted(&name)), "add a SwitchName line for it")
            };
            parents[*places.get(&name).ok_or_else(unknown)?].push(place);
        }
    }
    let mut levels = vec![0; lines.len()];
    for _ in 0..MOST_LEVELS {
        for (child, parent) in
            parents.iter().enumerate().flat_map(|(child, above)| above.iter().map(move |&parent| (child, parent)))
        {
            levels[parent] = levels[parent].max(levels[child] + 1);
        }
    }
    let highest = (0..lines.len()).max_by_key(|&place| levels[place]).unwrap_or(0);
    if levels[highest] as usize >= MOST_LEVELS {
        let cause = format!("the switches form a circle, or have {MOST_LEVELS} levels or more");
        return Err(lines[highest].origin.problem(cause, "check each line's Switches"));
    }
    let leaves = lines.iter().enumerate().filter(|&(place, _)| levels[place] == 0);
    let leaf_of = line_of_each_node(leaves, cluster, names)?.map(|leaf| leaf.unwrap_or(lines.len()));
    parents.push(Some(highest).filter(|&top| levels[top] > 0).into_iter().collect());
    levels.push(0);
    let switch = |place: usize| {
        let (mut found, mut next) = (BTreeSet::new(), vec![place]);
        while let Some(switch) = next.pop() {
            if found.insert((levels[switch], switch)) {
                next.extend(&parents[switch]);
            }
        }
        Switch { level: levels[place], upwards: found.into_iter().map(|(_, switch)| switch).collect() }
    };
    Ok(Tree { switches: (0..levels.len()).map(switch).collect(), leaf_of, is_optional: false })
}

/// Nodes that no line lists make further base blocks.
fn base_blocks(lines: &[&Setting], sizes: Option<&Setting>, cluster: &Cluster, names: &NodeNames) -> Result<Blocks> {
    let listed = line_of_each_node(lines.iter().enumerate(), cluster, names)?;
    let parse = |text: &str| values::list(text).map(|size| count(size, 1..=1 << 26)).collect::<Parsed<Vec<_>>>();
    let stated = sizes.map(|setting| setting.parse(parse)).transpose()?.unwrap_or_default();
    let of_first = listed.iter().filter(|&&block| block == Some(0)).count().max(1) as u32;
    let base_size = stated.first().copied().unwrap_or(of_first);
    let is_multiple = |size: &u32| size.is_multiple_of(base_size) && (size / base_size).is_power_of_two();
    if let Some(setting) = sizes.filter(|_| !stated.is_sorted() || !stated.iter().all(is_multiple)) {
        return Err(setting
            .problem("each size must be the first one times a power of two, in rising order", "write, say, 18,36,72"));
    }
    let spans = match stated.is_empty() {
        true => (0..=lines.len().ilog2()).map(|power| 1 << power).collect(),
        false => stated.iter().map(|size| (size / base_size) as usize).collect(),
    };
    let mut further = (0..).map(|node: usize| lines.len() + node / base_size as usize);
    let base_block_of = listed.iter().filter_map(|block| block.or_else(|| further.next())).collect();
    Ok(Blocks { base_block_of, base_size, spans })
}
