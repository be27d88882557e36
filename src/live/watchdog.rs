//! Kills what is left of a job whose supervisor was itself killed.
//!
//! Every process of a job inherits a mark in its environment, even a daemon that has left the job's process group. The
//! watchdog is a shell and not gresim, so `killall -9 gresim` spares it.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

pub const MARK: &str = "GRESIM_JOB_MARK";

/// Waits until its input closes, and then kills every process whose mark begins with `$1`.
const SCRIPT: &str = r#"read -r nothing
for attempt in 1 2 3 4 5; do
    marked=$(grep -lsz "^GRESIM_JOB_MARK=$1" /proc/[0-9]*/environ | cut -d / -f 3)
    [ -n "$marked" ] || break
    kill -9 $marked
done"#;

/// It acts when it is waited for or dropped, and when this process dies.
pub fn start(mark_prefix: &str) -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", SCRIPT, "watchdog", mark_prefix]).env("PATH", "/usr/bin:/bin").process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

pub fn kill_marked(mark_prefix: &str) {
    // There is nothing more to try if it fails.
    start(mark_prefix).and_then(|mut watchdog| watchdog.wait()).ok();
}
