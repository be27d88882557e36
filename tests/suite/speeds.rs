//! Run times that follow the device and the neighbours. Expected values come from datasheets and published measurements.

use std::collections::BTreeMap;

use crate::support::{Desk, Row, number};

/// Each job is `name,user,submit,gres,class`, and would take 10,000 s on its class's card.
fn run(desk: &Desk, settings: &str, cards: &str, jobs: &[&str]) -> BTreeMap<String, Row> {
    let node = format!("[nodes.n]\ncores = 64\nmemory = '64G'\ncards = [{cards}]");
    desk.write("s.toml", format!("trace = 'jobs.csv'\npolicy = 'fcfs'\nDefMemPerCPU = 1\n{settings}\n{node}"));
    let rows: String = jobs.iter().map(|job| format!("{job},10000\n")).collect();
    desk.write("jobs.csv", format!("name,user,submit,gres,class,run_time\n{rows}")).run("s.toml")
}

fn speed(job: &Row) -> f64 {
    10_000.0 / (number(job, "end") - number(job, "start")) as f64
}

fn assert_near(found: f64, expected: f64, margin: f64) {
    assert!((found - expected).abs() <= margin, "{found} is not {expected} ± {margin}");
}

#[test]
fn fp64_crawls_on_an_rtx_pro_6000_and_a_job_with_no_class_keeps_its_time() {
    let classes = "class.double.limited_by = 'fp64'\nclass.half = { limited_by = 'fp32', busy = 0.5 }";
    let jobs = ["a,u,0,gpu:1,double", "b,u,0,gpu:1,half", "c,u,0,gpu:1,notebook", "d,u,0,gpu:1,"];
    let jobs = run(&Desk::new(), classes, "{ model = 'rtx_pro_6000', count = 4 }", &jobs);
    // 1.9 against 30 TFLOPS; and 120 against 60 for the half of the time that is spent on the card.
    for (name, expected) in [("a", 1.9 / 30.0), ("b", 1.0 / 0.75), ("c", 1.0), ("d", 1.0)] {
        assert_near(speed(&jobs[name]), expected, 1e-4);
    }
}

/// NJIT's Wulver documentation, on an A100 80 GB. `fills` is set from the 1g column, which predicts the other two.
#[test]
fn slices_run_as_they_were_measured_to() {
    for (fills, measured) in
        [(1.0, [0.14, 0.28, 0.42]), (0.13 / 0.24, [0.24, 0.48, 0.76]), (0.13 / 0.36, [0.36, 0.68, 0.97])]
    {
        let class = format!("class.x = {{ limited_by = 'tensor', fills = {fills}, run_times_on = 'a100_80gb' }}");
        let card = "{ model = 'a100_80gb', mig = { '1g.10gb' = 1, '2g.20gb' = 1, '3g.40gb' = 1 } }";
        let jobs = run(
            &Desk::new(),
            &class,
            card,
            &["1,u,0,gpu:1g.10gb:1,x", "2,u,0,gpu:2g.20gb:1,x", "3,u,0,gpu:3g.40gb:1,x"],
        );
        jobs.values().zip(measured).for_each(|(job, measured)| assert_near(speed(job), measured, 0.05));
    }
}

/// Colfax Research, on an A30 cut in four or shared by four.
#[test]
fn small_kernels_lose_nothing_on_a_slice_and_most_of_their_speed_in_turns() {
    let classes = "run_times_on = 'a30'\nclass.copy.limited_by = 'bandwidth'\nclass.small = { limited_by = 'tensor', fills = 0.2 }";
    for (class, sharing, gres, measured) in [
        ("copy", "mig = { '1g.6gb' = 4 }", "gpu", 0.25),
        ("small", "mig = { '1g.6gb' = 4 }", "gpu", 0.98),
        ("copy", "shards_per_card = 4", "shard", 0.20),
        ("small", "shards_per_card = 4", "shard", 0.21),
    ] {
        let job = format!("x,u,0,{gres}:1,{class}");
        let jobs = run(&Desk::new(), classes, &format!("{{ model = 'a30', {sharing} }}"), &[job.as_str(); 4]);
        assert_near(speed(&jobs["x"]), measured, 0.025);
    }
}

#[test]
fn neighbours_slow_a_job_only_while_they_are_there() {
    let jobs = ["first,u,0,shard:1,x", "second,u,5000,shard:1,x"];
    let jobs = run(&Desk::new(), "class.x.limited_by = 'fp32'", "{ model = 'h200_nvl', shards_per_card = 2 }", &jobs);
    let together = 5000.0 * 2.0 / 0.82;
    assert_near(number(&jobs["first"], "end") as f64, 5000.0 + together, 1.0);
    assert_near(number(&jobs["second"], "end") as f64, 10_000.0 + together, 1.0);
}

#[test]
fn under_mps_one_users_jobs_run_together_and_two_users_take_turns() {
    let (class, card) =
        ("class.x = { limited_by = 'fp32', fills = 0.5 }", "{ model = 'h200_nvl', mps_per_card = 100 }");
    for (other, expected) in [("b,ana,0,mps:50,x", 1.0), ("b,ben,0,mps:50,x", 0.82 / 2.0)] {
        assert_near(speed(&run(&Desk::new(), class, card, &["a,ana,0,mps:50,x", other])["a"]), expected, 1e-3);
    }
    assert_near(speed(&run(&Desk::new(), class, card, &["a,ana,0,mps:25,x"])["a"]), 0.5, 1e-3);
}

