//! A Slurm folder with its history, from a running Slurm.

use std::path::Path;

use super::commands::{Export, Query, date};
use super::private_data::Viewer;
use crate::base::{InputError, Origin, Result, SimTime};
use crate::formats::snapshot::{self, History, Part, Pseudonyms, Rows, configured};
use crate::io::text;

pub const FILES: [&str; 16] = [
    "queue.txt",
    "topology.conf",
    "groups.txt",
    "job_submit.lua",
    "config.txt",
    "nodes.txt",
    "partitions.txt",
    "gres.conf",
    "accounts.cfg",
    "qos.txt",
    "sacct.txt",
    "sshare.txt",
    "events.txt",
    "reservations.txt",
    "past-reservations.txt",
    "snapshot.json",
];

#[derive(Default)]
pub struct Snapshot {
    pub cluster: String,
    /// Each by its name in the folder.
    pub files: Vec<(&'static str, String)>,
    pub nodes: u64,
    pub jobs: u64,
    pub users: u64,
    /// The rows of the queue, if it could be read.
    pub in_queue: Option<u64>,
    /// Why it is incomplete, if it is.
    pub gaps: Vec<InputError>,
    pub warnings: Vec<InputError>,
}

struct Taking<'a> {
    export: Export,
    pseudonyms: Option<&'a Pseudonyms>,
    allows_gaps: bool,
    snapshot: Snapshot,
}

