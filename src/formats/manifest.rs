//! `run.json`: what it takes to repeat a run, beside its `scenario.toml`, and which files in the folder are gresim's.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use super::{Loaded, Origin, check_format};

pub(super) const MANIFEST: &str = "run.json";
const FORMAT: i64 = 1;
/// A larger file is known by its size alone, since reading it again would slow every run.
const LARGEST_HASHED: u64 = 1 << 20;

#[derive(Serialize, Deserialize, Default)]
#[serde(default)]
pub struct Manifest {
    format: i64,
    gresim: String,
    seed: u64,
    inputs: Vec<InputFile>,
    pub(super) files: Vec<String>,
    /// For each file, what gresim left there. There are two while one replaces the other.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) marks: BTreeMap<String, Vec<Mark>>,
}

#[derive(Serialize, Deserialize)]
struct InputFile {
    path: String,
    /// Unknown for a pipe.
    sha256: Option<String>,
}

/// Tells whether a file has been changed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The command that wrote it.
    pub by: String,
    bytes: u64,
    sha256: Option<String>,
}

impl Mark {
    pub fn of(path: &Path, by: &str) -> io::Result<Self> {
        let bytes = path.metadata()?.len();
        Ok(Self { by: by.into(), bytes, sha256: (bytes <= LARGEST_HASHED).then(|| sha256(path)).transpose()? })
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        (self.bytes, &self.sha256) == (other.bytes, &other.sha256)
    }
}

impl Manifest {
    pub fn new(seed: u64, inputs: &[PathBuf]) -> Self {
        let input = |path: &PathBuf| InputFile {
            path: std::path::absolute(path).unwrap_or(path.clone()).display().to_string(),
            sha256: path.is_file().then(|| sha256(path).ok()).flatten(),
        };
        let (gresim, inputs) = (env!("CARGO_PKG_VERSION").into(), inputs.iter().map(input).collect());
        Self { format: FORMAT, gresim, seed, inputs, ..Self::default() }
    }

    /// `None` if the folder has none, or a stranger's file of that name.
    pub(super) fn find(folder: &Path) -> Loaded<Option<Self>> {
        let path = folder.join(MANIFEST);
        let Some(json) =
            fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok())
        else {
            return Ok(None);
        };
        if json["gresim"].as_str().is_none_or(str::is_empty) {
            return Ok(None);
        }
        // A newer one may differ in every other key.
        let format = json["format"].as_i64().unwrap_or(1).max(1);
        check_format(&format.to_string(), FORMAT).map_err(|fault| fault.at(&Origin::file(&path)))?;
        Ok(serde_json::from_value(json).ok())
    }

    /// Of a run that can be repeated.
    pub(super) fn of_run(folder: &Path) -> Loaded<Self> {
        let refusal = |cause| Err(Origin::file(folder).problem(cause, "give the --out folder of gresim run"));
        match Self::find(folder)? {
            None => refusal("this is not the folder of a run"),
            Some(own) if !own.files.iter().any(|name| name == "jobs.csv") => {
                refusal("this folder has a study or a snapshot, and no jobs")
            }
            Some(own) if own.marks.values().any(|marks| marks.len() > 1) => Err(Origin::file(folder)
                .problem("gresim was stopped while it replaced these files", "run the command again")),
            Some(own) => own.check_inputs(folder).map(|()| own),
        }
    }

    /// An input that is gone is missed only if `scenario.toml` still needs it. One in the folder itself has been replaced.
    fn check_inputs(&self, folder: &Path) -> Loaded<()> {
        let has_changed = |input: &&InputFile| {
            sha256(Path::new(&input.path)).ok().zip(input.sha256.as_ref()).is_some_and(|(now, then)| now != *then)
        };
        let is_outside = |path: &Path| path.is_file() && !is_same_file(path, &folder.join("scenario.toml"));
        match self.inputs.iter().filter(|input| is_outside(Path::new(&input.path))).find(has_changed) {
            Some(input) => {
                Err(Origin::named(&input.path)
                    .problem("this input has changed since the run", "put it back, or run again"))
            }
            None => Ok(()),
        }
    }
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut block) = (File::open(path)?, Context::new(&SHA256), vec![0; 1 << 16]);
    while let count @ 1.. = file.read(&mut block)? {
        hash.update(&block[..count]);
    }
    Ok(hex(hash.finish().as_ref()))
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
