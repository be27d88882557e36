//! Settings as written, before any default is resolved: the tree, its values, and its TOML and YAML spellings.

mod notes;
pub mod spellings;
pub mod toml_settings;
pub mod tree;
pub mod values;
pub mod yaml;

pub use self::notes::{Notes, SupportLevel};
