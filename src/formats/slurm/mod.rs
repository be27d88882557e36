//! Reads a Slurm folder into settings, keeping Slurm's own keys and each line's origin.

mod conf;
mod lexer;
mod sacctmgr;

use std::path::Path;

pub use self::lexer::pairs;
use super::settings::{Setting, Value};
use super::{Loaded, Notes, Origin, text};

pub fn read_folder(folder: &Path, notes: &mut Notes) -> Loaded<Setting> {
    let folder = if folder.is_file() { folder.parent().unwrap_or(folder) } else { folder };
    let main = folder.join("slurm.conf");
    if !main.is_file() {
        return Err(
            Origin::file(&main).problem("there is no such file", "give --slurm the folder that holds slurm.conf")
        );
    }
    let mut site = conf::slurm_conf(&lexer::read(&main, notes)?)?;
    let present = |name: &str| Some(folder.join(name)).filter(|path| path.is_file());
    if let Some(path) = present("gres.conf") {
        let lines = lexer::read(&path, notes)?.into_iter().map(|line| Setting::table("gres", line.pairs, &line.origin));
        site.put(Setting::new("gres", Value::List(lines.collect()), &Origin::file(&path)));
    }
    if let Some(path) = present("cgroup.conf") {
        let pairs = lexer::read(&path, notes)?.into_iter().flat_map(|line| line.pairs);
        pairs.filter(|pair| pair.is("ConstrainDevices")).for_each(|pair| site.put(pair));
    }
    match present("accounts.cfg") {
        Some(path) => {
            site.merge(sacctmgr::read_dump(&path, notes)?);
            site.put(Setting::text("AccountingStorageType", "accounting_storage/slurmdbd", &Origin::file(&path)));
        }
        None => notes.warn(Origin::file(folder).problem(
            "there is no accounts.cfg, so accounts are inferred from the trace, with equal shares and no limits",
            "export them with: sacctmgr dump CLUSTER file=accounts.cfg",
        )),
    }
    if let Some(path) = present("qos.txt") {
        site.put(sacctmgr::read_qos(&path, notes)?);
    }
    if let Some(path) = present("config.txt") {
        notes.used(&path);
        for (line, text) in (1..).zip(text::read(&path)?.lines()) {
            if let Some((_, version)) =
                text.split_once('=').filter(|(key, _)| key.trim().eq_ignore_ascii_case("SLURM_VERSION"))
            {
                site.put(Setting::text("slurm_version", version.trim(), &Origin::file(&path).line(line)));
            }
        }
    }
    Ok(site)
}
