//! A scenario's groups of users.

mod balance;
pub mod fitted;
mod group_requests;
pub mod people;
pub mod rhythm;
