//! Every gresim command and every scenario that the manual shows is run.

use std::fs;

use crate::stand_in::TWO_CARDS;
use crate::support::{Desk, repository};

/// Those in the README's table of questions.
fn answers() -> String {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    readme.lines().filter_map(|line| Some(line.split_once("? | `")?.1.replace("` |", "\n"))).collect()
}

/// The text of each fenced block in this language.
pub fn blocks(language: &str) -> Vec<String> {
    let pages = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut pages: Vec<_> =
        pages.chain(["README.md", "traces/README.md"].map(|name| repository().join(name))).collect();
    pages.sort();
    let texts = pages
        .iter()
        .filter(|page| page.extension().is_some_and(|ending| ending == "md"))
        .map(|page| fs::read_to_string(page).unwrap());
    let fenced = |text: String| {
        text.split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.strip_prefix(language).map(String::from))
            .collect::<Vec<_>>()
    };
    texts.flat_map(fenced).collect()
}

fn checkout() -> Desk {
    let desk = Desk::with_gpus(TWO_CARDS);
    desk.copy(&repository().join("tests/hardware"), "tests/hardware");
    desk.copy(&repository().join("scenarios"), "scenarios").copy(&repository().join("traces"), "traces");
    desk
}

#[test]
fn the_commands_in_the_manual_and_in_the_help_work() {
    let desk = checkout();
    let help = [
        "init",
        "completions",
        "man",
        "schema",
        "run",
        "snapshot",
        "check",
        "validate",
        "explain",
        "forecast",
        "generate",
        "compare",
        "sweep",
        "size",
        "tune",
        "shares",
        "fit",
        "convert",
        "live inventory",
        "live run",
        "live calibrate",
    ]
    .map(|command| desk.succeed(&format!("{command} --help")).0);
    let text = answers() + &blocks("sh").concat() + &help.concat();
    let commands: Vec<_> = text
        .lines()
        .filter_map(|line| line.trim().strip_prefix("gresim ").or(line.strip_prefix("cargo run --release -- ")))
        .filter(|command| cfg!(target_os = "linux") || !command.contains("live") && !command.contains("calibration"))
        .collect();
    assert!(commands.len() > 10);
    // A study that several pages show is run once, since nothing reads its folder.
    let mut studies = std::collections::BTreeSet::new();
    let is_study = |command: &str| ["size", "tune", "shares"].iter().any(|name| command.starts_with(name));
    commands
        .into_iter()
        .filter(|command| !is_study(command) || studies.insert(*command))
        .for_each(|command| drop(desk.succeed(command)));
}

#[test]
fn the_scenarios_in_the_manual_run() {
    let (desk, scenarios) = (checkout(), blocks("toml"));
    assert!(scenarios.len() >= 3);
    for scenario in scenarios {
        desk.write("scenarios/example.toml", scenario).run("scenarios/example.toml --set duration=2w --set runs=1");
    }
}
