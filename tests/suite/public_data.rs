//! Checks against other people's data, which cannot ship with gresim. They read the folder named by `GRESIM_DATA`.

use std::path::PathBuf;

use crate::support::{Desk, Row, number};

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
    ] {
        let desk = Desk::new();
        desk.write("jobs.txt", "0 u 60 -J job")
            .run(&format!("--slurm '{}' --trace jobs.txt", data("slurm").join(site).display()));
        let hardware = &desk.summary()["hardware"];
        assert_eq!([&hardware["nodes"], &hardware["schedulable_devices"]], [nodes, gpus], "{site}");
    }
}
