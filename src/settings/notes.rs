//! What reading leaves behind besides the model.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::tree::Setting;
use crate::base::{CardId, InputError, Origin, Result};
use crate::io::InputFile;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SupportLevel {
    Irrelevant,
    Modelled,
    Unsupported,
}

#[derive(Debug)]
pub struct Listed {
    pub key: String,
    pub standing: SupportLevel,
    pub origin: Origin,
    /// How the result may differ, if it is unsupported.
    pub effect: Option<String>,
}

#[derive(Debug, Default)]
pub struct Notes {
    pub warnings: Vec<InputError>,
    /// Every file that was opened.
    pub files: Vec<InputFile>,
    /// The accounts and QOS of the Slurm folder, before a scenario or a flag changed any.
    pub database: Option<Arc<Setting>>,
    /// Each key that the files set, by its lower case.
    pub keys: BTreeMap<String, Listed>,
    /// Those of `check`'s findings that show only in the text, each with its code.
    pub mistakes: Vec<(&'static str, InputError)>,
    /// GPU types with the card that each was taken for, and one of another size that fits the files as well.
    pub doubtful_cards: BTreeMap<(String, CardId), CardId>,
    /// Whether to read on past what no run could start from, as `check` does.
    pub is_lenient: bool,
}

impl Notes {
    /// A setting that many nodes or partitions repeat is warned of once.
    pub fn warn(&mut self, warning: InputError) {
        if self.warnings.iter().all(|earlier| earlier.fault != warning.fault) {
            self.warnings.push(warning);
        }
    }

    /// The nodes of one line share their mistakes.
    pub fn mistake(&mut self, code: &'static str, problem: InputError) {
        if self
            .mistakes
            .iter()
            .rev()
            .take(8)
            .all(|(known, earlier)| (*known, &earlier.origin) != (code, &problem.origin) || code == "L3")
        {
            self.mistakes.push((code, problem));
        }
    }

    /// A mistake that makes the model differ from Slurm, and that every run therefore warns of.
    pub fn warn_of_mistake(&mut self, code: &'static str, problem: InputError) {
        self.warn(problem.clone());
        self.mistake(code, problem);
    }

    /// A mistake that stops a run.
    pub fn refuse(&mut self, code: &'static str, problem: InputError) -> Result<()> {
        self.mistake(code, problem.clone());
        if self.is_lenient { Ok(()) } else { Err(problem) }
    }

    pub fn list(&mut self, setting: &Setting, standing: SupportLevel, effect: Option<String>) {
        let folded = setting.key.to_lowercase();
        if self.keys.get(&folded).is_none_or(|known| known.standing < standing) {
            self.keys
                .insert(folded, Listed { key: setting.key.clone(), standing, origin: setting.origin.clone(), effect });
        }
    }
}
