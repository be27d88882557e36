//! What an installed gresim offers with no checkout: examples, a schema, manuals, and a function to call.

use std::process::Stdio;

use serde_json::Value;

use crate::docs::blocks;
use crate::support::{Desk, repository};

#[test]
fn the_usual_example_answers_run_size_and_tune_in_an_empty_folder() {
    let desk = Desk::new();
    let hint = desk.succeed("init").0;
    let commands: Vec<_> = hint.lines().filter_map(|line| line.strip_prefix("  gresim ")).collect();
    assert_eq!(commands, ["run cluster.toml", "size cluster.toml", "tune cluster.toml"]);
    commands.iter().for_each(|command| drop(desk.succeed(command)));
    desk.succeed("explain results/cluster 1");
}

#[test]
fn every_example_is_whole_and_an_edited_one_is_never_replaced() {
    let desk = Desk::new();
    for name in ["cluster", "lab", "course", "facility", "purchase", "tuning", "kueue"] {
        let scenario = desk.json(&format!("init {name} --out {name}"))["scenario"].clone();
        desk.succeed(&format!("run {scenario} --runs 1 --set duration=3d --no-report"));
    }
    desk.succeed("init lab --out lab");
    assert!(desk.write("kueue/lab.toml", "mine").refuse("init kueue --out kueue/other.toml").contains("would be lost"));
    assert!(!desk.path("kueue/other.toml").exists());
}

fn assert_allowed(schema: &Value, value: &toml::Value, path: &str) {
    value.as_array().into_iter().flatten().for_each(|item| assert_allowed(&schema["items"], item, path));
    for (key, inner) in value.as_table().into_iter().flatten() {
        let is_slurms = path.is_empty() && key.starts_with(char::is_uppercase);
        let own = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
        assert!(is_slurms || own != false, "the schema lacks {path}.{key}");
        assert_allowed(own, inner, &format!("{path}.{key}"));
    }
}

#[test]
fn the_schema_allows_every_example() {
    let schema: Value = Desk::new().succeed("schema").0.parse().unwrap();
    let folders = ["scenarios", "traces", "tests/hardware"].map(|name| repository().join(name).read_dir().unwrap());
    let files = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "toml"));
    let texts = files
        .chain([repository().join("tests/stored/model-1.toml")])
        .map(|path| std::fs::read_to_string(path).unwrap());
    texts.chain(blocks("toml")).for_each(|text| assert_allowed(&schema, &toml::from_str(&text).unwrap(), ""));
}

#[test]
fn gresim_knows_every_top_key_and_every_key_of_nodes_in_the_schema() {
    let desk = Desk::new();
    desk.succeed("init");
    let schema: Value = desk.succeed("schema").0.parse().unwrap();
    let keys = |table: &Value| Vec::from_iter(table["properties"].as_object().unwrap().keys().cloned());
    let of_nodes =
        keys(&schema["properties"]["nodes"]["additionalProperties"]).into_iter().map(|key| format!("nodes.rtx.{key}"));
    for key in keys(&schema).into_iter().chain(of_nodes) {
        let errors = desk.gresim(&format!("check cluster.toml --set {key}=1")).stderr;
        assert!(!String::from_utf8_lossy(&errors).contains("unknown key"), "{key}");
    }
}

#[test]
fn completions_and_man_pages_know_the_flags() {
    let desk = Desk::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(desk.succeed(&format!("completions {shell}")).0.contains("slurm-version"), "{shell}");
    }
    desk.succeed("man --out man");
    desk.succeed("man --out man");
    assert!(
        desk.read("man/gresim-live-run.1").contains(r"\-\-speed\-up")
            && !desk.path("man/gresim-live-shepherd.1").exists()
    );
    assert!(desk.write("man/gresim.1", "mine").refuse("man --out man").contains("changed since gresim wrote it"));
}

#[test]
fn a_pipe_gets_no_colour_and_may_close_early() {
    let desk = Desk::new();
    assert!(!desk.succeed("--help").0.contains('\x1b'));
    for command in ["schema", "completions bash", "man"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = desk.command(command).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{command}");
    }
}

#[test]
fn a_program_gets_the_figures_that_the_command_prints() {
    let desk = Desk::new();
    desk.succeed("init");
    let summary = gresim::simulate(desk.path("cluster.toml"), &["duration=1w", "runs=2"]).unwrap();
    assert_eq!(summary, desk.succeed("run cluster.toml --set duration=1w --runs 2 --no-report --json").0.trim_end());
    assert!(gresim::simulate(desk.path("cluster.toml"), &["runs=0"]).unwrap_err().to_string().contains("fix: "));
}

#[test]
fn a_key_in_the_wrong_table_is_told_where_it_belongs() {
    let desk = Desk::new();
    desk.succeed("init");
    let scenario = desk.read("cluster.toml");
    for (after, line, place) in [
        ("[partition.gpu]", "warmup = '1w'", "at the top of the scenario"),
        ("[purchase]", "PriorityMaxAge = '7-0'", "at the top of the scenario"),
        ("format = 1", "budget = 5", "under [purchase]"),
        ("format = 1", "MaxTime = '1-0'", "under [partition.NAME]"),
    ] {
        desk.write("wrong.toml", scenario.replacen(&format!("\n{after}"), &format!("\n{after}\n{line}"), 1));
        let message = desk.refuse(if after == "[purchase]" { "size wrong.toml" } else { "run wrong.toml" });
        assert!(message.contains(place), "{line}: {message}");
    }
}

#[test]
fn an_unknown_gpu_model_is_offered_its_own_family_and_never_another() {
    let desk = Desk::new();
    desk.succeed("init");
    for (typed, offered) in [("H100", "`h100_sxm`"), ("h100_80gb", "`h100_pcie`"), ("a100", "`a100_80gb`")] {
        let message = desk.refuse(&format!("run cluster.toml --set nodes.rtx.cards.0.model={typed}"));
        let (fix, other) = (message.split("fix:").last().unwrap(), if typed == "a100" { "p100" } else { "a100" });
        assert!(fix.contains(offered) && !fix.contains(other), "{message}");
    }
}

#[test]
fn the_page_of_a_history_opens_with_the_answer_and_has_dates_on_its_axes() {
    let desk = Desk::new();
    desk.succeed("init twin");
    desk.run("twin.toml");
    let page = desk.read("out/report.html");
    let opening = page.split("<section>").next().unwrap();
    assert!(opening.contains("this cluster copes most of the time") && opening.contains("Capacity causes most"));
    assert!(page.contains("25 Dec") && !page.contains("from the start"));
}

#[test]
fn a_slurm_folder_with_no_history_is_told_how_to_export_one() {
    let desk = Desk::new();
    desk.succeed("init tuning");
    let message = desk.refuse("tune --slurm tuning-site");
    assert!(message.contains("sacct.txt") && message.contains("sacct -a"), "{message}");
}
