//! The signals that ask a live command to stop.

use std::io;

/// Calls `stop` at each Ctrl-C, SIGTERM or hang-up. A hang-up stays ignored if `nohup` has seen to that.
#[cfg(unix)]
pub fn on_stop(stop: impl Fn() + Send + 'static) -> io::Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let hang_up = Some(SIGHUP).filter(|_| ignored.unwrap_or(0) & 1 << (SIGHUP - 1) == 0);
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
    std::thread::Builder::new().spawn(move || signals.forever().for_each(|_| stop())).map(drop)
}

#[cfg(not(unix))]
pub fn on_stop(_: impl Fn() + Send + 'static) -> io::Result<()> {
    Err(io::Error::other("live runs need Linux"))
}
