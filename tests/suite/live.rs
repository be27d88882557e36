//! Live mode, through the real nvml-wrapper and real child processes, against the stand-in driver.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::stand_in::{TWO_CARDS, alone};
use crate::support::{Desk, by_name, repository};

const MIXED: &str = "NVIDIA H200 NVL|GPU-aaaa|143771|
    NVIDIA H200 NVL|GPU-bbbb|143771|mig
    NVIDIA H200 NVL MIG 3g.71gb|MIG-b0|71424|slot=0
    NVIDIA H200 NVL MIG 1g.18gb|MIG-b3|16384|slot=3
    NVIDIA H100 NVL|GPU-cccc|95830|no-power
    NVIDIA L4|GPU-dddd|23000|forbidden
    NVIDIA L4|GPU-eeee|23000|lost";
const FIFO: &str = "trace = 'jobs.csv'\nSchedulerType = 'sched/builtin'\nDefMemPerCPU = 1\n";
const NODE: &str =
    "[nodes.n]\ncores = 8\nmemory = '1G'\ncards = [{ model = 'h200_nvl', count = 2, shards_per_card = 2 }]\n";

fn inventory(desk: &Desk, flags: &str) -> Value {
    serde_json::from_str(&desk.succeed(&format!("live inventory --json {flags}")).0).unwrap()
}

fn column(inventory: &Value, key: &str) -> Value {
    inventory["devices"].as_array().unwrap().iter().map(|device| device[key].clone()).collect()
}

fn wait_until(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
}

#[test]
fn without_a_driver_it_says_so_in_one_line() {
    let mut desk = Desk::new();
    desk.write("broken/libnvidia-ml.so.1", "not a library");
    let folder = desk.path("broken");
    desk.set("LD_LIBRARY_PATH", folder);
    for command in ["live inventory", "live calibrate", "live run any.toml"] {
        let output = desk.gresim(command);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
        assert!(message.contains("no NVIDIA driver"));
    }
}

#[test]
fn the_inventory_has_every_instance_and_leaves_unknown_what_is_refused() {
    let found = inventory(&Desk::with_gpus(MIXED), "");
    assert_eq!(column(&found, "uuid"), json!(["GPU-aaaa", "MIG-b0", "MIG-b3", "GPU-cccc"]));
    assert_eq!(column(&found, "memory_mib"), json!([143_771, 71_424, 16_384, 95_830]));
    assert_eq!(column(&found, "power_limit_watts"), json!([450.0, 450.0, 450.0, null]));
    assert_eq!(column(&found, "model"), json!(["h200_nvl", "h200_nvl", "h200_nvl", "h100_nvl"]));
    assert_eq!(found["notes"].as_array().unwrap().len(), 2);
    let without_symbols = inventory(&Desk::with_gpus(TWO_CARDS).with_old_driver(), "");
    assert_eq!(column(&without_symbols, "memory_mib"), json!([null, null]));
}

#[test]
fn the_inventorys_lines_load_and_agree_with_the_machine_until_it_changes() {
    for (gpus, devices) in [(MIXED, 4), (TWO_CARDS, 2)] {
        let desk = Desk::with_gpus(gpus);
        desk.write("jobs.csv", "submit,run_time,gres\n0,5,shard:1\n").succeed("live inventory --shards 4 --out box");
        for hardware in ["box/nodes.toml", "--slurm box"] {
            desk.run(&format!("{hardware} --trace jobs.csv"));
            let summary = desk.summary();
            assert_eq!(
                (&summary["hardware"]["schedulable_devices"], &summary["jobs"]["completed"]),
                (&json!(devices), &json!(1))
            );
        }
        assert_eq!(inventory(&desk, "--slurm box")["differences"], json!([]));
        desk.set_gpus(&gpus.replacen("H200 NVL", "L40S", 1));
        let differences = inventory(&desk, "--slurm box")["differences"].to_string();
        assert!(
            differences.contains("1 of gpu:nvidia_h200_nvl that this machine lacks")
                && differences.contains("lack GPU-aaaa")
        );
    }
}

