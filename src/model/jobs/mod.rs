//! Jobs, as they are recorded or described.

pub mod ask;
pub mod fitted;
pub mod inheritance;
pub mod people;
pub mod recording;
pub mod request;
pub mod trace;
