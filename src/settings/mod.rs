//! Settings as written, before any default is resolved: the tree, its values, and its TOML and YAML spellings.

pub mod spellings;
pub mod toml_settings;
pub mod tree;
pub mod values;
pub mod yaml;