#[test]
fn only_the_devices_that_were_given_are_used() {
    let mut desk = Desk::with_gpus(MIXED);
    for (visible, given) in [
        ("MIG-b3,GPU-cc", [false, false, true, true]),
        ("GPU-aaaa,-1,GPU-cccc", [true, false, false, false]),
        ("", [false; 4]),
    ] {
        assert_eq!(
            column(&inventory(desk.set("CUDA_VISIBLE_DEVICES", visible), ""), "given"),
            json!(given),
            "{visible}"
        );
    }
    assert!(desk.set("CUDA_VISIBLE_DEVICES", "GPU-aaaa").refuse("live calibrate --devices 2").contains("--devices"));
    assert!(desk.set("CUDA_VISIBLE_DEVICES", "0").refuse("live inventory").contains("different GPU models"));

    let desk = Desk::with_gpus(&TWO_CARDS.replacen("143771|", "143771|busy", 1));
    desk.write("s.toml", FIFO).write("jobs.csv", "submit,run_time,gres\n0,1,gpu:1\n0,1,gpu:1\n");
    let (_, warnings) = desk.succeed("live run s.toml --out out --speed-up 20 --command 'echo $CUDA_VISIBLE_DEVICES'");
    assert!(warnings.contains("GPU-aaaa is left alone"));
    assert_eq!(desk.read("out/output.log"), "GPU-bbbb\nGPU-bbbb\n");
    assert!(desk.write("s.toml", [FIFO, NODE].concat()).refuse("live run s.toml").contains("needs 2 of gpu:h200_nvl"));
}

#[test]
fn a_live_run_starts_what_the_simulation_starts_and_holds_no_device_twice() {
    let (_turn, desk) = (alone(), Desk::with_gpus(TWO_CARDS));
    // Ends lie half a second of wall time apart, or more.
    let jobs = "name,user,submit,run_time,time_limit,gres\na,ana,0,100,600,gpu:1\nb,ben,0,50,600,shard:1\nc,ana,0,150,600,shard:1
        d,ben,10,100,600,gpu:2\ne,ana,20,50,600,shard:2\n$(f),ben,20,900,60,gpu:1\ncrash,ana,20,1,600,gpu:1\n";
    let job = r#"for uuid in $(echo $CUDA_VISIBLE_DEVICES | tr , ' '); do echo "take $uuid $GRESIM_JOB_NAME"; done
        trap 'for uuid in $(echo $CUDA_VISIBLE_DEVICES | tr , " "); do echo "give $uuid $GRESIM_JOB_NAME"; done' EXIT
        trap 'exit 1' TERM
        [ "$GRESIM_JOB_NAME" != crash ] && sleep $GRESIM_RUN_SECONDS"#;
    desk.write("s.toml", [FIFO, NODE].concat()).write("jobs.csv", jobs).write("job.sh", job);
    desk.succeed("live run s.toml --speed-up 50 --command 'sh job.sh' --out out");
    let (live, figures, log) =
        (by_name(desk.rows("jobs.csv")), desk.summary()["live"].clone(), desk.read("out/output.log"));
    assert_eq!((&figures["same_order"], &figures["same_devices"]), (&json!(true), &json!(7)), "{figures}");
    assert_eq!(
        [&live["$(f)"]["outcome"], &live["crash"]["outcome"], &live["d"]["outcome"]],
        ["timeout", "failed", "completed"]
    );
    assert!(desk.read("out/report.html").contains("Live beside simulated"));

    let (simulated, mut holders) = (desk.run("s.toml"), Vec::new());
    let events = log.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    for event in events {
        match event[..] {
            ["take", uuid, name] => {
                assert!(simulated[name]["gpus"][3..].contains(if uuid == "GPU-aaaa" { "0" } else { "1" }), "{log}");
                holders.push((uuid, name));
                let units = |name: &str| simulated[name]["shares"].replace('0', "2").parse::<u32>().unwrap();
                assert!(
                    holders.iter().filter(|held| held.0 == uuid).map(|held| units(held.1)).sum::<u32>() <= 2,
                    "{log}"
                );
            }
            ["give", uuid, name] => holders.retain(|held| *held != (uuid, name)),
            _ => {}
        }
    }
    assert_eq!((log.matches("take").count(), holders.len()), (8, 0), "{log}");
}

