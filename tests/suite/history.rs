//! From a table of jobs to a workload: `convert`, `fit`, resampling, and the move to new cards.

use std::collections::BTreeSet;

use crate::support::{Desk, Row, number, read_rows, repository};

const MAP: &str = "--map submit=Created --map run_time=Seconds --map gpus=Cards --map user=Who";
const PODS: &str =
    "Who,Created,Seconds,Cards\nann,2026-03-01 09:00,600,2\nbo,2026-03-01 09:05,1:00:00,0.3\nbo,2026-03-01 09:10,,1\n";

fn converted(desk: &Desk, arguments: &str) -> Vec<Row> {
    desk.succeed(&format!("convert {arguments} --out own.csv"));
    read_rows(&desk.path("own.csv"))
}

/// The model is not fitted to the daily dispersion, which `fit` only reports.
pub fn is_close_or_daily(figure: &serde_json::Value) -> bool {
    figure["is_close"] == true || figure["figure"] == "Daily dispersion"
}

fn with_history() -> Desk {
    let desk = Desk::new();
    desk.copy(&repository().join("scenarios"), ".").succeed("generate lab.toml --set duration=12w --out past.csv");
    desk
}

#[test]
fn any_table_is_read_through_a_mapping_and_fractions_become_shards_or_slices() {
    let desk = Desk::new();
    let clean = converted(desk.write("pods.csv", PODS), &format!("pods.csv {MAP}"));
    let cells =
        |job: &Row| ["user", "submit", "run_time", "gres", "options"].map(|column| job[column].clone()).join(" ");
    assert_eq!(
        clean.iter().map(cells).collect::<Vec<_>>(),
        ["ann 1772355600 600  '--gpus=2", "bo 1772355900 3600 shard:3 "]
    );
    assert_eq!(desk.json(&format!("convert pods.csv {MAP}"))["trace_rows"]["left_out"]["that never ran"], 1);
    assert_eq!(converted(&desk, &format!("pods.csv {MAP} --slices h200_nvl"))[1]["gres"], "gpu:3g.71gb:1");
    desk.write("map.toml", "submit = 'created'\nrun_time = 'seconds'\ngpus = 'cards'\nuser = 'who'");
    desk.write("saved.csv", format!("\u{feff}Pods in March\r\n\r\n{}", PODS.replace(',', ";").replace('\n', "\r\n")));
    assert!(converted(&desk, "saved.csv --mapping map.toml") == clean);
    assert!(
        desk.refuse(&format!("convert pods.csv {}", MAP.replace("Cards", "Card"))).contains("did you mean `Cards`")
    );
    assert!(
        desk.write("bad.csv", PODS.replace("0.3", "some"))
            .refuse(&format!("convert bad.csv {MAP}"))
            .contains("bad.csv:3: Cards")
    );
    desk.write("bad.csv", PODS.replace("0.3", "some").replace('\n', "\r\n"));
    assert!(desk.refuse(&format!("convert bad.csv {MAP}")).contains("bad.csv:3: Cards"));
    desk.write("days.csv", "Who,Created,Seconds,Cards\nann,46084.375,600,2");
    assert!(desk.refuse(&format!("convert days.csv {MAP}")).contains("count of days"));
    assert!(desk.refuse(&format!("convert pods.csv {MAP} --out saved.csv")).contains("did not write"));
    desk.write("s.toml", "DefMemPerCPU = 1000\nnodes.n = { cores = 8, memory = '64G', cards = [{ model = 'l4', count = 3, shards_per_card = 10 }] }");
    desk.run("s.toml --trace pods.csv --mapping map.toml");
    assert_eq!(desk.rows("jobs.csv")[1]["shares"], "3");
}

