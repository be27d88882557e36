//! No command loses what a user edited or measured, and a folder is never a mix of two runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::stand_in::TWO_CARDS;
use crate::support::{Desk, repository};

const SITE: &str = "duration = '2w'\nruns = 2\nusers.students = { preset = 'fine-tuning', count = 12 }
nodes.g = { count = 2, cores = 64, memory = '512G', cards = [{ model = 'h200_nvl', count = 2, mig = { '3g.71gb' = 2 } }, { model = 'h200_nvl', count = 4 }] }\n";
const REPLAY: &str =
    "trace = 'a.csv'\nnodes.g = { cores = 64, memory = '512G', cards = [{ model = 'l4', count = 4 }] }\n";

fn trace(jobs: u32, run_time: u32) -> String {
    let rows = (0..jobs).map(|job| format!("{},{run_time},u{},gpu:1\n", job * 600, job % 7));
    format!("submit,run_time,user,gres\n{}", rows.collect::<String>())
}

/// Changes one byte, so that only a hash can tell.
fn edit(desk: &Desk, name: &str) -> Vec<u8> {
    let mut bytes = fs::read(desk.path(name)).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    desk.write(name, &bytes);
    bytes
}

fn all_files(desk: &Desk, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(desk.path(folder))
        .unwrap()
        .map(|entry| format!("{folder}/{}", entry.unwrap().file_name().display()));
    entries.flat_map(|name| if desk.path(&name).is_dir() { all_files(desk, &name) } else { vec![name] }).collect()
}

#[test]
fn every_command_writes_again_what_it_wrote_and_nothing_that_was_edited() {
    let desk = Desk::with_gpus(TWO_CARDS);
    desk.copy(&repository().join("traces/site"), "site").copy(&repository().join("scenarios"), ".");
    desk.write("s.toml", SITE)
        .write("one.csv", "submit,run_time,gres\n0,1,gpu:1\n")
        .succeed("generate s.toml --out history.csv");
    let commands = [
        "init --out OUT",
        "man --out OUT",
        "generate s.toml --out OUT",
        "generate s.toml --out OUT/t.parquet",
        "convert history.csv --out OUT/t.csv.gz",
        "convert s.toml --out OUT/gres.conf",
        "convert s.toml --out OUT/mig.yaml",
        "fit history.csv --out OUT",
        "run s.toml --parquet --priorities-at 9 --out OUT",
        "validate --slurm site --out OUT",
        "compare s.toml --vary demand=2 --runs 2 --out OUT",
        "sweep s.toml --vary demand=1..2 --out OUT",
        "size purchase.toml --set duration=1w --runs 2 --out OUT",
        "tune s.toml --out OUT",
        "shares facility.toml --runs 2 --set duration=1w --out OUT",
        "live inventory --out OUT",
        "live run --trace one.csv --speed-up 50 --command true --out OUT",
    ];
    for (place, command) in commands.iter().enumerate() {
        let folder = format!("out-{place}");
        let command = command.replace("OUT", &folder);
        (0..2).for_each(|_| _ = desk.succeed(&command));
        let is_a_manifest = |name: &String| name.ends_with("/run.json") || name.ends_with("/.gresim.json");
        let files: Vec<_> = all_files(&desk, &folder).into_iter().filter(|name| !is_a_manifest(name)).collect();
        assert!(!files.is_empty(), "{command}");
        for name in files.iter().filter(|name| fs::metadata(desk.path(name)).unwrap().len() > 0) {
            let edited = edit(&desk, name);
            assert!(desk.refuse(&command).contains(name.as_str()), "{command}");
            assert!(fs::read(desk.path(name)).unwrap() == edited, "{command}: {name}");
            edit(&desk, name);
        }
    }
}

#[test]
fn an_edit_to_a_large_file_survives_though_its_size_is_the_same() {
    let desk = Desk::new();
    desk.write("s.toml", REPLAY).write("a.csv", trace(20_000, 900)).run("s.toml --no-report");
    assert!(edit(&desk, "out/jobs.csv").len() > 1 << 20);
    assert!(desk.refuse("run s.toml --no-report --out out").contains("jobs.csv: this file has been changed"));
}

#[test]
fn no_input_is_replaced_though_gresim_wrote_it() {
    let desk = Desk::new();
    desk.write("s.toml", SITE).succeed("generate s.toml --out history.csv");
    desk.write("again.toml", REPLAY.replace("a.csv", "link.csv") + "resample.load = 2").run("s.toml");
    fs::hard_link(desk.path("history.csv"), desk.path("link.csv")).unwrap();
    desk.write("out/scenario.toml", format!("# Mine.\n{}", desk.read("out/scenario.toml")));
    let before = [desk.read("history.csv"), desk.read("out/scenario.toml")];
    for command in [
        "generate again.toml --out history.csv",
        "convert history.csv --out ./history.csv",
        "run out/scenario.toml --seed 9 --out out",
    ] {
        assert!(desk.refuse(command).contains("being read"), "{command}");
    }
    desk.run("out/scenario.toml");
    assert!(before == [desk.read("history.csv"), desk.read("out/scenario.toml")]);
}

#[test]
fn a_file_that_the_user_made_private_stays_so() {
    let desk = Desk::new();
    desk.write("s.toml", SITE).run("s.toml");
    fs::set_permissions(desk.path("out/jobs.csv"), fs::Permissions::from_mode(0o600)).unwrap();
    desk.run("s.toml --seed 2");
    assert_eq!(desk.mode_of("out/jobs.csv"), 0o600);
}

