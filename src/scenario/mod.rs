//! Turns the tree of settings, and any trace, into a Scenario.

mod additions;
pub mod calibration;
mod card_layouts;
mod classes;
mod dividing;
mod gpu_targets;
mod implied;
mod input;
mod moving;
mod needs;
pub mod new_job;
mod published;
mod purchase;
mod questions;
pub mod replay;
mod resolve;
pub mod schema;
pub mod site;
mod sources;
mod submissions;
pub mod time_zone;
mod twin;
mod unstated;
pub mod users;
mod variants;

pub use self::additions::Additions;
pub use self::input::Input;
pub use self::replay::ForecastFrom;
pub use self::site::slurm_version;
pub use self::sources::{Sources, load, load_site, load_trace};
pub use self::variants::Base;
