//! The small process between gresim and each command, which sees to it that nothing outlives the job.
//!
//! It adopts the command's orphans, daemons included. It ends them all when the command exits, or when its standard
//! input closes, which also happens if gresim itself is killed. If this process is killed, the kernel kills the command,
//! and the watchdog kills whatever that started.

use std::ffi::OsString;
use std::io;

use super::{signals, watchdog};

#[cfg(not(target_os = "linux"))]
pub fn watch(_: &str, _: &[OsString]) -> io::Result<bool> {
    Err(io::Error::other("live runs need Linux"))
}

/// Tells whether the command succeeded.
#[cfg(target_os = "linux")]
pub fn watch(mark: &str, command: &[OsString]) -> io::Result<bool> {
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};
    use std::sync::mpsc::{self, RecvTimeoutError};
    use std::time::Duration;

    use rustix::process::{self, Signal, WaitOptions};

    /// Between asking processes to end and killing them.
    const GRACE: Duration = Duration::from_millis(500);
    /// A command that leaves nothing behind is known to have done so within this.
    const MOMENT: Duration = Duration::from_millis(20);

    enum News {
        Exited(bool),
        Stop,
        AllGone,
    }

    // A session of its own keeps the terminal's Ctrl-C for gresim, which then stops each job in order.
    process::setsid().ok();
    process::set_child_subreaper(Some(process::getpid()))?;
    let (sender, news) = mpsc::channel();
    let (on_signal, on_close) = (sender.clone(), sender.clone());
    signals::on_stop(move || drop(on_signal.send(News::Stop)))?;
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let (mut job, supervisor) = (Command::new(program), process::getpid());
    let die_with_supervisor = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // It may have died before that took effect.
        if process::getppid() == Some(supervisor) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { job.pre_exec(die_with_supervisor) };
    let child = job.args(arguments).env(watchdog::MARK, mark).stdin(Stdio::null()).spawn()?;
    let child = process::Pid::from_child(&child);
    std::thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        on_close.send(News::Stop)
    });
    std::thread::spawn(move || {
        while let Ok(Some((pid, status))) = rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty())) {
            if pid == child {
                sender.send(News::Exited(status.exit_status() == Some(0)))?;
            }
        }
        sender.send(News::AllGone)
    });

    let first = news.recv();
    let succeeded = matches!(first, Ok(News::Exited(true)));
    let mut wait = if matches!(first, Ok(News::Exited(_))) { MOMENT } else { Duration::ZERO };
    let mut signal = Signal::TERM;
    loop {
        match news.recv_timeout(wait) {
            Ok(News::AllGone) | Err(RecvTimeoutError::Disconnected) => return Ok(succeeded),
            Ok(_) => {}
            Err(RecvTimeoutError::Timeout) => {
                for pid in descendants().into_iter().filter_map(|pid| process::Pid::from_raw(pid.as_u32() as i32)) {
                    // It may have ended since it was listed.
                    process::kill_process(pid, signal).ok();
                }
                wait = if signal == Signal::TERM { GRACE } else { MOMENT };
                signal = Signal::KILL;
            }
        }
    }
}

#[cfg(target_os = "linux")]
fn descendants() -> Vec<sysinfo::Pid> {
    use sysinfo::{Pid, ProcessRefreshKind, RefreshKind, System};

    let system = System::new_with_specifics(
        RefreshKind::nothing().with_processes(ProcessRefreshKind::nothing().without_tasks()),
    );
    let (all, this_process) = (system.processes(), Pid::from_u32(std::process::id()));
    let parent = |pid: &Pid| all.get(pid)?.parent();
    let is_ours =
        |pid: &Pid| std::iter::successors(parent(pid), parent).take(all.len()).any(|elder| elder == this_process);
    all.keys().copied().filter(is_ours).collect()
}

/// For a shepherd that was itself killed. Its process group holds all of the job that did not leave it on purpose.
pub(super) fn kill_flock(_shepherd: &std::process::Child) {
    #[cfg(target_os = "linux")]
    rustix::process::kill_process_group(rustix::process::Pid::from_child(_shepherd), rustix::process::Signal::KILL)
        .ok();
}
