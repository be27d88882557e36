//! A change to a scenario, as a list of settings.

use serde::{Deserialize, Serialize};

use crate::model::Lever;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Variant {
    pub base: usize,
    /// Each `KEY=VALUE`.
    pub settings: Vec<String>,
    /// The settings of an earlier period, whose usage it starts with.
    pub after: Option<Vec<String>>,
}

impl Variant {
    pub fn of(settings: impl IntoIterator<Item = String>) -> Self {
        Self { settings: settings.into_iter().collect(), ..Self::default() }
    }

    pub fn with_levers(&self, levers: &[Lever]) -> Self {
        self.with(levers.iter().flat_map(|lever| lever.settings.clone()))
    }

    pub fn with(&self, settings: impl IntoIterator<Item = String>) -> Self {
        Self { settings: self.settings.iter().cloned().chain(settings).collect(), ..self.clone() }
    }
}
