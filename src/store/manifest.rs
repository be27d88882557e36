//! Which files of a folder gresim wrote, and from what. In a folder of results this is `run.json`.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::base::{Origin, Result};
use crate::io::InputFile;
use crate::io::hash::sha256;
use crate::settings::values::check_format;

const FORMAT: i64 = 1;

#[derive(Serialize, Deserialize, Default)]
#[serde(default)]
pub struct Manifest {
    format: i64,
    gresim: String,
    pub(super) seed: u64,
    /// The last command that wrote here. `inputs` are the files that it opened.
    #[serde(skip_serializing_if = "String::is_empty")]
    command: String,
    inputs: Vec<ListedInput>,
    /// Those of other commands that wrote here before.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    inputs_by_command: BTreeMap<String, Vec<ListedInput>>,
    pub(super) files: Vec<String>,
    /// For each file, what gresim left there. Release d45bc2d left two marks if it was killed while it replaced the file.
    pub(super) marks: BTreeMap<String, Vec<Mark>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct ListedInput {
    path: String,
    /// Unknown for a pipe.
    sha256: Option<String>,
}

/// Tells whether a file has been changed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The command that wrote it.
    pub by: String,
    pub bytes: u64,
    /// Release d45bc2d did not hash files over 1 MiB.
    pub sha256: Option<String>,
}

impl Mark {
    pub fn of(path: &Path, by: &str) -> io::Result<Self> {
        Ok(Self { by: by.into(), bytes: path.metadata()?.len(), sha256: Some(sha256(path)?) })
    }
}

impl Manifest {
    pub const OF_RESULTS: &str = "run.json";

    /// The one that follows this one when `command` writes to the folder. It lists no file yet.
    pub(super) fn next(&self, command: &str, inputs: &[InputFile]) -> Self {
        let listed = |input: &InputFile| ListedInput {
            path: input.absolute_path().display().to_string(),
            sha256: input.sha256().map(String::from),
        };
        let mut inputs_by_command = self.inputs_by_command.clone();
        inputs_by_command.insert(self.command.clone(), self.inputs.clone());
        inputs_by_command.retain(|other, inputs| ![command, ""].contains(&other.as_str()) && !inputs.is_empty());
        Self {
            format: FORMAT,
            gresim: env!("CARGO_PKG_VERSION").into(),
            command: command.into(),
            inputs: inputs.iter().map(listed).collect(),
            inputs_by_command,
            ..Self::default()
        }
    }

    /// `None` if there is no such file, or if it is not gresim's.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let bytes = path.is_file().then(|| fs::read(path).ok()).flatten();
        let json = bytes.and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
        let Some(json) = json.filter(|json| json["gresim"].as_str().is_some_and(|version| !version.is_empty())) else {
            return Ok(None);
        };
        // A newer one may differ in every other key.
        let format = json["format"].as_i64().unwrap_or(1).max(1);
        check_format(&format.to_string(), FORMAT).map_err(|fault| fault.at(&Origin::file(path)))?;
        Ok(serde_json::from_value(json).ok())
    }

    pub fn lists(&self, name: &str) -> bool {
        self.files.iter().any(|listed| listed == name)
    }

    pub fn may_mix_two_runs(&self) -> bool {
        self.marks.values().any(|marks| marks.len() > 1)
    }

    /// The first input of `command` that is still there and holds something else now.
    pub fn changed_input(&self, command: &str) -> Option<&Path> {
        let has_changed = |input: &&ListedInput| {
            let path = Path::new(&input.path);
            path.is_file() && input.sha256.as_ref().is_some_and(|then| sha256(path).is_ok_and(|now| now != *then))
        };
        let inputs = self.inputs_by_command.get(command).unwrap_or(&self.inputs);
        inputs.iter().find(has_changed).map(|input| Path::new(&input.path))
    }
}
