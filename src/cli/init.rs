//! `gresim init`.

use std::path::{Path, PathBuf};

use super::inputs::has_ending;
use super::output::as_word;
use crate::base::{Origin, ParseError, Result};
use crate::store::examples::EXAMPLES as SHIPPED;
use crate::store::write_starting_files;

pub const EXAMPLES: &str = "Examples:
  gresim init
  gresim init kueue --out try-kueue

The examples to start from:
  cluster   A small cluster, for run, size and tune
  purchase  What should a lab buy, and when?
  twin      A Slurm site with a week of history, to replace with a snapshot of yours
  course    A class of students: MIG, shards or whole GPUs?
  kueue     A lab under Kueue
  lab       A lab with two kinds of GPU and several groups of users
  facility  How many shares can a facility sell?
  tuning    A Slurm site whose billing is unfair";

#[derive(clap::Args)]
pub struct Args {
    /// The example to start from, or a .toml file to write the default one to [default: cluster]
    example: Option<PathBuf>,
    /// Where to write it: a folder, or a .toml file [default: the current folder]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn init(args: &Args) -> Result<String> {
    let is_file = |path: &&PathBuf| has_ending(path, &["toml"]);
    let name = args
        .example
        .as_ref()
        .filter(|path| !is_file(path))
        .map_or(SHIPPED[0].name.into(), |name| name.to_string_lossy());
    let unknown =
        || ParseError::unknown("example", &name, SHIPPED.map(|example| example.name)).at(&Origin::named("init"));
    let example = SHIPPED.iter().find(|example| example.name.eq_ignore_ascii_case(&name)).ok_or_else(unknown)?;
    let scenario = match args.out.as_ref().or(args.example.as_ref().filter(is_file)) {
        Some(file) if is_file(&file) => file.clone(),
        folder => folder.map_or(Path::new(""), |folder| folder).join(example.files[0].0),
    };
    let mut files: Vec<_> =
        example.files.iter().map(|(name, text)| (name.to_string(), text.replace(" scenarios/", " "))).collect();
    let (_, text) = files.remove(0);
    let other_paths: Vec<_> = files.iter().map(|(name, _)| scenario.with_file_name(name)).collect();
    if other_paths.contains(&scenario) {
        return Err(
            Origin::file(&scenario).problem("the example needs this name for a file of its own", "give another --out")
        );
    }
    write_starting_files(&scenario, &text, &files)?;
    let names: Vec<_> = [&scenario].into_iter().chain(&other_paths).map(|path| path.to_string_lossy()).collect();
    if args.json {
        return Ok(serde_json::json!({ "format": 1, "scenario": names[0], "files": names }).to_string());
    }
    let next: String =
        example.commands.iter().map(|command| format!("\n  gresim {command} {}", as_word(&names[0]))).collect();
    Ok(format!("Wrote {}. Edit {} to match your cluster, or try it as it is:{next}", names.join(", "), names[0]))
}
