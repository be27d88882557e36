//! The scheduler that runs by default. It calls the same rules as `plain.rs`, and skips work that cannot change a result.

mod backfill;
mod candidates;
mod depth_bound;
mod earliest_fit;
mod failed_slots;
mod fit_cache;
pub mod gates;
mod lanes;
mod main_pass;
mod queue;
mod reserved_slots;
pub mod scheduler;
mod search;
mod timeline;
mod will_run;