#[test]
fn a_job_fails_where_it_cannot_run() {
    let cards = "{ model = 'rtx_pro_6000', shards_per_card = 4 }, { model = 'h200_nvl', mig = { '1g.18gb' = 7 } }";
    let jobs = [
        "fits,u,0,shard:1,training",
        "crowded,u,1,shard:1,training",
        "pair,u,2,gpu:1g.18gb:2,tests",
        "large,u,3,gpu:1g.18gb:1,training",
        "picky,u,4,gpu:1g.18gb:1,notebook",
    ];
    let desk = Desk::new();
    let jobs = run(&desk, "class.notebook.not_on = ['mig']", cards, &jobs);
    let failures = ["fits", "crowded", "pair", "large", "picky"].map(|name| jobs[name]["failure"].as_str());
    assert_eq!(failures, ["", "out_of_gpu_memory", "nccl_on_mig", "out_of_gpu_memory", "unsuitable_device"]);
    assert_eq!(desk.summary()["jobs"]["failed"], 4);
}

#[test]
fn a_card_draws_between_idle_and_its_limit() {
    let (desk, hours) = (Desk::new(), 10_000.0 / 3600.0);
    let settings = "cards.h200_nvl.idle_watts = 100\nclass.x = { limited_by = 'fp32', busy = 0.5 }";
    run(&desk, settings, "{ model = 'h200_nvl', count = 2 }", &["a,u,0,gpu:1,x", "unknown,u,0,gpu:1,"]);
    let energy = &desk.summary()["card_energy"];
    assert_near(energy["least_kwh"].as_f64().unwrap(), (0.35 + 0.1) * hours, 1e-6);
    assert_near(energy["most_kwh"].as_f64().unwrap(), (0.35 + 0.6) * hours, 1e-6);
}

#[test]
fn a_calibration_replaces_the_datasheets_ratio_and_the_report_names_its_cards() {
    let desk = Desk::new();
    desk.copy(&crate::support::repository().join("tests/stored"), ".");
    let settings = "calibration = 'calibration-1.toml'\nclass.x = { limited_by = 'fp64', when = { user = 'u' } }";
    let jobs = ["alone,u,0,gpu:1,", "shared,u,0,shard:1,", "beside,u,0,shard:1,", "other,v,0,gpu:1,"];
    let jobs = run(&desk, settings, "{ model = 'rtx_pro_6000', count = 3, shards_per_card = 2 }", &jobs);
    for (name, expected) in [("alone", 2.0 / 20.0), ("shared", 0.9 / 20.0), ("other", 1.0)] {
        assert_near(speed(&jobs[name]), expected, 1e-4);
    }
    assert!(desk.read("out/report.html").contains("0.10, measured on Example H200 and Example RTX"));
    assert!(desk.succeed("run s.toml --set class.x.when.user=nobody").1.contains("is given to no job"));
    let (_, warnings) = desk.succeed("run out/scenario.toml --set run_times_on=a30 --out again");
    assert!(warnings.contains("their ratio is not measured") && desk.read("again/report.html").contains("assumed"));
    desk.write("calibration-1.toml", desk.read("calibration-1.toml").replace("format = 1", "format = 2"));
    assert!(desk.refuse("run s.toml").contains("calibration-1.toml:2: format: format 2 is from a newer gresim"));
}

#[test]
fn a_generated_trace_keeps_its_classes_and_its_people_avoid_devices_that_fail_them() {
    let desk = Desk::new();
    let node =
        "[nodes.n]\ncores = 64\nmemory = '64G'\ncards = [{ model = 'l4', count = 4 }, { model = 'l40s', count = 4 }]";
    desk.write(
        "s.toml",
        format!("runs = 1\nrun_times_on = 'h200_nvl'\nusers.a = {{ preset = 'fine-tuning', count = 3 }}\n{node}"),
    );
    let generated = desk.run("s.toml");
    assert!(generated.values().all(|job| job["class"] == "fine-tuning" && job["failure"].is_empty()));
    desk.succeed("generate s.toml --out trace.csv");
    assert_eq!(desk.run("s.toml --trace trace.csv"), generated);
}

#[test]
fn each_built_in_class_lies_inside_its_published_range_at_either_end() {
    // The RTX PRO 6000 against the H200: the lowest and highest ratio in the sources of docs/speed.md.
    let ranges = [
        ("fine-tuning", 0.43, 0.88),
        ("training", 0.43, 0.88),
        ("inference", 0.37, 0.99),
        ("molecular-dynamics", 0.99, 1.47),
        ("fp64", 0.08, 0.13),
    ];
    for (class, low, high) in ranges {
        let at = |end: &str| {
            let jobs = run(
                &Desk::new(),
                &format!("card_speeds = '{end}'"),
                "{ model = 'rtx_pro_6000' }",
                &[&format!("a,ann,0,gpu:1,{class}")],
            );
            speed(&jobs["a"])
        };
        assert_near(at("low"), low, 0.005);
        assert_near(at("high"), high, 0.005);
        assert!((low..high).contains(&at("typical")), "{class}");
    }
}
