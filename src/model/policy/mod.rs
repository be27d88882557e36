//! Slurm's settings: partitions, accounts, limits and reservations.

pub mod access;
pub mod accounts;
pub mod calendar;
pub mod directory;
pub mod limits;
pub mod operations;
pub mod partition;
pub mod settings;
pub mod submit_rule;
pub mod tres;
pub mod version;