#[test]
fn commands_that_share_a_folder_leave_the_whole_of_one_run() {
    let desk = Desk::new();
    desk.write("s.toml", SITE);
    let command = |seed: u32, out: &str| format!("run s.toml --set duration=2d --seed {seed} --out {out}");
    (1..=6).for_each(|seed| _ = desk.succeed(&command(seed, &format!("alone-{seed}"))));
    for _ in 0..4 {
        let start = |seed| desk.command(&command(seed, "shared")).stdout(Stdio::null()).spawn().unwrap();
        (1..=6).map(start).collect::<Vec<_>>().iter_mut().for_each(|child| assert!(child.wait().unwrap().success()));
        assert!((1..=6).any(|seed| desk.files_in("shared") == desk.files_in(&format!("alone-{seed}"))));
    }
}

/// Leaves `out` as a kill would after the first of the renames that turn it into `new`.
fn interrupt_a_write(desk: &Desk) {
    let hash = |name: &str| {
        let digest = ring::digest::digest(&ring::digest::SHA256, desk.read(&format!("out/{name}")).as_bytes());
        digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>()
    };
    let mut steps = Vec::new();
    for (place, (name, text)) in desk.files_in("new").into_iter().enumerate() {
        let staged_as = format!(".gresim-{place:06}");
        steps.push(serde_json::json!({ "name": name, "staged_as": staged_as, "earlier": hash(&name) }));
        desk.write(&format!("out/{}", if place == 0 { name } else { staged_as }), text);
    }
    desk.write("out/.gresim-commit.json", serde_json::json!(steps).to_string()).write("out/.gresim.lock", "");
}

#[test]
fn the_next_command_finishes_or_undoes_a_write_that_a_kill_interrupted() {
    let desk = Desk::new();
    desk.write("s.toml", SITE).run("s.toml");
    desk.succeed("run s.toml --seed 2 --out new");
    interrupt_a_write(&desk);
    desk.succeed("explain out 1");
    assert!(desk.files_in("out") == desk.files_in("new"));

    // Files that were staged and never listed are removed. A file that was edited after the kill stays.
    desk.run("s.toml");
    interrupt_a_write(&desk);
    desk.write("out/.gresim-abcdef", "half a file").write("out/report.html", "mine").refuse("run s.toml --out out");
    let mut expected = desk.files_in("new");
    expected.insert("report.html".into(), "mine".into());
    assert!(desk.files_in("out") == expected);
}

#[test]
fn a_resumed_study_uses_no_run_of_an_input_that_has_changed() {
    let desk = Desk::new();
    desk.write("s.toml", REPLAY).write("a.csv", trace(3000, 2000)).write("b.csv", trace(3000, 2300));
    let study = "compare s.toml --vary trace=b.csv --runs 100 --threads 1 --out";
    let mut child = desk.command(&format!("{study} resumed")).stdout(Stdio::null()).spawn().unwrap();
    while !desk.path("resumed/unfinished").exists()
        || !desk.files_in("resumed/unfinished").values().any(|runs| runs.contains("b.csv"))
    {
        assert!(child.try_wait().unwrap().is_none(), "the study ended before it could be stopped");
    }
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::STOP).unwrap();
    assert!(desk.refuse(&format!("{study} resumed")).contains("another study is running"));
    child.kill().and_then(|()| child.wait()).unwrap();
    desk.write("b.csv", trace(3000, 100));
    assert!(desk.succeed(&format!("{study} resumed")).1.contains("Resuming: 100 runs"));
    desk.succeed(&format!("{study} fresh"));
    assert!(desk.files_in("resumed") == desk.files_in("fresh") && desk.read("fresh/run.json").contains("b.csv"));
}

#[test]
fn run_json_lists_every_file_that_a_run_or_a_study_opened() {
    let desk = Desk::new();
    desk.copy(&repository().join("tests/oracle/snapshot/plain"), "site").copy(&repository().join("tests/stored"), ".");
    for command in ["run", "compare --vary PriorityWeightQOS=0 --runs 2"] {
        desk.succeed(&format!("{command} --slurm site --calibration calibration-1.toml --out out"));
        let listed = desk.read("out/run.json").parse::<serde_json::Value>().unwrap()["inputs"].to_string();
        let opened =
            desk.files_in("site").into_keys().filter(|name| name != "run.json").chain(["calibration-1.toml".into()]);
        opened.for_each(|name| assert!(listed.contains(&format!("/{name}\"")), "{command}: {name}"));
    }
}

#[test]
fn explain_tells_a_story_from_a_folder_whose_run_cannot_be_repeated() {
    type Change = fn(&Desk);
    let changes: [(&str, Change); 3] = [
        ("cannot be read", |desk| fs::remove_file(desk.path("a.csv")).unwrap()),
        ("has changed", |desk| _ = desk.write("a.csv", trace(9, 5))),
        ("another schedule", |desk| {
            _ = desk.write("moved/scenario.toml", desk.read("moved/scenario.toml").replace("count = 4", "count = 5"))
        }),
    ];
    for (reason, change) in changes {
        let desk = Desk::new();
        desk.write("s.toml", REPLAY).write("a.csv", trace(5, 9000)).run("s.toml");
        fs::rename(desk.path("out"), desk.path("moved")).unwrap();
        let repeated = desk.json("explain moved 5");
        assert!(repeated["remedies_not_tried_because"].is_null());
        change(&desk);
        let stored = desk.json("explain moved 5");
        for key in ["id", "user", "outcome", "submit", "start", "wait_seconds", "causes"] {
            assert_eq!(stored[key], repeated[key], "{key}");
        }
        // The fifth job is submitted after 2,400 s, and waits for the first to end at about 9,000 s.
        let text = desk.succeed("explain moved 5").0.replace('\n', " ");
        assert!(
            ["waited 1 h 50 min", "no free GPU", "1 (u0)", "could not try remedies", reason]
                .iter()
                .all(|part| text.contains(part)),
            "{text}"
        );
    }
}
