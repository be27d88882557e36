//! `size` and `tune`, on cases whose answers are known.

use crate::support::{Desk, Row, number, read_rows, repository};

const BOTH_OFFERS: &str = "duration = '6w'\nruns = 4\nrun_times_on = 'h200_nvl'\n\
    offer = { h200_nvl_x8 = { price = 300_000, most = 2 }, rtx_pro_6000_x4 = { price = 60_000, most = 4 } }\n";

fn sized(scenario: &str, flags: &str) -> (Desk, serde_json::Value) {
    let desk = Desk::new();
    let found = desk.write("s.toml", scenario).json(&format!("size s.toml {flags} --out out"));
    (desk, found)
}

#[test]
fn size_gives_erlangs_number_of_servers() {
    let (load, mean_service, within) =
        (1000.0 / 604_800.0 * 3600.0 / std::f64::consts::LN_2, 3600.0 / std::f64::consts::LN_2, 1800.0);
    let late = |servers: u32| {
        let spare = f64::from(servers) - load;
        crate::generator::erlang_c_wait(servers, load, mean_service) * spare / mean_service
            * (-spare * within / mean_service).exp()
    };
    let expected = (9..).find(|&servers| late(servers) <= 0.07).unwrap();
    let (_, found) = sized(
        "duration = '20w'\nruns = 4\npolicy = 'fcfs'\nusers.all = { preset = 'poisson', count = 1, jobs_per_week = 1000, run_time = '1h' }\n\
         offer.one = { price = 5000, cores = 8, memory = '64G', cards = [{ model = 'l4' }], layouts = [] }\npromise.all = { start_within = '30m', kept = '93%' }",
        "",
    );
    assert_eq!(found["winner"]["buy"]["one"], expected, "{}", found["recommendation"]);
}

#[test]
fn size_picks_h200_for_fp64_and_sliced_rtx_for_notebooks_and_writes_a_sound_folder() {
    let (desk, found) = sized(
        &format!("{BOTH_OFFERS}users.chem = {{ preset = 'fp64', count = 8 }}\npromise.chem.result_within = '2d'"),
        "",
    );
    assert_eq!(found["winner"]["buy"], serde_json::json!({ "h200_nvl_x8": 1, "rtx_pro_6000_x4": 0 }));
    desk.succeed("check --slurm out/slurm --strict");
    let (desk, found) = sized(
        &format!("{BOTH_OFFERS}users.nb = {{ preset = 'notebook', count = 60 }}\npromise.nb.start_within = '5m'"),
        "",
    );
    assert_eq!(found["winner"]["buy"], serde_json::json!({ "h200_nvl_x8": 0, "rtx_pro_6000_x4": 1 }));
    assert!(
        found["winner"]["policy"][0].as_str().unwrap().contains("1g.24gb")
            && desk.read("out/slurm/mig-parted.yaml").contains("1g.24gb")
    );
    desk.succeed("check --slurm out/slurm --strict");
}

#[test]
fn the_search_agrees_with_trying_everything_in_a_fifth_of_the_runs() {
    let scenario = "duration = '4w'\nruns = 6\npolicy = 'fcfs'\nusers.all = { preset = 'poisson', count = 1, jobs_per_week = 700, run_time = '1h', any_partition = true }\n\
        [offer]\none = { price = 5000, most = 6, cores = 8, memory = '64G', cards = [{ model = 'l4' }], layouts = [] }\n\
        four = { price = 17000, most = 4, cores = 32, memory = '256G', cards = [{ model = 'l4', count = 4 }], layouts = [] }\n\
        [promise]\nall = { start_within = '30m', kept = '92%' }";
    let [searched, all] = ["", "--exhaustive"].map(|flags| sized(scenario, flags).1);
    assert!(searched["winner"]["buy"] == all["winner"]["buy"] && searched["winner"]["price"].as_f64() > Some(0.0));
    println!("{} runs against {}", searched["search_runs"], all["search_runs"]);
    assert!(searched["search_runs"].as_u64().unwrap() * 5 <= all["search_runs"].as_u64().unwrap());
}

#[test]
fn a_conflict_is_said_plainly_with_the_nearest_miss() {
    let people =
        format!("{BOTH_OFFERS}users.chem = {{ preset = 'fp64', count = 8 }}\npromise.chem.result_within = '2d'");
    for (budget, words) in
        [(1000, "too small for any offer"), (70_000, "nearest miss is to buy 1 server with 4 RTX PRO 6000")]
    {
        let (desk, found) = sized(&people, &format!("--set purchase.budget={budget}"));
        assert!(
            found["winner"].is_null() && found["recommendation"].as_str().unwrap().contains(words),
            "{}",
            found["recommendation"]
        );
        assert!(!desk.path("out/slurm").exists());
    }
    let (_, found) = sized(&people, "--set purchase.owned.h200_nvl_x8=1");
    assert!(found["recommendation"].as_str().unwrap().starts_with("Buy nothing"));
    assert!(
        Desk::new()
            .write("s.toml", people.replace("promise.chem", "promise.chen"))
            .refuse("size s.toml")
            .contains("s.toml:6")
    );
}

fn case(name: &str) -> std::path::PathBuf {
    repository().join("tests/oracle/tuned").join(name)
}

