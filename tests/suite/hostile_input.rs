//! Damaged and inflating input, with 2 GiB of address space and a limit on CPU time: a result or a refusal, and nothing else.

use std::io::Write;
use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::properties::seeds;
use crate::support::{Desk, repository};

const SCRAPS: [&str; 20] = [
    "",
    "0",
    "-1",
    "99999999999999999999",
    "4000000000",
    "1e308",
    "NaN",
    "inf",
    "[",
    "{",
    "\"",
    "=",
    ":",
    ",",
    "|",
    "é",
    "\n",
    "*a",
    "[1-4000000000]",
    "\0",
];

/// The exit code, and standard error.
fn confined(desk: &Desk, arguments: &str) -> (Option<i32>, String) {
    let mut shell = desk.program(Path::new("sh"));
    shell.args(["-c", "ulimit -v 2097152; ulimit -t 120; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_gresim")]);
    let output = shell.args(shlex::split(arguments).unwrap()).args(["--threads", "2"]).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
}

fn damage(bytes: Vec<u8>, dice: &mut ChaCha8Rng) -> Vec<u8> {
    let mut words: Vec<_> = bytes.split_inclusive(|byte| !byte.is_ascii_alphanumeric()).map(Vec::from).collect();
    let place = dice.random_range(0..words.len());
    match dice.random_range(0..10) {
        _ if bytes.starts_with(b"PAR1") => words[place][0] = dice.random(),
        0 => words.truncate(place),
        1 => drop(words.drain(place..(place + 20).min(words.len()))),
        _ => {
            words[place] =
                [SCRAPS[dice.random_range(0..SCRAPS.len())].as_bytes(), &words[place][words[place].len() - 1..]]
                    .concat()
        }
    }
    words.concat()
}

/// Each file, and a command that reads it.
const READERS: [(&str, &str); 21] = [
    ("site/slurm.conf", "run --slurm site --trace site/jobs.txt"),
    ("site/gres.conf", "run --slurm site --trace site/jobs.txt"),
    ("site/accounts.cfg", "run --slurm site --trace site/jobs.txt"),
    ("site/qos.txt", "run --slurm site --trace site/jobs.txt"),
    ("site/jobs.txt", "run --slurm site --trace site/jobs.txt"),
    ("site/sacct.txt", "validate --slurm site"),
    ("site/sacct.txt", "run --trace site/sacct.txt"),
    ("small.swf", "run --trace small.swf"),
    ("pods.csv", "convert pods.csv --map submit=created --map run_time=seconds --map gpus=cards"),
    ("lab.toml", "run lab.toml --set duration=2d --runs 1"),
    ("lab-queues.yaml", "run kueue.toml --set duration=2d --runs 1"),
    ("kueue/queues.yaml", "run --kueue kueue"),
    ("kueue/nodes.yaml", "run --kueue kueue"),
    ("kueue/jobs.yaml", "run --kueue kueue"),
    ("trace-1.csv", "run scenario-1.toml"),
    ("trace-1.parquet", "run scenario-1.toml --trace trace-1.parquet"),
    ("model-1.toml", "run model-1.toml --set duration=2d --runs 1"),
    ("calibration-1.toml", "run lab.toml --set duration=2d --runs 1 --calibration calibration-1.toml"),
    ("run-1/run.json", "explain run-1 capped"),
    ("run-1/jobs.csv", "explain run-1 capped"),
    ("mig.yaml", "check lab.toml --set nodes.big.mig_parted=mig.yaml --set nodes.big.mig_config=big"),
];

#[test]
fn damaged_files_are_read_or_refused() {
    seeds(30 * READERS.len() as u64).for_each(|seed| {
        let (desk, dice) = (Desk::new(), &mut ChaCha8Rng::seed_from_u64(seed));
        let (file, command) = READERS[seed as usize % READERS.len()];
        ["scenarios", "traces", "tests/stored"]
            .iter()
            .for_each(|folder| _ = desk.copy(&repository().join(folder), "."));
        if file == "mig.yaml" {
            desk.succeed("convert lab.toml --out mig.yaml");
        }
        desk.write(file, damage(std::fs::read(desk.path(file)).unwrap(), dice));
        let (code, errors) = confined(&desk, command);
        let is_refusal = code == Some(1) && errors.contains("\n  fix: ");
        assert!(
            (code == Some(0) || is_refusal) && !errors.contains("panicked"),
            "seed {seed}, {file}: {code:?} {errors}"
        );
    });
}

