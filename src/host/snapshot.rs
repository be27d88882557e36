//! A Slurm folder with its history, from a running Slurm.

use std::path::Path;

use super::commands::{Export, Query, date};
use crate::formats::snapshot::{self, History, Pseudonyms, Rows};
use crate::formats::{Loaded, Origin, Problem, RunFolder};
use crate::model::SimTime;

pub const FILES: [&str; 12] = [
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

pub struct Taken {
    pub nodes: u64,
    pub jobs: u64,
    pub users: u64,
    pub warnings: Vec<Problem>,
}

/// The configuration, nodes and partitions are needed. Whatever else fails is left out, with a warning.
pub fn take(export: Export, mut pseudonyms: Option<Pseudonyms>, folder: &mut RunFolder) -> Loaded<Taken> {
    let config = Export::config().run()?;
    let cluster = snapshot::configured(&config, "ClusterName").unwrap_or_default();
    let mut warnings = Vec::new();
    let mut optional = |query: Query| query.run().map_err(|problem| warnings.push(problem)).ok();
    let [associations, users, qos] = [Export::associations(cluster), Export::users(cluster), Export::qos()]
        .map(|query| optional(query).map(|text| Rows::parse(&text)));
    let jobs: Option<Vec<_>> = export.jobs().into_iter().map(&mut optional).collect();
    if let Some(pseudonyms) = &mut pseudonyms {
        let mut note = |table: &Rows| pseudonyms.note_people(table.values("user").chain(table.values("account")));
        associations.iter().for_each(&mut note);
        jobs.iter().flatten().for_each(|text| note(&Rows::parse(text)));
    }
    let pseudonyms = pseudonyms.as_ref();
    let nodes = snapshot::records(&Export::records("nodes").run()?, pseudonyms);
    let gres_conf = snapshot::configured(&config, "SLURM_CONF")
        .and_then(|path| std::fs::read_to_string(Path::new(path).with_file_name("gres.conf")).ok());
    let table = |text: String| Some(Rows::parse(&text).text(pseudonyms)).filter(|_| !text.trim().is_empty());
    let mut files = vec![
        ("config.txt", Some(snapshot::config(&config, pseudonyms.is_some()))),
        ("nodes.txt", Some(nodes.clone())),
        ("partitions.txt", Some(snapshot::records(&Export::records("partitions").run()?, pseudonyms))),
        ("gres.conf", gres_conf.and_then(|text| snapshot::gres_conf(&text))),
        (
            "accounts.cfg",
            associations
                .map(|all| snapshot::dump(all, users.unwrap_or_default(), pseudonyms))
                .filter(|text| text.starts_with("Cluster")),
        ),
        ("qos.txt", qos.map(|all| all.text(pseudonyms))),
        (
            "reservations.txt",
            optional(Export::records("reservations")).map(|text| snapshot::records(&text, pseudonyms)),
        ),
        ("events.txt", optional(export.events(cluster)).and_then(table)),
        ("past-reservations.txt", optional(export.past_reservations(cluster)).and_then(table)),
    ];
    let mut history = History::default();
    if let Some(outputs) = jobs {
        outputs.into_iter().for_each(|text| history.add(&text, pseudonyms));
        folder.add_text("sacct.txt", history.text())?;
    }
    let shares = optional(Export::shares()).and_then(table);
    let taken = format!("{}Z", date(SimTime(chrono::Utc::now().timestamp())));
    files.push(("sshare.txt", shares.map(|text| format!("# taken {taken}\n{text}"))));
    let about = serde_json::json!({ "format": 1, "taken": taken, "from": format!("{}Z", date(export.from)), "pseudonyms": pseudonyms.is_some() });
    files.push(("snapshot.json", Some(format!("{about:#}\n"))));
    files.into_iter().try_for_each(|(name, text)| text.map_or(Ok(()), |text| folder.add_text(name, &text)))?;

    let hidden = snapshot::configured(&config, "PrivateData").filter(|list| {
        ["accounts", "events", "jobs", "reservations", "usage", "users"].iter().any(|what| list.contains(what))
    });
    warnings.extend(hidden.map(|list| {
        Origin::named("scontrol show config").problem(
            format!("PrivateData={list} hides others' records from an ordinary user"),
            "take the snapshot as an operator",
        )
    }));
    Ok(Taken { nodes: nodes.lines().count() as u64, jobs: history.jobs, users: history.people.len() as u64, warnings })
}
