//! How many jobs a trace may have.

use std::sync::LazyLock;

use super::error::ParseError;

const MOST_JOBS: u64 = 20_000_000;
/// Address space, estimated generously: of the program with its threads, and for each job of a run with its report.
const BYTES_AT_REST: u64 = 384 << 20;
const BYTES_PER_JOB: u64 = 640;

/// Login nodes often set `ulimit -v`. The limit is then lower, so that a trace is refused before memory runs out.
pub fn most_jobs() -> usize {
    static MOST: LazyLock<u64> = LazyLock::new(|| {
        let bytes = rustix::process::getrlimit(rustix::process::Resource::As).current.unwrap_or(u64::MAX);
        (bytes.saturating_sub(BYTES_AT_REST) / BYTES_PER_JOB).clamp(100_000, MOST_JOBS)
    });
    *MOST as usize
}

pub fn trace_is_full() -> ParseError {
    ParseError::new(
        format!("the trace has more than {} jobs, or a name of over 65,535 bytes", most_jobs()),
        "replay a shorter period. Under `ulimit -v`, more memory allows up to 20 million",
    )
}
