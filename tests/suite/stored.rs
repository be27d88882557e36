//! What users stored with a release opens, whole, in every later one. A file from a newer release is refused by name.

use crate::support::{Desk, Row, by_name, number, read_rows, repository};

fn stored() -> Desk {
    let desk = Desk::new();
    desk.copy(&repository().join("tests/stored"), ".");
    desk
}

fn assert_has_every_cell(new: &Row, old: &Row) {
    assert!(old.iter().all(|(column, cell)| new.get(column) == Some(cell)), "{new:?} lacks some of {old:?}");
}

fn assert_has_every_key(new: &serde_json::Value, old: &serde_json::Value) {
    for (key, value) in old.as_object().into_iter().flatten() {
        assert_has_every_key(new.get(key).unwrap_or_else(|| panic!("{key} is gone")), value);
    }
}

#[test]
fn a_scenario_and_its_trace_give_the_stored_run_again() {
    let desk = stored();
    let old = by_name(read_rows(&desk.path("run-1/jobs.csv")));
    for input in ["scenario-1.toml", "scenario-1.toml --trace trace-1.parquet", "run-1/scenario.toml"] {
        let jobs = desk.run(input);
        assert_eq!(jobs.len(), 6);
        old.iter().for_each(|(name, row)| assert_has_every_cell(&jobs[name], row));
        // The user's first job holds both GPUs of their cap for an hour.
        assert!(number(&jobs["capped"], "start") >= number(&jobs["first"], "start") + 3600);
        assert_has_every_key(&desk.summary(), &desk.read("run-1/summary.json").parse().unwrap());
    }
}

#[test]
fn a_run_can_be_explained_and_replaced() {
    let desk = stored();
    assert!(desk.succeed("explain run-1 capped").0.contains("QOSMaxGRESPerUser"));
    desk.succeed("run scenario-1.toml --no-report --out run-1");
    assert!(!desk.path("run-1/causes.csv").exists());
}

#[test]
fn a_study_keeps_its_columns_and_keys_and_its_folder_can_be_used_again() {
    let desk = stored();
    let columns = || ["runs.csv", "sweep.csv"].map(|name| read_rows(&desk.path("study-1").join(name)).remove(0));
    let (old_columns, old_summary) = (columns(), desk.read("study-1/summary.json").parse().unwrap());
    let cap = "--vary qos.normal.MaxTRESPerUser=gres/gpu";
    let summary = desk.json(&format!("sweep scenario-1.toml {cap}=2 {cap}=3 --runs 2 --out study-1"));
    assert_has_every_key(&summary, &old_summary);
    assert!(old_columns.iter().zip(columns()).all(|(old, new)| old.keys().all(|column| new.contains_key(column))));
}

#[test]
fn a_fitted_model_draws_about_as_many_jobs_as_its_trace_had() {
    let recorded = read_rows(&repository().join("traces/lab-week.csv")).len() as f64;
    let drawn = stored().run("model-1.toml --runs 1").len() as f64;
    assert!((0.5..2.0).contains(&(drawn / recorded)), "{drawn} against {recorded}");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let calibrated = "check scenario-1.toml --calibration calibration-1.toml";
    for (file, old, new, command) in [
        ("scenario-1.toml", "format = 1", "format = 2", "run scenario-1.toml"),
        ("trace-1.csv", "\n1,", "\n2,", "run scenario-1.toml"),
        ("model-1.toml", "format = 1", "format = 2", "run model-1.toml"),
        ("calibration-1.toml", "format = 1", "format = 2", calibrated),
        ("run-1/run.json", "\"format\": 1", "\"format\": 2", "explain run-1 capped"),
        ("study-1/run.json", "\"format\": 1", "\"format\": 2", "tune scenario-1.toml --out study-1"),
    ] {
        let desk = stored();
        let message = desk.write(file, desk.read(file).replace(old, new)).refuse(command);
        assert!(message.contains(file) && message.contains("format 2 is from a newer gresim"), "{message}");
    }
}