/// `head`, and then 256 MiB of `filling`.
fn bomb(head: &str, filling: &str) -> Vec<u8> {
    let packed = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
    };
    [packed(head), packed(&filling.repeat((1 << 20) / filling.len())).repeat(256)].concat()
}

#[test]
fn what_would_inflate_is_refused_with_its_file_and_cause() {
    let laughs: String =
        (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    let with_trace = "run scenario-1.toml --trace bad";
    let cases: [(&str, Vec<u8>, &str, &str); 11] = [
        ("slurm.conf", "NodeName=n[1-99999]x[1-99999] CPUs=1".into(), "check --slurm .", "100000"),
        ("slurm.conf", "NodeName=n[1-99000] CPUs=1 Gres=gpu:128".into(), "check --slurm .", "devices"),
        ("slurm.conf", "Include slurm.conf".into(), "check --slurm .", "nclude"),
        ("bad", "0 ann 10 -a 0-4000000000".into(), with_trace, "4000000"),
        ("bad", "0 ann 10 -a 0-999999\n".repeat(3000).into(), with_trace, "jobs"),
        (
            "bad",
            "submit,run_time,name\n0,5,\"open\n1,5,b\n2,5,c\n".into(),
            with_trace,
            "bad:2: a quote is never closed",
        ),
        ("bad", "submit,run_time\n0,NaN\n".into(), with_trace, "bad:2: "),
        ("bad", bomb("submit,run_time\n", "\n"), with_trace, "MiB of text"),
        ("bad", bomb("{\"jobs\": [\"", "x"), with_trace, "MiB of text"),
        ("bad.yaml", format!("a0: &a0 x\n{laughs}").into(), "check --kueue bad.yaml", "aliases"),
        ("bad.yaml", "[".repeat(100_000).into(), "check --kueue bad.yaml", "bad.yaml:1: "),
    ];
    cases.into_par_iter().for_each(|(file, content, command, cause)| {
        let desk = Desk::new();
        let (code, errors) = confined(desk.copy(&repository().join("tests/stored"), ".").write(file, content), command);
        assert!(code == Some(1) && errors.contains(file) && errors.contains(cause), "{command}: {code:?} {errors}");
    });
}

#[test]
fn a_gap_of_years_between_jobs_costs_little_under_every_scheduler() {
    let desk = Desk::new();
    desk.copy(&repository().join("tests/stored"), ".").copy(&repository().join("traces/kueue"), "kueue");
    desk.write("gap.txt", "0 ann 60 -J a -A vision --gres=gpu:1\n94608000 ann 60 -J b -A vision --gres=gpu:1\n");
    for site in ["scenario-1.toml", "scenario-1.toml --policy easy", "--kueue kueue"] {
        assert_eq!(confined(&desk, &format!("run {site} --trace gap.txt --out out")).0, Some(0), "{site}");
        assert!(desk.rows("jobs.csv").iter().all(|row| row["outcome"] == "completed"), "{site}");
    }
}

#[test]
fn a_write_that_fails_or_is_killed_leaves_the_earlier_results_whole() {
    let desk = Desk::new();
    desk.succeed("init");
    desk.run("cluster.toml --runs 1");
    let files =
        || ["jobs.csv", "summary.json", "report.html", "run.json"].map(|name| desk.read(&format!("out/{name}")));
    let before = files();
    // Past the limit a write fails if the signal is ignored, and else the process dies in the middle of it.
    for prelude in ["trap '' XFSZ;", ""] {
        let script =
            format!("{prelude} ulimit -c 0; ulimit -f 40; exec \"$0\" run cluster.toml --runs 1 --seed 2 --out out");
        let output =
            desk.program(Path::new("sh")).args(["-c", &script, env!("CARGO_BIN_EXE_gresim")]).output().unwrap();
        assert!(!output.status.success() && files() == before, "{prelude}");
    }
    desk.succeed("explain out 1");
    desk.run("cluster.toml --runs 1");
    assert!(
        desk.path("out").read_dir().unwrap().all(|entry| !entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with('.'))
    );
}
