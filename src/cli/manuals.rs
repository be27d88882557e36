//! `gresim completions` and `gresim man`, which are made from the same definitions as the help.

use std::path::PathBuf;

use crate::base::{Origin, Result};
use crate::report::counted;
use crate::store::write_texts;

pub const COMPLETIONS_EXAMPLES: &str = "Example:
  gresim completions bash

To install it, send that to ~/.local/share/bash-completion/completions/gresim.";

pub const MAN_EXAMPLES: &str = "Example:
  gresim man --out results/man1

`man gresim-run` finds them with --out ~/.local/share/man/man1.";

pub fn completions(mut command: clap::Command, shell: clap_complete::Shell) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "gresim", &mut script);
    Ok(String::from_utf8_lossy(&script).into_owned())
}

/// The command's own page first, each with its file's name.
fn pages(command: &clap::Command) -> std::io::Result<Vec<(String, String)>> {
    let (manual, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
    manual.render(&mut text)?;
    let mut all = vec![(manual.get_filename(), String::from_utf8_lossy(&text).into_owned())];
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
        all.extend(pages(inner)?);
    }
    Ok(all)
}

pub fn man(command: clap::Command, out: Option<PathBuf>) -> Result<String> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut pages = pages(&command).map_err(|error| Origin::named("man").problem(error.to_string(), "use --help"))?;
    let Some(folder) = out else { return Ok(pages.swap_remove(0).1) };
    write_texts(&folder, &pages, &[])?;
    Ok(format!("Wrote {} to {}", counted(pages.len() as u64, "page"), folder.display()))
}
