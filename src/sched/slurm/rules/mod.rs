//! Slurm's rules, each written once. No file here has a shortcut or knows which scheduler calls it.

pub mod admit;
pub mod backfill;
pub mod commands;
pub mod completion;
pub mod controller;
pub mod fair_share;
pub mod gang;
pub mod heterogeneous;
pub mod job_submit;
pub mod licenses;
pub mod lifecycle;
pub mod limits;
pub mod main_pass;
pub mod node_space;
pub mod order;
pub mod pending_reason;
pub mod periodic;
pub mod power;
pub mod preempt;
pub mod priority;
pub mod reservations;
pub mod start;
pub mod will_run;

pub use self::backfill::{BackfillPass, Planner, Test, TestResult};
pub use self::controller::Controller;
pub use self::main_pass::{MainPass, Select, Unaided};
pub use self::node_space::{NodeSpace, Steps, Unplanned};
pub use self::start::Attempt;
pub use self::will_run::{FIRST_WINDOW, WillRun};
