//! Checks against other people's data, which cannot ship with gresim. They read the folder named by `GRESIM_DATA`.

use std::path::PathBuf;

use crate::support::{Desk, Row, number, repository};

const FOX: &str = "--fields JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,ElapsedRaw,\
    ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,Suspended,SystemCPU,TimelimitRaw,UserCPU,\
    NodeList,Partition,AllocTRES,Priority,JobName";
const BUFFALO: &str = "--fields JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,\
    ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName";

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("GRESIM_DATA").expect("set GRESIM_DATA")).join(name)
}

#[test]
#[ignore = "needs GRESIM_DATA"]
fn easy_gives_the_published_waits_and_every_start_of_pyss() {
    for (log, jobs, mean_wait, slowdown) in [
        ("RICC-2010-2", 447_782, 22_502.92, 214.491),
        ("SDSC-SP2-filtered", 54_006, 20_497.76, 87.870),
        ("KTH-SP2", 28_481, 6836.87, 92.577),
    ] {
        let desk = Desk::new();
        desk.succeed(&format!(
            "run --trace '{}' --policy easy --no-report --out out",
            data(&format!("swf/{log}.swf.gz")).display()
        ));
        let summary = desk.summary();
        assert_eq!(summary["jobs"]["total"], jobs);
        assert!((summary["wait_seconds"]["mean"].as_f64().unwrap() - mean_wait).abs() < 0.005, "{log}");
        assert!((summary["mean_bounded_slowdown"].as_f64().unwrap() - slowdown).abs() < 0.0005, "{log}");
        if log == "KTH-SP2" {
            let file =
                flate2::read::GzDecoder::new(std::fs::File::open(data("swf/KTH-SP2.easy-starts.csv.gz")).unwrap());
            let starts = |rows: Vec<Row>| {
                rows.iter()
                    .map(|row| (number(row, "id"), number(row, "start")))
                    .collect::<std::collections::BTreeMap<_, _>>()
            };
            assert!(
                starts(csv::Reader::from_reader(file).deserialize().map(Result::unwrap).collect())
                    == starts(desk.rows("jobs.csv"))
            );
        }
    }
}

#[test]
#[ignore = "needs GRESIM_DATA"]
fn real_sites_load_with_their_own_totals() {
    for (site, nodes, gpus) in [
        ("stanford-sherlock", 1351, 724),
        ("buffalo-ubhpc", 974, 68),
        ("slac", 36, 322),
        ("copenhagen-diku", 26, 79),
        ("pal-lab", 4, 13),
        ("rainey", 3, 12),
        ("ibnodo", 29, 15),
        ("shine", 5, 38),
        ("quarkylab", 1, 1),
        ("turaga-lab", 8, 64),
        ("hfcluster", 1, 8),
        ("tennessee-icl", 0, 0),
    ] {
        let found = Desk::new().json(&format!("check --slurm '{}'", data("slurm").join(site).display()));
        assert_eq!([&found["nodes"], &found["gpus"]], [nodes, gpus], "{site}");
    }
}

#[test]
#[ignore = "needs GRESIM_DATA"]
fn real_exports_are_read_row_by_row_or_refused_with_their_cause() {
    let (desk, check) = (Desk::new(), |name: &str| format!("check --trace '{}'", data("sacct").join(name).display()));
    for (name, flags, rows, jobs_with_gpus) in [
        ("fox-noheader.txt", FOX, 301, 65),
        ("buffalo-arrays-noheader.txt", BUFFALO, 10, 1),
        ("aalto-reqgres-2019.txt", "", 5, 0),
        ("eagle-comma.csv", "", 1000, 4),
        ("graham-comma-quoted.csv", "", 1272, 1272),
        ("meta-invalid-utf8.txt", "", 11, 2),
        ("meta-multiline-delimiter.txt", "", 6, 2),
        ("mila-sacct-23.11.json", "", 1, 1),
    ] {
        let found = desk.json(&format!("{} {flags}", check(name)));
        let left_out: u64 =
            found["trace_rows"]["left_out"].as_object().unwrap().values().filter_map(|rows| rows.as_u64()).sum();
        assert_eq!(found["trace_rows"]["used"].as_u64().unwrap() + left_out, rows, "{name}");
        assert_eq!(found["trace"]["jobs_with_gpus"], jobs_with_gpus, "{name}");
        assert!((flags != FOX || found["trace"]["gpus"] == 83) && (!name.ends_with(".csv") || left_out == 0), "{name}");
    }
    for (name, cause) in
        [("beluga-parsable.txt", "Submit"), ("fixed-width.txt", "Submit"), ("meta-all-fields-2020.txt", "steps")]
    {
        assert!(desk.refuse(&check(name)).contains(cause), "{name}");
    }
}

