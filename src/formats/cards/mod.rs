//! The catalogue of GPU cards, and the names that sites give them.

pub mod catalogue;
pub mod names;
