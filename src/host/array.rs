//! Runs a batch of a study's runs as a job array on the user's own Slurm.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::base::{Origin, Result, printable};

/// Each task repeats this process's own command line, with `--task BATCH`. It returns once all have ended.
pub fn run_array(batch: &Path, tasks: usize, options: &[String]) -> Result<()> {
    let origin = Origin::named("sbatch");
    let failed = |cause: &dyn std::fmt::Display| {
        origin.problem(
            format!("it cannot be run: {cause}"),
            "use a login node with Slurm's commands on your PATH, or leave out --executor",
        )
    };
    let text = |path: std::io::Result<std::path::PathBuf>| {
        path.map(|path| path.to_string_lossy().into_owned()).map_err(|error| failed(&error))
    };
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let words = [text(std::env::current_exe())?]
        .into_iter()
        .chain(arguments)
        .chain(["--task".into(), batch.to_string_lossy().into()]);
    let line = shlex::try_join(words.collect::<Vec<_>>().iter().map(String::as_str)).map_err(|error| failed(&error))?;
    // Slurm reads % in the name of an output file as a pattern.
    let log = format!("--output={}.%a.log", batch.to_string_lossy().replace('%', "%%"));
    let mut command = Command::new("sbatch");
    command.args(["--wait", "--quiet", "--job-name=gresim", &format!("--array=0-{}", tasks - 1), &log]).args(options);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| failed(&error))?;
    // If it has refused its options and gone, its own words say more than a broken pipe.
    child.stdin.take().map(|mut script| writeln!(script, "#!/bin/sh\nexec {line}"));
    let output = child.wait_with_output().map_err(|error| failed(&error))?;
    match String::from_utf8_lossy(&output.stderr)
        .lines()
        .rfind(|line| line.contains("error"))
        .filter(|_| !output.status.success())
    {
        Some(said) => Err(origin.problem(
            format!("it failed, saying {}", printable(said)),
            "give it what it needs, as in --sbatch=\"-p cpu -t 30\"",
        )),
        None => Ok(()),
    }
}