#[test]
#[ignore = "needs GRESIM_DATA"]
fn real_output_of_scontrol_and_sacctmgr_stands_in_for_a_sites_files() {
    let folder = |files: &[(&str, &str)]| {
        let desk = Desk::new();
        desk.write("config.txt", std::fs::read(data("sacct/meta-scontrol-config.txt")).unwrap());
        files
            .iter()
            .for_each(|(name, source)| _ = desk.write(name, std::fs::read(data("sacct").join(source)).unwrap()));
        desk
    };
    for (files, nodes, gpus, partitions) in [
        (&[("nodes.txt", "mila-scontrol-nodes.txt"), ("qos.txt", "meta-sacctmgr-qos.txt")][..], 2, 16, 1),
        (
            &[("nodes.txt", "cpu-site-scontrol-nodes-oneline.txt"), ("partitions.txt", "meta-scontrol-partitions.txt")],
            35,
            0,
            8,
        ),
        (
            &[("nodes.json", "talapas-rest-nodes.json"), ("partitions.json", "talapas-rest-partitions.json")],
            12,
            16 + 63,
            5,
        ),
        (&[("partitions.txt", "owens-scontrol-partitions.txt")], 0, 0, 15),
    ] {
        let found = folder(files).json("check --slurm .");
        assert_eq!(
            (&found["nodes"], &found["gpus"], found["partitions"].as_array().unwrap().len()),
            (&nodes.into(), &gpus.into(), partitions)
        );
    }
    for (name, source, cause) in [
        ("qos.txt", "ulhpc-sacctmgr-qos-fixed.txt", "cut short"),
        ("accounts.cfg", "buffalo-sacctmgr-commands.txt", "commands for sacctmgr"),
        ("sshare.txt", "diku-sshare-fixed.txt", "Account, User and RawUsage"),
    ] {
        assert!(folder(&[(name, source)]).refuse("check --slurm .").contains(cause), "{source}");
    }
}

#[test]
#[ignore = "needs GRESIM_DATA"]
fn lonestar6_has_the_february_that_its_source_describes() {
    let (site, log) = (repository().join("traces/lonestar6.toml"), data("traces/tacc-lonestar6-a100/ls6-a100.log"));
    let found = Desk::new().json(&format!("validate '{}' --trace '{}'", site.display(), log.display()));
    let (recorded, adjusted) = (&found["adjusted"]["wait_seconds"]["recorded"], &found["adjusted"]);
    assert!(
        recorded["jobs"] == 4159 && (recorded["mean"].as_f64().unwrap() / 3600.0 - 9.37).abs() < 0.005,
        "{recorded}"
    );
    // That of plain EASY with the same limits.
    assert!(found["rank_correlation"].as_f64() > Some(0.46) && adjusted["rank_correlation"].as_f64() > Some(0.46));
}

#[test]
#[ignore = "needs GRESIM_DATA"]
fn each_public_trace_converts_by_its_preset_and_the_two_richest_are_fitted_closely() {
    let desk = Desk::new();
    for (name, rows, is_fitted) in [
        ("tacc-lonestar6-a100/ls6-a100.log", 17_975, true),
        ("philly/philly.csv.gz", 151_816, true),
        ("alcf-thetagpu/thetagpu.csv.gz", 22_606, false),
        ("microsoft-itp/cluster04.csv.gz", 15_802, false),
        ("alibaba-gpu-2023/openb_pod_list_gpuspec33.csv", 8152, false),
    ] {
        let file = data("traces").join(name);
        let found = &desk.json(&format!("convert '{}'", file.display()))["trace_rows"];
        assert_eq!(found["used"].as_u64().unwrap() + found["left_out"]["that never ran"].as_u64().unwrap_or(0), rows);
        if is_fitted {
            let figures = &desk.json(&format!("fit '{}'", file.display()))["figures"];
            assert!(figures.as_array().unwrap().iter().all(crate::history::is_close_or_daily), "{figures:#}");
        }
    }
}

