//! One node or partition, as `scontrol show` prints it.

use crate::base::Origin;
use crate::settings::tree::Setting;

pub struct Record {
    pub pairs: Vec<(String, String)>,
    pub origin: Origin,
}

pub fn is_unset(value: &str) -> bool {
    ["", "(null)", "(null type)", "N/A"].iter().any(|word| word.eq_ignore_ascii_case(value))
}

impl Record {
    /// Free text comes late in a record and may look like a pair, so the first wins.
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.pairs.iter().find(|(known, _)| known.eq_ignore_ascii_case(key));
        found.map(|(_, value)| value.as_str()).filter(|value| !is_unset(value))
    }

    pub fn settings(&self, keys: &str) -> Vec<Setting> {
        let setting = |key| Some(Setting::text(key, self.get(key)?, &self.origin));
        keys.split_whitespace().filter_map(setting).collect()
    }
}