#[test]
#[cfg(unix)]
fn tune_restores_fair_share_as_real_slurm_then_did() {
    let desk = Desk::new();
    desk.copy(&case("before"), "site");
    let found = desk.json("tune --slurm site --trace site/jobs.txt --out out");
    let error = |side: &str| found["share_error"][side]["mean"].as_f64().unwrap();
    assert!(error("proposed") < error("present") / 3.0, "{found:#}");
    let patched =
        desk.program("patch".as_ref()).args(["-d", "site", "-p1", "-i", "../out/slurm.conf.patch"]).output().unwrap();
    assert!(
        patched.status.success()
            && desk.read("site/slurm.conf") == std::fs::read_to_string(case("after/slurm.conf")).unwrap()
    );
    // Of the jobs that started while both groups were still submitting.
    let modest_share = |jobs: Vec<Row>| {
        let early: Vec<_> = jobs.iter().filter(|job| number(job, "start") < 200).collect();
        early.iter().filter(|job| job["name"].starts_with("bob")).count() as f64 / early.len() as f64
    };
    let predicted = modest_share(desk.run("--slurm site --trace site/jobs.txt").into_values().collect());
    let [before, after] = ["before", "after"].map(|name| modest_share(read_rows(&case(name).join("expected.csv"))));
    println!("{before} before and {after} after, where {predicted} was predicted");
    assert!(before < 0.3 && (after - 0.5).abs() < 0.1 && (after - predicted).abs() < 0.06);
}

#[test]
fn tune_writes_no_patch_where_nobody_waits() {
    let desk = Desk::new();
    desk.copy(&case("before"), "site")
        .write("few.txt", "0 alice 50 -J a --gres=gpu:1\n900 bob 50 -J b --gres=gpu:1 -c 8");
    desk.succeed("tune --slurm site --trace site/jobs.txt --runs 3 --out out");
    let (text, _) = desk.succeed("tune --slurm site --trace few.txt --out out");
    assert!(text.contains("no contention") && !desk.path("out/slurm.conf.patch").exists(), "{text}");
}

#[test]
fn a_promise_that_no_job_tests_is_refused_and_work_with_no_class_gets_whole_cards() {
    let course = format!(
        "{BOTH_OFFERS}users.c = {{ preset = 'course', count = 200, terms = '30' }}\npromise.c.all_start_within = '5m'"
    );
    assert!(Desk::new().write("s.toml", course).refuse("size s.toml").contains("there is no job to which the promise"));
    let (_, found) =
        sized(&format!("{BOTH_OFFERS}users.p = {{ preset = 'poisson', count = 1, gpu_hours_per_week = 1000 }}"), "");
    assert_eq!(found["winner"]["buy"]["rtx_pro_6000_x4"], 2);
}

#[test]
fn owned_servers_need_no_quote_and_are_never_bought() {
    let scenario = format!(
        "{BOTH_OFFERS}users.p = {{ preset = 'poisson', count = 1, gpu_hours_per_week = 1000 }}\n\
         nodes.old = {{ cores = 32, memory = '256G', cards = [{{ model = 'l40s', count = 4 }}] }}\n"
    );
    // The work keeps six GPUs busy, so twelve are plenty and four are too few.
    let (_, found) = sized(&format!("{scenario}purchase.owned.old = 3"), "");
    assert_eq!(found["winner"]["buy"], serde_json::json!({ "h200_nvl_x8": 0, "rtx_pro_6000_x4": 0 }));
    let (_, found) = sized(
        &format!("{}purchase.owned.old = 1", scenario.replace("offer = {", "offer = { old = { price = 0 },")),
        "",
    );
    assert_eq!(found["winner"]["buy"]["rtx_pro_6000_x4"], 1, "{}", found["recommendation"]);
}

#[test]
fn a_budget_that_is_far_too_small_is_told_what_would_be_enough() {
    // The work keeps 4.5 GPUs busy. The budget buys two, and no fewer than five can keep up.
    let (_, found) = sized(
        "duration = '8w'\nruns = 4\npurchase.budget = 10_000\nusers.p = { preset = 'poisson', count = 1, gpu_hours_per_week = 750 }\n\
         offer.one = { price = 5000, cores = 8, memory = '64G', cards = [{ model = 'l4' }], layouts = [] }",
        "",
    );
    let answer = found["recommendation"].as_str().unwrap();
    assert!(answer.contains("budget of USD 10,000"), "{answer}");
    assert!([5, 6].iter().any(|count| answer.contains(&format!("{count} x one would keep the promises"))), "{answer}");
}

/// Two types with four GPUs each. One group can use only the first, for 300 GPU-hours a week. That type is two thirds
/// full, at 448 GPU-hours, when the other group sends 148 of its 500 there.
#[test]
fn people_with_a_choice_keep_off_the_gpus_that_others_fill() {
    let desk = Desk::new();
    desk.write(
        "s.toml",
        "duration = '20w'\nruns = 1\nmake_do = true\n[nodes]\n\
         a = { cores = 64, memory = '512G', cards = [{ model = 'a100_80gb', count = 4 }] }\n\
         b = { cores = 64, memory = '512G', cards = [{ model = 'l40s', count = 4 }] }\n[users]\n\
         tied = { preset = 'poisson', count = 1, gpu_hours_per_week = 300, device = 'a100_80gb' }\n\
         free = { preset = 'poisson', count = 1, gpu_hours_per_week = 500 }",
    );
    for (flags, expected) in [("", 148.0 / 500.0), ("--set users.free.speed_matters=1", 0.5)] {
        desk.run(&format!("s.toml {flags}"));
        let jobs: Vec<_> = desk.rows("jobs.csv").into_iter().filter(|job| job["user"].starts_with("free")).collect();
        let on_first = jobs.iter().filter(|job| job["nodes"] == "a1").count() as f64 / jobs.len() as f64;
        assert!((on_first - expected).abs() < 0.03, "{flags}: {on_first}");
    }
}