impl Taking<'_> {
    fn note_gap(&mut self, gap: Option<InputError>) -> Result<()> {
        match gap {
            Some(gap) if !self.allows_gaps => return Err(gap),
            gap => self.snapshot.gaps.extend(gap),
        }
        Ok(())
    }

    /// Empty if it fails and gaps are allowed.
    fn ask(&mut self, query: Query) -> Result<String> {
        query.run().or_else(|problem| self.note_gap(Some(problem)).map(|()| String::new()))
    }

    fn add(&mut self, name: &'static str, text: String) {
        self.snapshot.files.push((name, text));
    }

    fn add_table(&mut self, name: &'static str, part: Part, query: Query) -> Result<()> {
        let text = Rows::parse(&self.ask(query)?).text(part, self.pseudonyms);
        self.snapshot.files.extend((!text.is_empty()).then_some((name, text)));
        Ok(())
    }

    fn add_gres_conf(&mut self, config: &str) {
        let path = Path::new(configured(config, "SLURM_CONF").unwrap_or_default()).with_file_name("gres.conf");
        // A site without GPUs has none. Nor need a login node, and nodes.txt has the count of each type anyway.
        match snapshot::gres_conf(&path, self.pseudonyms) {
            Ok(text) => self.add("gres.conf", text),
            Err(_) if configured(config, "GresTypes").is_none_or(|types| !types.contains("gpu")) => {}
            Err(problem) => {
                let cause = format!("{}; the snapshot does not say which cores are near each GPU", problem.fault.cause);
                self.snapshot
                    .warnings
                    .push(problem.origin.problem(cause, "if that matters, take it on a node that has this file"));
            }
        }
    }

    fn add_site_rules(&mut self, config: &str, partitions: &str) -> Result<()> {
        if configured(config, "TopologyPlugin")
            .is_some_and(|plugin| plugin.ends_with("tree") || plugin.ends_with("block"))
        {
            let output = self.ask(Export::topology())?;
            self.add("topology.conf", snapshot::topology(&output, self.pseudonyms));
        }
        // The history shows who used a partition whose group this machine does not know.
        let groups: String = snapshot::allowed_groups(partitions)
            .into_iter()
            .filter_map(|name| Export::group(name).run().ok())
            .collect();
        if !groups.is_empty() {
            self.add("groups.txt", snapshot::groups(&groups, self.pseudonyms));
        }
        // A script names people and partitions in ways that no pseudonym can follow.
        let has_script = configured(config, "JobSubmitPlugins").is_some_and(|plugins| plugins.contains("lua"));
        let path = Path::new(configured(config, "SLURM_CONF").unwrap_or_default()).with_file_name("job_submit.lua");
        if has_script
            && self.pseudonyms.is_none()
            && let Ok(script) = text::read(&path, &mut Vec::new())
        {
            self.add("job_submit.lua", script);
        }
        Ok(())
    }

    fn add_database(&mut self, viewer: &Viewer) -> Result<()> {
        let (export, cluster) = (self.export, &self.snapshot.cluster.clone());
        let config = self.ask(Export::database_config())?;
        self.note_gap(viewer.gap_in_database(&config))?;
        let associations = Rows::parse(&self.ask(Export::associations(cluster))?);
        let qos_in_effect = Rows::parse(&self.ask(Export::qos_in_effect(cluster))?);
        let users = Rows::parse(&self.ask(Export::users(cluster))?);
        match snapshot::dump(associations, &qos_in_effect, &users, self.pseudonyms) {
            dump if dump.starts_with("Cluster") => self.add("accounts.cfg", dump),
            _ => self.note_gap(Some(Origin::named("sacctmgr -P show associations").problem(
                "it does not list the cluster's root account",
                "check that the database knows this cluster, or take the snapshot as an operator",
            )))?,
        }
        self.add_table("qos.txt", Part::Qos, Export::qos())?;
        self.add_table("events.txt", Part::Events, export.events(cluster))?;
        self.add_table("past-reservations.txt", Part::Reservations, export.past_reservations(cluster))?;
        let mut history = History::default();
        self.note_gap(export.for_each_span(|output| history.add(output, self.pseudonyms)).err())?;
        (self.snapshot.jobs, self.snapshot.users) = (history.jobs, history.people.len() as u64);
        self.snapshot.files.extend(Some(("sacct.txt", history.into_text())).filter(|(_, text)| !text.is_empty()));
        Ok(())
    }

    /// Usage is worked out from the history. sshare only adds what no job explains, which a part of its table would skew.
    fn add_shares(&mut self, viewer: &Viewer) -> Result<()> {
        match viewer.gap_in_sshare().map_or_else(|| Export::shares().run(), Err) {
            Ok(output) => {
                let table = Rows::parse(&output).text(Part::Shares, self.pseudonyms);
                self.snapshot
                    .files
                    .extend((!table.is_empty()).then(|| ("sshare.txt", format!("# taken {}\n{table}", now()))));
            }
            Err(problem)
                if ["PrivateData", "supported priority plugin"]
                    .iter()
                    .any(|sign| problem.fault.cause.contains(sign)) =>
            {
                let cause = format!("{}, so past usage comes from the history alone", problem.fault.cause);
                self.snapshot
                    .warnings
                    .push(problem.origin.problem(cause, "give a longer --usage-days if that is too short"));
            }
            Err(problem) => self.note_gap(Some(problem))?,
        }
        Ok(())
    }

    /// Returns when it was read. It is read last, so that no row of the history is newer.
    fn add_queue(&mut self, viewer: &Viewer) -> Result<Option<String>> {
        let output = viewer.gap_in_queue().map_or_else(|| Export::records("jobs").run(), Err)?;
        let Some((table, rows)) = snapshot::queue(&output, self.pseudonyms) else { return Ok(None) };
        self.add("queue.txt", table);
        self.snapshot.in_queue = Some(rows);
        Ok(Some(now()))
    }
}

fn now() -> String {
    format!("{}Z", date(SimTime(chrono::Utc::now().timestamp())))
}

/// Slurm's settings and nodes, and a snapshot that has only their count and the cluster's name so far.
fn begin(pseudonyms: &mut Option<Pseudonyms>) -> Result<(String, String, Snapshot)> {
    let (config, nodes) = (Export::config().run()?, Export::records("nodes").run()?);
    let node_names = snapshot::node_names(&nodes);
    let cluster = configured(&config, "ClusterName").unwrap_or_default().into();
    let snapshot = Snapshot { cluster, nodes: node_names.len() as u64, ..Snapshot::default() };
    pseudonyms.iter_mut().zip([node_names]).for_each(|(pseudonyms, names)| pseudonyms.number_nodes(names));
    Ok((config, nodes, snapshot))
}

