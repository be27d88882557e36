//! Stand-ins for Slurm's commands, which print the files in the desk's folder `answers`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::Desk;

/// One script under several names. It notes how it was called, and fails if its answer has a file `NAME.fails`.
const SLURM: &str = r#"#!/bin/sh
echo "${0##*/} $*" >> calls
case "${0##*/} $*" in
"id -un") echo zorro; exit ;;
"scontrol show config") answer=config${SLURM_CLUSTERS:+-of-another-cluster} ;;
"sacctmgr -P show config") answer=database-config ;;
scontrol*"show jobs") answer=queue ;;
scontrol*) answer=$4 ;;
*AdminLevel) answer=admin-level ;;
*WOPLimits*) answer=associations ;;
*"show associations"*) answer=qos-in-effect ;;
*"show reservations"*) answer=past-reservations ;;
sacctmgr*) answer=$3 ;;
sshare*) answer=shares ;;
sacct*) answer=jobs
    while [ "$1" != -S ]; do shift; done
    if [ $(($(date -d "$4" +%s) - $(date -d "$2" +%s))) -gt "${LONGEST_QUERY:-9999999}" ]; then
        echo "sacct: error: slurmdbd: Too wide of a date range in query" >&2; exit 1
    fi
    echo "$2 $4" >> spans ;;
esac
[ -f "answers/$answer.fails" ] && { cat "answers/$answer.fails" >&2; exit 1; }
[ ! -f "answers/$answer" ] || cat "answers/$answer"
"#;

impl Desk {
    pub fn login_node() -> Self {
        let mut desk = Self::new();
        desk.write("bin/slurm", SLURM);
        fs::set_permissions(desk.path("bin/slurm"), fs::Permissions::from_mode(0o755)).unwrap();
        for name in ["scontrol", "sacctmgr", "sacct", "sshare", "id"] {
            std::os::unix::fs::symlink("slurm", desk.path("bin").join(name)).unwrap();
        }
        let (path, home) = (format!("{}:/usr/bin:/bin", desk.path("bin").display()), desk.path("home"));
        desk.set("PATH", path).set("HOME", home);
        desk
    }

    /// In sacct's answer, `;` stands for the separator that a snapshot asks for.
    pub fn answer(&self, name: &str, text: &str) -> &Self {
        self.write(&format!("answers/{name}"), if name == "jobs" { text.replace(';', "\u{1f}") } else { text.into() })
    }

    /// Every file of a folder by its name, with hidden ones.
    pub fn files_in(&self, folder: &str) -> std::collections::BTreeMap<String, String> {
        let paths =
            fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
        let text = |path: &std::path::Path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
        paths.map(|path| (path.file_name().unwrap().display().to_string(), text(&path))).collect()
    }

    pub fn mode_of(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().permissions().mode() & 0o777
    }
}
