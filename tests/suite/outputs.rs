//! What a run writes, and what it leaves alone.

use std::fs;

use crate::support::{Desk, repository};

fn lab() -> Desk {
    let desk = Desk::new();
    desk.copy(&repository().join("scenarios"), ".");
    desk
}

const SHORT_LAB: &str = "lab.toml --set duration=4w --set runs=4";

#[test]
fn the_same_input_and_seed_give_the_same_bytes_on_any_number_of_threads() {
    let desk = lab();
    let files = |flags| {
        desk.run(&format!("{SHORT_LAB} --parquet {flags}"));
        ["jobs.csv", "jobs.parquet", "summary.json", "report.html", "run.json"]
            .map(|name| fs::read(desk.path("out").join(name)).unwrap())
    };
    assert!(files("--threads 1") == files("--threads 3"));
    assert!(files("--threads 1")[0] != files("--seed 2")[0]);
}

#[test]
fn a_run_can_be_repeated_from_its_own_folder() {
    let desk = lab();
    desk.copy(&repository().join("tests/oracle/cases/22.05/reservation"), "site");
    for first in [&format!("{SHORT_LAB} --seed 5"), "--slurm site --trace site/jobs.txt --set partition.gpu.MaxTime=4"]
    {
        let jobs = desk.run(first);
        desk.write("again.toml", desk.read("out/scenario.toml"));
        assert!(jobs == desk.run("again.toml"), "{first}");
    }
}

#[test]
fn the_summary_fits_one_screen_and_json_is_one_object() {
    let desk = lab();
    let (text, warnings) = desk.succeed(&format!("run {SHORT_LAB}"));
    assert!(
        text.lines().count() <= 24 && text.lines().all(|line| line.chars().count() <= 100) && warnings.is_empty(),
        "{text}{warnings}"
    );
    let (json, _) = desk.succeed(&format!("run {SHORT_LAB} --json"));
    assert_eq!(json, desk.read("results/lab/summary.json"));
    let page = desk.read("results/lab/report.html");
    assert!(page.matches("<svg").count() == 10 && !page.contains("<script") && !page.contains("src="));
}

#[test]
fn earlier_results_survive_bad_input_and_strangers_files_survive_everything() {
    let desk = lab();
    desk.write("out/notes.txt", "mine").run(SHORT_LAB);
    let before = desk.read("out/jobs.csv");
    desk.refuse("run lab.toml --set PriorityMaxAge=soon --out out");
    assert_eq!(desk.read("out/jobs.csv"), before);
    desk.run(&format!("{SHORT_LAB} --no-report"));
    assert!(!desk.path("out/report.html").exists(), "an outdated report would be taken for this run's");
    desk.write("out/report.html", "mine").write("mine.csv", "a,b\n");
    assert!(desk.refuse(&format!("run {SHORT_LAB} --out out")).contains("gresim did not write it"));
    desk.refuse("generate lab.toml --out mine.csv");
    assert_eq!(["out/notes.txt", "out/report.html", "mine.csv"].map(|name| desk.read(name)), ["mine", "mine", "a,b\n"]);
}

#[test]
fn users_text_stays_text_in_cells_pages_and_charts() {
    let desk = lab();
    desk.write("jobs.txt", "0 @u 9 --job-name='=1+2' -A '<script>x</script>' -G1\n");
    let jobs = desk.run("lab.toml --trace jobs.txt --set 'name=<b>'");
    assert_eq!(jobs["'=1+2"]["user"], "'@u");
    let page = desk.read("out/report.html");
    assert!(!page.contains("<script") && !page.contains("<b>") && page.contains("&lt;script&gt;"));
}

#[test]
fn a_name_of_any_length_comes_back_whole_with_its_quotes_and_commas() {
    let names =
        ["a".into(), "a,b".into(), "say \"so\"".into(), "é".repeat(9), "\",".repeat(30_000), "z".repeat(65_000)];
    let (desk, row) = (lab(), |name: &String| format!("0 u 9 --job-name='{name}' -G1\n"));
    desk.write("jobs.txt", names.iter().map(row).collect::<String>()).run("lab.toml --trace jobs.txt --no-report");
    assert!(desk.rows("jobs.csv").iter().map(|job| &job["name"]).eq(&names));
}

#[test]
fn one_command_never_removes_anothers_files_or_a_users_edits() {
    let desk = Desk::new();
    desk.copy(&repository().join("traces/site"), "site").succeed("validate --slurm site --out out");
    desk.write("out/twin.toml", desk.read("out/twin.toml") + "# Mine.\n");
    desk.run("out/twin.toml");
    desk.succeed("compare --slurm site --vary PriorityWeightAge=0 --runs 2 --out out");
    assert!(desk.json("explain out 1")["remedies_not_tried_because"].is_null());
    assert!(
        desk.read("out/summary-run.json").contains("gpu_hours") && desk.read("out/report-run.html").contains("<svg")
    );
    assert!(desk.refuse("validate --slurm site --out out").contains("twin.toml: this file has been changed"));
    assert!(desk.read("out/twin.toml").ends_with("# Mine.\n"));
    desk.write("out/scenario.toml", format!("seed = 7\n{}", desk.read("out/scenario.toml"))).run("out/scenario.toml");
    assert_eq!(desk.summary()["seed"], 7);
}