/// The snapshot in `folder` with the queue of this moment. All its other files stay as they are.
pub fn refresh_queue(folder: &Path, export: Export, mut pseudonyms: Option<Pseudonyms>) -> Result<Snapshot> {
    let (config, nodes, snapshot) = begin(&mut pseudonyms)?;
    let mut taking = Taking { export, pseudonyms: pseudonyms.as_ref(), allows_gaps: false, snapshot };
    let read = |name: &str| text::read(&folder.join(name), &mut Vec::new());
    let (config_now, nodes_now) = (
        snapshot::config(&config, taking.pseudonyms),
        snapshot::records(&nodes, Part::Nodes, "NodeName=", taking.pseudonyms),
    );
    if configured(&config_now, "ClusterName") != configured(&read("config.txt")?, "ClusterName")
        || snapshot::node_names(&nodes_now) != snapshot::node_names(&read("nodes.txt")?)
    {
        let cause = "this snapshot has other nodes, or is of another cluster, or was not taken with this --pseudonyms";
        return Err(
            Origin::file(folder).problem(cause, "give --pseudonyms as before, or leave out --days 0 to take a new one")
        );
    }
    let no_answer = || Origin::named("scontrol show jobs").problem("it printed no jobs", "check that Slurm answers");
    let taken = taking.add_queue(&Viewer::new(&config))?.ok_or_else(no_answer)?;
    let mut about: serde_json::Map<_, _> = serde_json::from_str(&read("snapshot.json")?).map_err(|error| {
        Origin::file(&folder.join("snapshot.json"))
            .problem(format!("this is not valid JSON: {error}"), "take the snapshot again")
    })?;
    about.insert("queue_taken".into(), taken.into());
    taking.add("snapshot.json", format!("{:#}\n", serde_json::Value::from(about)));
    Ok(taking.snapshot)
}

/// It stops at the first thing that cannot be had, unless it `allows_gaps`. It always needs the settings, nodes and partitions.
pub fn take(export: Export, mut pseudonyms: Option<Pseudonyms>, allows_gaps: bool) -> Result<Snapshot> {
    let (config, nodes, snapshot) = begin(&mut pseudonyms)?;
    let (pseudonyms, viewer) = (pseudonyms.as_ref(), Viewer::new(&config));
    let mut taking = Taking { export, pseudonyms, allows_gaps, snapshot };

    taking.note_gap(viewer.gap_in_controller())?;
    taking.add("config.txt", snapshot::config(&config, pseudonyms));
    taking.add("nodes.txt", snapshot::records(&nodes, Part::Nodes, "NodeName=", pseudonyms));
    let partitions = Export::records("partitions").run()?;
    taking.add("partitions.txt", snapshot::records(&partitions, Part::Partitions, "PartitionName=", pseudonyms));
    let reservations = taking.ask(Export::records("reservations"))?;
    taking
        .add("reservations.txt", snapshot::records(&reservations, Part::Reservations, "ReservationName=", pseudonyms));
    taking.add_gres_conf(&config);
    taking.add_site_rules(&config, &partitions)?;
    if configured(&config, "AccountingStorageType").is_none_or(|plugin| plugin.contains("slurmdbd")) {
        taking.add_database(&viewer)?;
        if configured(&config, "PriorityType") != Some("priority/basic") {
            taking.add_shares(&viewer)?;
        }
    } else {
        let cause = "this cluster keeps no accounting, so it has no accounts and no history to export";
        taking
            .snapshot
            .warnings
            .push(Origin::named("slurm.conf").problem(cause, "give run a trace or a scenario of your own"));
    }
    let queue_taken = taking.add_queue(&viewer).unwrap_or_else(|problem| {
        let cause = format!("{}, so a forecast will know the queue only as far as sacct shows it", problem.fault.cause);
        taking.snapshot.warnings.push(problem.origin.problem(cause, problem.fault.fix));
        None
    });
    let about = serde_json::json!({
        "format": 1,
        "queue_taken": queue_taken,
        "taken": now(),
        "from": format!("{}Z", date(export.from)),
        "pseudonyms": pseudonyms.is_some(),
        "complete": taking.snapshot.gaps.is_empty(),
    });
    taking.add("snapshot.json", format!("{about:#}\n"));
    Ok(taking.snapshot)
}
