//! Cards, nodes and what they cost.

pub mod calibration;
pub mod card;
pub mod class;
pub mod cluster;
pub mod costs;
pub mod holding;
pub mod topology;
pub mod units;
