//! What each job waits on, and for how long. The observer reads the controller and changes no start.

mod causes;
mod claims;
mod groups;
mod log;
mod logs;
pub mod reasons;
pub mod view;
pub mod watch;
