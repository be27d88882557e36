//! A scenario's groups of users.

pub mod fitted;
mod group_requests;
pub mod people;
pub mod rhythm;
