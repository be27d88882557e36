//! Sorts the lines of slurm.conf into cluster settings and records.

use super::lexer::Line;
use crate::base::{Origin, Result};
use crate::settings::tree::Setting;

/// A key that opens a record, which owns the rest of its line, and the section that holds such records.
const RECORDS: [(&str, &str); 4] =
    [("NodeName", "NodeName"), ("PartitionName", "partition"), ("NodeSet", "NodeSet"), ("DownNodes", "DownNodes")];

pub fn slurm_conf(lines: &[Line]) -> Result<Setting> {
    let file = lines.first().map_or(Origin::named("slurm.conf"), |line| line.origin.line(0));
    let mut site = Setting::table("", Vec::new(), &file);
    let mut defaults = RECORDS.map(|_| Setting::table("", Vec::new(), &file));
    let mut sections = RECORDS.map(|(_, section)| Setting::table(section, Vec::new(), &file));
    let mut names = rustc_hash::FxHashSet::default();
    for line in lines {
        let kind_of = |pair: &Setting| RECORDS.iter().position(|(opener, _)| pair.is(opener));
        let opening = line.pairs.iter().enumerate().find_map(|(place, pair)| Some((place, kind_of(pair)?)));
        let cluster_pairs = &line.pairs[..opening.map_or(line.pairs.len(), |(place, _)| place)];
        if !cluster_pairs.iter().any(|pair| pair.is("FrontendName")) {
            cluster_pairs.iter().for_each(|pair| site.put(pair.clone()));
        }
        let Some((place, kind)) = opening else { continue };
        let (name, of_record) = (line.pairs[place].as_text()?, line.pairs[place + 1..].iter().cloned());
        if name.eq_ignore_ascii_case("DEFAULT") {
            of_record.for_each(|pair| defaults[kind].put(Setting { inherited: true, ..pair }));
        } else if names.insert((kind, name.clone())) {
            let mut record = Setting::table("", defaults[kind].entries().to_vec(), &line.origin);
            of_record.for_each(|pair| record.put(pair));
            sections[kind].entries_mut().push(Setting { key: name, ..record });
        } else {
            return Err(line.pairs[place].problem(format!("{name} is defined twice"), "keep one of the two lines"));
        }
    }
    sections.into_iter().filter(|section| !section.entries().is_empty()).for_each(|section| site.put(section));
    Ok(site)
}
