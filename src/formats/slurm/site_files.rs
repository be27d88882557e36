//! The small files of a Slurm folder that say what slurm.conf cannot: how long programs take, and who is in each group.

use crate::base::Result;
use std::path::Path;

use crate::base::Origin;
use crate::io::text;
use crate::settings::Notes;
use crate::settings::tree::{Setting, Value};
use crate::settings::values::seconds;

/// `delays.txt` has lines of `PROGRAM SECONDS [NODES]`. Each becomes a `[[delay]]`.
pub fn delays(path: &Path, notes: &mut Notes) -> Result<Setting> {
    let (file, mut delays) = (Origin::file(path), Vec::new());
    for (number, line) in (1..).zip(text::read(path, &mut notes.files)?.lines()) {
        let (origin, words) =
            (file.line(number), line.split('#').next().unwrap_or(line).split_whitespace().collect::<Vec<_>>());
        let (program, time, nodes) = match words[..] {
            [] => continue,
            [program, time] => (program, time, "ALL"),
            [program, time, nodes] => (program, time, nodes),
            _ => return Err(origin.problem("this line is not PROGRAM SECONDS [NODES]", "write, say: epilog 20 n[1-4]")),
        };
        let time = format!("{}s", seconds(time).map_err(|fault| fault.at(&origin))?.0);
        delays.push(Setting::table(
            "delay",
            vec![Setting::text(program, &time, &origin), Setting::text("nodes", nodes, &origin)],
            &origin,
        ));
    }
    Ok(Setting::new("delay", Value::List(delays), &file))
}

/// `groups.txt` is what `getent group` prints.
pub fn groups(path: &Path, notes: &mut Notes) -> Result<Setting> {
    let (file, mut groups) = (Origin::file(path), Vec::new());
    for (number, line) in (1..).zip(text::read(path, &mut notes.files)?.lines().map(str::trim)) {
        match line.split(':').collect::<Vec<_>>()[..] {
            _ if line.is_empty() || line.starts_with('#') => {}
            [name, _, _, members] => groups.push(Setting::text(name, members, &file.line(number))),
            _ => {
                return Err(file
                    .line(number)
                    .problem("this line is not NAME:x:GID:MEMBERS", "export it with: getent group"));
            }
        }
    }
    Ok(Setting::table("unix_groups", groups, &file))
}