#[test]
#[ignore = "needs GRESIM_DATA"]
fn published_kueue_manifests_load_or_are_refused_as_their_sources_say() {
    let desk = Desk::new();
    let arguments = |name: &str| format!("check --kueue '{}'", data(&format!("kueue/{name}.yaml")).display());
    assert!(desk.refuse(&arguments("borrowing-limit-invalid")).contains("`memory` is covered"));
    for (name, queues, codes) in [
        ("single-queue", 1, ""),
        ("shared-credits", 1, ""),
        ("admission-fair-sharing", 1, ""),
        ("gpu-topology", 1, ""),
        ("demo-cohorts", 4, "L20"),
        ("lending-limit", 2, "K1 K1 L20 L20"),
        ("cohort-quota", 1, "K1 K1"),
        ("cohort-weights", 0, "K2"),
        ("two-teams-gpu", 2, ""),
        ("teams-with-spot", 3, "L20 L20"),
        ("train-and-serve", 1, "K2"),
    ] {
        let check = desk.json(&arguments(name));
        let mut found = Vec::new();
        for finding in check["findings"].as_array().unwrap() {
            let places = 1 + finding["repeats"].as_array().unwrap().len();
            found.extend(std::iter::repeat_n(finding["code"].as_str().unwrap(), places));
        }
        assert_eq!((check["queues"].as_array().unwrap().len(), found.join(" ").as_str()), (queues, codes), "{name}");
    }
    let queues = desk.json(&arguments("lending-limit"))["queues"].clone();
    assert_eq!([0, 1].map(|queue| &queues[queue]["quotas"][0]["can_reach"]), ["10", "21"]);
}

/// The expected hours are each row's GPUs times its elapsed time, summed outside gresim.
#[test]
#[ignore = "needs GRESIM_DATA"]
fn the_jobs_of_real_exports_hold_the_gpu_hours_of_their_rows() {
    let desk = Desk::new();
    let names = [1, 4, 7, 8, 9].map(|number| format!("partition{number:03}")).into_iter();
    let partitions: String = names
        .chain((8..=57).map(|number| number.to_string()))
        .map(|name| format!("partition.{name}.Nodes = 'n'\n"))
        .collect();
    let nodes = "nodes.n = { count = 600, cores = 64, memory = '1T', cards = [{ model = 'h200_nvl', count = 8 }] }";
    desk.write("large.toml", format!("{nodes}\n{partitions}"));
    for (name, flags, hours) in [
        ("fox-noheader.txt", FOX, 933.3425),
        ("buffalo-arrays-noheader.txt", BUFFALO, 0.0),
        ("aalto-reqgres-2019.txt", "", 0.0),
        ("eagle-comma.csv", "large.toml", 10.135),
        ("graham-comma-quoted.csv", "large.toml", 8456.3969),
        ("meta-invalid-utf8.txt", "", 2.2233),
        ("meta-multiline-delimiter.txt", "", 28_795.733_3),
        ("mila-sacct-23.11.json", "", 56_793.875_6),
    ] {
        desk.succeed(&format!("run {flags} --trace '{}' --no-report --out out", data("sacct").join(name).display()));
        let gpu_seconds =
            |job: &Row| job["gpus"].split([',', ';']).count() as i64 * (number(job, "end") - number(job, "start"));
        let found: i64 = desk.rows("jobs.csv").iter().filter(|job| !job["gpus"].is_empty()).map(gpu_seconds).sum();
        assert!((found as f64 / 3600.0 - hours).abs() < 0.001, "{name}: {}", found as f64 / 3600.0);
        let recorded = &desk.summary()["recorded"];
        assert!((recorded["gpu_hours"]["allocated"].as_f64().unwrap() - hours).abs() < 0.001, "{name}");
        // From the files' own columns for start and for eligible or submit.
        let waits =
            [("fox-noheader.txt", 34_659.368), ("eagle-comma.csv", 345.419), ("graham-comma-quoted.csv", 216_657.768)];
        for (_, mean) in waits.into_iter().filter(|(file, _)| *file == name) {
            assert!((recorded["wait_seconds"]["mean"].as_f64().unwrap() - mean).abs() < 0.001, "{name}");
        }
    }
}