#[test]
fn under_mig_utilisation_is_unknown_and_the_cards_energy_counts_once() {
    let desk = Desk::with_gpus(MIXED);
    desk.write("s.toml", FIFO)
        .write("jobs.csv", "submit,run_time,gres,class\n0,10,gpu:3g.71gb:1,fp64\n0,10,gpu:1g.18gb:1,\n");
    desk.succeed("live run s.toml --devices 1 --speed-up 20 --out out");
    let (summary, samples) = (desk.summary(), desk.rows("samples.csv"));
    assert_eq!(summary["jobs"]["completed"], 2);
    assert!(
        samples.len() >= 4
            && samples.iter().all(|row| row["utilisation_percent"].is_empty() && row["memory_used_mib"] == "5")
    );
    let (all, one) = (&summary["live"]["energy_joules"], &summary["live"]["devices"][1]["card_energy_joules"]);
    assert!(all.as_f64().unwrap() > 0.0 && all == one);
}

/// One job has ended, and the second runs with a daemon that ignores SIGTERM. Gives their process ids.
fn run_with_a_daemon(desk: &Desk) -> (Child, Vec<String>) {
    let job = "[ $GRESIM_JOB_NAME = short ] && exit 0
        (setsid sh -c 'trap \"\" TERM; echo $$ >> pids; while :; do sleep 1; done' &)
        echo $$ >> pids; exec sleep 100";
    let jobs = "name,submit,run_time,gres\nshort,0,1,gpu:2\nlong,0,9000,gpu:1\nnext,0,1,gpu:2\n";
    desk.write("s.toml", [FIFO, NODE].concat()).write("jobs.csv", jobs).write("job.sh", job).write("pids", "");
    let mut command = desk.command("live run s.toml --speed-up 20 --command 'sh job.sh' --out out");
    let gresim = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| desk.read("pids").lines().count() == 2);
    (gresim, desk.read("pids").lines().map(String::from).collect())
}

#[test]
fn ctrl_c_or_a_lost_card_leaves_no_process_and_keeps_the_results_so_far() {
    for (is_lost, outcome) in [(false, "cancelled"), (true, "node_fail")] {
        let desk = Desk::with_gpus(TWO_CARDS);
        let (mut gresim, pids) = run_with_a_daemon(&desk);
        if is_lost {
            desk.set_gpus(&TWO_CARDS.replacen("143771|", "143771|lost", 1));
        } else {
            rustix::process::kill_process(rustix::process::Pid::from_child(&gresim), rustix::process::Signal::INT)
                .unwrap();
        }
        assert_eq!(gresim.wait().unwrap().code(), Some(1));
        assert!(!pids.iter().any(|pid| is_alive(pid)));
        let jobs = by_name(desk.rows("jobs.csv"));
        assert_eq!(["short", "long", "next"].map(|name| &jobs[name]["outcome"]), ["completed", outcome, "pending"]);
    }
}

#[test]
fn even_a_killed_gresim_leaves_no_process() {
    let desk = Desk::with_gpus(TWO_CARDS);
    let (mut gresim, pids) = run_with_a_daemon(&desk);
    gresim.kill().and_then(|()| gresim.wait()).unwrap();
    wait_until(|| !pids.iter().any(|pid| is_alive(pid)));
}

#[test]
fn a_job_dies_with_its_supervisor_even_if_gresim_is_killed_in_the_same_moment() {
    use rustix::process::{Pid, Signal, kill_process};
    for kills_gresim in [false, true] {
        let desk = Desk::with_gpus(TWO_CARDS);
        let (mut gresim, pids) = run_with_a_daemon(&desk);
        let status = |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let parent = |pid: &str| status(pid).rsplit(") ").next().unwrap().split(' ').nth(1).unwrap().to_owned();
        let elders = std::iter::successors(Some(pids[0].clone()), |pid| Some(parent(pid)));
        let supervisor = elders.take_while(|pid| *pid != gresim.id().to_string()).last().unwrap();
        let victims = [Pid::from_raw(supervisor.parse().unwrap()), kills_gresim.then(|| Pid::from_child(&gresim))];
        for signal in [Signal::STOP, Signal::KILL] {
            victims.iter().flatten().for_each(|&victim| kill_process(victim, signal).unwrap());
        }
        wait_until(|| !pids.iter().any(|pid| is_alive(pid)));
        gresim.kill().and_then(|()| gresim.wait()).unwrap();
    }
}

