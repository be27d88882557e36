//! Every gresim command and every scenario that the manual shows is run, and the output that it shows is checked.

use std::collections::BTreeMap;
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
    in_order(&[language])
}

fn in_order(languages: &[&str]) -> Vec<String> {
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
            .filter_map(|block| languages.iter().find_map(|language| block.strip_prefix(language)).map(String::from))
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
    let text = answers() + &in_order(&["console", "sh"]).concat() + &help.concat();
    // A study that several pages show is run once, since nothing reads its folder.
    let (mut studies, mut commands, mut lines_checked) = (BTreeMap::new(), 0, 0);
    let is_study = |command: &str| ["size", "tune", "shares"].iter().any(|name| command.starts_with(name));
    // What the last command printed and the page has yet to show, while the page is showing it.
    let mut unshown = None::<std::vec::IntoIter<String>>;
    for line in text.lines() {
        let prefixes = ["$ gresim ", "gresim ", "cargo run --release -- "];
        if let Some(command) = prefixes.iter().find_map(|prefix| line.trim().strip_prefix(prefix)) {
            if !cfg!(target_os = "linux") && (command.contains("live") || command.contains("calibration")) {
                continue;
            }
            let output = studies.get(command).cloned().unwrap_or_else(|| desk.succeed(command).0);
            studies.extend(is_study(command).then(|| (command, output.clone())));
            unshown = line.starts_with('$').then(|| output.lines().map(String::from).collect::<Vec<_>>().into_iter());
            commands += 1;
        } else if let Some(printed) = unshown.as_mut().filter(|_| !["", "..."].contains(&line)) {
            assert!(
                printed.any(|printed| printed.trim_end() == line),
                "the manual shows a line that is not printed:\n{line}"
            );
            lines_checked += 1;
        }
    }
    assert!(commands > 10 && lines_checked > 50);
}

#[test]
fn the_scenarios_in_the_manual_run() {
    let (desk, scenarios) = (checkout(), blocks("toml"));
    assert!(scenarios.len() >= 3);
    for scenario in scenarios {
        desk.write("scenarios/example.toml", scenario).run("scenarios/example.toml --set duration=2w --set runs=1");
    }
}
