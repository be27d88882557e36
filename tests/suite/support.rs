//! A scratch folder in which to run gresim, and its results as rows.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub type Row = BTreeMap<String, String>;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn read_rows(path: &Path) -> Vec<Row> {
    csv::Reader::from_path(path)
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

pub fn by_name(rows: Vec<Row>) -> BTreeMap<String, Row> {
    rows.into_iter().map(|row| (row["name"].clone(), row)).collect()
}

pub fn number(row: &Row, column: &str) -> i64 {
    row[column].parse().unwrap_or_else(|_| panic!("no {column} in {row:?}"))
}

pub struct Desk {
    folder: tempfile::TempDir,
    variables: Vec<(&'static str, OsString)>,
}

impl Desk {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() }
    }

    pub fn set(&mut self, variable: &'static str, value: impl Into<OsString>) -> &mut Self {
        self.variables.push((variable, value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Copies a folder of the repository, with the folders inside it.
    pub fn copy(&self, folder: &Path, to: &str) -> &Self {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let name = format!("{to}/{}", entry.file_name().display());
            if entry.path().is_dir() {
                self.copy(&entry.path(), &name)
            } else {
                self.write(&name, fs::read(entry.path()).unwrap())
            };
        }
        self
    }

    pub fn program(&self, path: &Path) -> Command {
        let mut command = Command::new(path);
        command.current_dir(self.folder.path()).env_remove("CUDA_VISIBLE_DEVICES").env_remove("CUDA_DEVICE_ORDER");
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(Path::new(env!("CARGO_BIN_EXE_gresim")));
        command.args(shlex::split(arguments).unwrap());
        command
    }

    pub fn gresim(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// Standard output and standard error of a command that must succeed.
    pub fn succeed(&self, arguments: &str) -> (String, String) {
        let output = self.gresim(arguments);
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "gresim {arguments}\n{errors}");
        (String::from_utf8(output.stdout).unwrap(), errors)
    }

    /// The message of a command that must refuse its input.
    pub fn refuse(&self, arguments: &str) -> String {
        let output = self.gresim(arguments);
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "gresim {arguments}\n{errors}");
        assert!(errors.contains("\n  fix: "), "{errors}");
        errors
    }

    /// Runs into the folder `out`, and gives `jobs.csv` by name.
    pub fn run(&self, arguments: &str) -> BTreeMap<String, Row> {
        self.succeed(&format!("run {arguments} --out out"));
        by_name(self.rows("jobs.csv"))
    }

    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.succeed(&format!("{arguments} --json")).0).unwrap()
    }

    pub fn rows(&self, name: &str) -> Vec<Row> {
        read_rows(&self.path("out").join(name))
    }

    pub fn summary(&self) -> serde_json::Value {
        serde_json::from_str(&self.read("out/summary.json")).unwrap()
    }
}