#[test]
fn calibrating_adds_to_the_file_and_a_later_timing_of_a_card_is_the_one_used() {
    let desk = Desk::with_gpus(TWO_CARDS);
    let calibrate = |device: u32| {
        desk.succeed(&format!(
            "live calibrate --devices {device} --kernels fp64 --samples 1 --sample-seconds 0.01 --out c.toml"
        ))
    };
    calibrate(0);
    let edited = desk.read("c.toml") + "# The left one.\n";
    desk.write("c.toml", &edited);
    calibrate(1);
    assert!(desk.read("c.toml").strip_prefix(&edited).is_some_and(|added| added.contains("GPU-bbbb")));

    let card = |model: &str, rate: u32| {
        format!(
            "[[card]]\nname = '{model}'\nmodel = '{model}'\nuuid = '{model}'\ntiming = [{{ load = 'fp64', rate = {rate}, unit = 'x' }}]\n"
        )
    };
    desk.write("c.toml", format!("format = 1\n{}{}{}", card("l4", 1), card("h200_nvl", 9), card("h200_nvl", 4)));
    desk.write("s.toml", [FIFO, "run_times_on = 'l4'\n", NODE].concat())
        .write("jobs.csv", "submit,run_time,gres,class\n0,100,gpu:1,fp64\n");
    desk.run("s.toml --calibration c.toml");
    assert_eq!(desk.summary()["speeds"][0]["card_ratio"]["value"], 4.0);
}

#[test]
fn an_h200_sxm_tells_how_an_h200_nvl_divides_and_not_how_fast_it_is() {
    let desk = Desk::new();
    let timings = "[{ load = 'fp64', rate = 30, unit = 'x' }, { load = 'fp64', profile = '3g.71gb', rate = 12, unit = 'x' }, \
        { load = 'fp64', copies = 4, rate = 6, unit = 'x' }]";
    desk.write(
        "c.toml",
        format!("format = 1\n[[card]]\nname = 'NVIDIA H200'\nmodel = 'h200_sxm'\ntiming = {timings}\n"),
    );
    let node = "run_times_on = 'l4'\nclass.fp64.fills = 1\nnodes.n = { cores = 8, memory = '1G', cards = [{ model = 'h200_nvl', mig = { '3g.71gb' = 1 } }] }";
    desk.write("s.toml", [FIFO, node].concat()).write("jobs.csv", "submit,run_time,gres,class\n0,100,gpu:1,fp64\n");
    desk.run("s.toml --calibration c.toml");
    let speed = &desk.summary()["speeds"][0];
    assert_eq!(
        speed["slice_ratio"],
        json!({ "value": 12.0 / 30.0, "basis": "measured", "measured_on": ["NVIDIA H200"] })
    );
    assert_eq!(speed["card_ratio"]["measured_on"], json!([]));
    desk.write("s.toml", desk.read("s.toml").replace("mig = { '3g.71gb' = 1 }", "shards_per_card = 4"))
        .run("s.toml --calibration c.toml");
    assert_eq!(desk.summary()["speeds"][0]["throughput_in_turns"]["measured_on"], json!(["NVIDIA H200"]));
}

#[test]
fn each_job_is_simulated_with_the_overhead_that_it_reported() {
    let (_turn, mut desk) = (alone(), Desk::with_gpus(TWO_CARDS));
    let classes = "class.fp64.gpu_memory = '1G'\nclass.training.gpu_memory = '9G'\n";
    let jobs = "name,submit,run_time,gres,class\nsmall,0,10,gpu:2,fp64\nlarge,0,10,gpu:2,training\n";
    desk.set("STAND_IN_SECONDS_PER_GIB", "0.25")
        .write("s.toml", [FIFO, classes, NODE].concat())
        .write("jobs.csv", jobs);
    desk.succeed("live run s.toml --speed-up 50 --out out");
    let jobs = by_name(desk.rows("comparison.csv"));
    // Allocating 8 GiB takes the stand-in 2 s, which the speed-up makes 100.
    assert!(jobs["large"]["overhead_seconds"].parse::<f64>().unwrap() > 2.0, "{jobs:?}");
    assert!(
        crate::support::number(&jobs["large"], "simulated_end")
            - crate::support::number(&jobs["large"], "simulated_start")
            > 100
    );
}