#[test]
fn a_converted_trace_replays_as_its_source_did() {
    let desk = Desk::new();
    desk.copy(&repository().join("traces/site"), "site");
    desk.write(
        "jobs.txt",
        "0 alice 50 -J a --array=1-7:3%2 --gres=gpu:1 -t 2\n5 alice 9 -J b -d afterok:a --begin=now+400 -t 1",
    );
    let direct = desk.run("--slurm site --trace jobs.txt");
    converted(&desk, "jobs.txt");
    assert!(direct.len() == 4 && direct == desk.run("--slurm site --trace own.csv"));
    let short: Vec<_> = desk.read("own.csv").lines().map(String::from).take(3).collect();
    assert!(
        desk.write("short.csv", short.join("\n")).refuse("run --slurm site --trace short.csv").contains("short.csv:3")
    );
}

#[test]
fn a_fitted_model_holds_no_name_and_gives_the_traces_load() {
    let desk = with_history();
    let found = desk.json("fit past.csv --out model.toml");
    assert!(found["figures"].as_array().unwrap().iter().all(is_close_or_daily), "{:#}", found["figures"]);
    assert!(["students", "chemi", "teaching"].iter().all(|name| !desk.read("model.toml").contains(name)));
    let jobs = |flags: &str| desk.json(&format!("generate model.toml {flags}"))["jobs"].as_f64().unwrap();
    let recorded = read_rows(&desk.path("past.csv")).len() as f64;
    assert!((jobs("--set duration=120w") / recorded / 10.0 - 1.0).abs() < 0.1);
    assert!((jobs("--set duration=60w --set demand=2") / recorded / 10.0 - 1.0).abs() < 0.1);
    assert!(desk.refuse("fit past.csv --out lab.toml").contains("did not write"));
}

#[test]
fn resampling_keeps_users_whole_at_any_load_and_length() {
    let desk = with_history();
    desk.write("again.toml", "extends = 'lab.toml'\ntrace = 'past.csv'\nduration = '12w'\nresample.shake = '0s'");
    let drawn = |flags: &str| {
        desk.succeed(&format!("generate again.toml {flags} --out again.csv"));
        read_rows(&desk.path("again.csv"))
    };
    let habits = |jobs: &[Row]| -> BTreeSet<_> {
        jobs.iter().map(|job| (job["user"].clone(), number(job, "submit") % 604_800, job["run_time"].clone())).collect()
    };
    let (past, once) = (read_rows(&desk.path("past.csv")), drawn(""));
    assert!(habits(&once) == habits(&past) && once != drawn("--seed 2"));
    for (flags, times) in [("--set resample.load=2", 2.0), ("--set duration=36w", 3.0)] {
        assert!((drawn(flags).len() as f64 / past.len() as f64 / times - 1.0).abs() < 0.03, "{flags}");
    }
    let jobs = desk.run("again.toml --set resample.load=1.5 --set runs=3");
    assert!(
        jobs.values().all(|job| job["outcome"] != "rejected") && jobs.values().any(|job| job["user"].ends_with("~2"))
    );
    assert!(desk.summary()["over_runs"]["wait_mean"]["margin"].as_f64() > Some(0.0));
}

#[test]
fn a_trace_moves_to_new_cards_through_the_speed_model() {
    let desk = Desk::new();
    desk.write("old.csv", "name,submit,run_time,time_limit,gres,partition\na,0,10000,36000,gpu:a100:1,old");
    desk.write(
        "s.toml",
        "trace = 'old.csv'\nrun_times_on = 'a100_80gb'\nmove.to = 'h200_nvl'\n\
        nodes.n = { cores = 8, memory = '64G', cards = [{ model = 'h200_nvl', count = 2 }] }",
    );
    let (text, _) = desk.succeed("run s.toml --out out");
    let job = &desk.rows("jobs.csv")[0];
    // Kernels take 60% of the time, and run at 835 TFLOPS in place of 312.
    assert_eq!(number(job, "end") - number(job, "start"), (4000.0_f64 + 6000.0 * 312.0 / 835.0).round() as i64);
    assert!(text.replace('\n', " ").contains("takes 0.62 of the recorded time"), "{text}");
}
