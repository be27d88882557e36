//! Resolves settings into a Site: defaults, inheritance and checks, with a file and line for every complaint.

pub mod accounts;
mod calendar;
mod costs;
mod delays;
pub mod groups;
mod hardware;
mod kube_nodes;
mod layouts;
mod limits;
mod new_nodes;
mod node_cards;
mod node_groups;
pub mod node_names;
mod operations;
mod partitions;
mod policy;
mod reserved_parts;
mod slurm_devices;
mod slurm_nodes;
mod submit_rules;
mod topology;

pub use self::accounts::Member;
pub use self::costs::money;
use self::hardware::Hardware;
pub use self::partitions::partition_of_all;
pub use self::policy::slurm_version;
use super::{calibration, classes};
use crate::base::{Clock, InputError, ParseError, Result, quoted};
use crate::formats::cards::catalogue;
use crate::formats::kueue;
use crate::formats::sbatch::lists;
use crate::formats::slurm::keys;
use crate::io::Dates;
use crate::model::{JobFeatures, License, Site};
use crate::settings::Notes;
use crate::settings::tree::{self, Fields, Setting};

/// `members` are the users that a workload brings, who get associations if the settings give them none.
/// `is_recorded` is whether that workload is a site's history.
pub fn resolve(
    top: &mut Fields,
    (clock, dates): (Clock, Dates),
    members: &[Member],
    is_recorded: bool,
    notes: &mut Notes,
) -> Result<Site> {
    let mut tres = limits::TresNames::new(top)?;
    let mut hardware = Hardware::default();
    hardware.cluster.cards = catalogue::cards(top.get("cards"))?;
    if let Some(files) = top.get("calibration") {
        calibration::load(files, &mut hardware.cluster.cards, notes)?;
    }
    node_groups::add(top.section("nodes")?, clock.monday_of(clock.start), &mut hardware, notes)?;
    slurm_nodes::add(top, &mut hardware, notes)?;
    kube_nodes::add(top.table.get("kueue").map_or(&[], |kueue| kueue.section("Node")), &mut hardware, notes)?;
    let (mut cluster, names) = hardware.finish(top, notes)?;
    let network = top.parse("network_gbps", node_groups::network)?;
    cluster.nodes.iter_mut().for_each(|node| node.network_gbps = node.network_gbps.or(network));
    cluster.topology = topology::topology(top, &cluster, &names, notes)?;
    let mut policy = policy::policy(top, &mut tres, notes)?;
    let qos = accounts::qos_table(top.section("qos")?, &mut tres)?;
    let unit = top.text("SelectTypeParameters")?.unwrap_or_default().to_lowercase();
    let is_by_core = !unit.contains("cr_cpu") && !unit.contains("cr_memory");
    let context = partitions::Context { cluster: &cluster, names: &names, policy: &policy, qos: &qos, is_by_core };
    let (mut partitions, default_partition) = partitions::partitions(top, &context, &mut tres, notes)?;
    new_nodes::join_partitions(top.table, &cluster, &mut partitions, notes)?;
    let mut added = Vec::new();
    let mut accounts = accounts::accounts(top.section("account")?, qos, &partitions, members, &mut tres, &mut added)?;
    if let Some((first, trace)) = added.first().zip(top.table.get("trace")) {
        let cause = format!(
            "{} of its users are not in the accounts that they used, such as {}, and are added with one share",
            added.len(),
            quoted(first)
        );
        notes.warn(trace.origin.problem(cause, "if they have left, there is nothing to do"));
    }
    accounts::add_caps(top.list("cap")?, &mut accounts, &mut policy.enforce, &mut tres)?;
    let mut site = Site {
        classes: classes::classes(top, &cluster)?,
        costs: costs::costs(top, &cluster, &names, notes)?,
        operations: Default::default(),
        cluster,
        policy,
        tres: tres.finish(notes),
        partitions,
        default_partition,
        accounts,
        submit_rules: Vec::new(),
        submit_script: submit_rules::script(top, notes)?,
        licenses: top
            .parse("Licenses", lists::licenses)?
            .into_iter()
            .flatten()
            .map(|(name, count)| License { name, count })
            .collect(),
        job_features: JobFeatures::default(),
        reservations: Default::default(),
        outages: Vec::new(),
        kueue: None,
        past_usage: None,
        is_processor_pool: false,
    };
    limits::settle_relative(&mut site);
    delays::add(top, &mut site, &names, is_recorded, notes)?;
    top.ignore(&["unix_groups"]);
    site.submit_rules = submit_rules::rules(top.list("submit_rule")?, &site)?;
    site.reservations = calendar::reservations(top.section("reservation")?, &site, &names, (clock, dates), notes)?;
    site.outages = calendar::outages(top.list("outage")?, &site.cluster, &names, (clock, dates))?;
    let seed = seed(top)?;
    operations::add(top, &mut site, &names, (clock, dates), seed)?;
    kueue::resolve(top, &mut site, notes)?;
    ["gres", "qos", "account"]
        .iter()
        .filter_map(|key| top.table.get(key))
        .for_each(|table| keys::list_all(table, notes));
    Ok(site)
}

pub fn seed(top: &mut Fields) -> Result<u64> {
    let wrong = |text: &str| ParseError::not_a("a seed", text, "write a whole number, 0 or more");
    Ok(top.parse("seed", |text| text.parse().map_err(|_| wrong(text)))?.unwrap_or(1))
}

/// Checks the top-level keys that nothing has read.
pub fn finish(top: Fields, notes: &mut Notes) -> Result<()> {
    keys::report_options(top.table, notes);
    keys::finish(top, keys::CLUSTER, notes)
}

/// A top-level table that gresim does not know.
pub fn misspelt_section(top: &Setting) -> Option<InputError> {
    let known = [
        "nodes",
        "users",
        "cards",
        "class",
        "partition",
        "qos",
        "account",
        "reservation",
        "outage",
        "maintenance",
        "failures",
        "costs",
        "calendar",
        "kueue",
        "purchase",
        "offer",
        "promise",
        "shares",
        "resample",
        "move",
        "map",
        "cap",
        "submit_rule",
        "quirks",
        "NodeName",
        "NodeSet",
        "DownNodes",
        "gres",
        "divide",
        "gpus_per_node",
        "delay",
        "topology",
        "unix_groups",
    ];
    let is_unknown =
        |entry: &&Setting| matches!(entry.value, tree::Value::Table(_)) && !known.iter().any(|key| entry.is(key));
    top.entries().iter().find(is_unknown).map(|entry| ParseError::unknown_key(&entry.key, known).at(&entry.origin))
}