#[test]
fn an_idle_mps_server_is_no_stranger() {
    let desk = Desk::with_gpus("NVIDIA H200 NVL|GPU-aaaa|143771|mps-server");
    assert_eq!(column(&inventory(&desk, ""), "other_processes"), json!([0]));
}

#[test]
fn a_stranger_spoils_only_the_timing_that_it_meets_and_no_earlier_calibration() {
    let desk = Desk::with_gpus(TWO_CARDS);
    desk.succeed("live calibrate --class fp64 --samples 1 --command true --out c.toml");
    let whole = desk.read("c.toml");
    let intruder = "[ $GRESIM_COPY != 1 ] || sed -i s/143771./\\&busy/ gpus";
    desk.write("job.sh", intruder).refuse("live calibrate --class fp64 --samples 1 --command 'sh job.sh' --out c.toml");
    assert_eq!((desk.read("c.toml"), desk.read("c.partial.toml").matches("[[card.timing]]").count()), (whole, 1));
    desk.write("s.toml", [FIFO, NODE].concat()).write("jobs.csv", "submit,run_time\n0,1\n");
    assert!(
        desk.refuse("run s.toml --calibration c.toml --calibration c.partial.toml").contains("another unit or command")
    );
}

#[test]
fn a_wrong_kernel_reports_no_speed() {
    for kernel in ["fp32", "fp64", "tensor", "bandwidth"] {
        let mut desk = Desk::with_gpus(TWO_CARDS);
        let message = desk
            .set("STAND_IN_WRONG", kernel)
            .refuse(&format!("live calibrate --kernels {kernel} --sample-seconds 0.01"));
        assert!(
            message.contains("gave a wrong result") && !desk.path("results/calibration.toml").exists(),
            "{message}"
        );
    }
}

#[test]
fn a_calibrated_command_changes_run_times_and_is_never_written_over_a_strangers_file() {
    let (_turn, desk) = (alone(), Desk::with_gpus(MIXED));
    let command =
        "--class mine --samples 1 --command 'case $CUDA_VISIBLE_DEVICES in MIG*) sleep 1.2;; *) sleep 0.3;; esac'";
    desk.succeed(&format!("live calibrate --devices 0,MIG-b0 {command}"));
    let node = "class.mine.limited_by = 'host'\n[nodes.n]\ncores = 8\nmemory = '1G'\ncards = [{ model = 'h200_nvl', mig = { '3g.71gb' = 1 } }]";
    desk.write("s.toml", [FIFO, node].concat())
        .write("jobs.csv", "name,submit,run_time,gres,class\nx,0,100,gpu:1,mine\n");
    let end = |flags: &str| crate::support::number(&desk.run(&format!("s.toml {flags}"))["x"], "end");
    assert!(end("") < 105 && end("--calibration results/calibration-mine.toml") > 200);
    assert!(desk.refuse(&format!("live calibrate {command} --out s.toml")).contains("gresim did not write it"));
}

/// Only that the script works. Its verdict on a stand-in, under a loaded test runner, means nothing.
#[test]
fn the_hardware_script_runs_its_three_parts() {
    let (_turn, mut desk) = (alone(), Desk::with_gpus(TWO_CARDS));
    let mut script =
        desk.set("SAMPLE_SECONDS", "0.02").set("SPEED_UP", "300").program(&repository().join("tests/hardware/check"));
    let output = script.args([env!("CARGO_BIN_EXE_gresim"), "checked"]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("48 of 48 jobs completed"), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(desk.read("checked/NVIDIA-H200-NVL-GPU-aaaa/calibration.toml").matches("[[card.timing]]").count(), 12);
}
