//! Files as people really save them give the result of clean ones.

use std::io::Write;

use crate::support::{Desk, by_name, number, read_rows, repository};

fn site() -> Desk {
    let desk = Desk::new();
    desk.copy(&repository().join("traces/site"), ".");
    desk
}

#[test]
fn an_swf_log_reads_alike_in_columns_of_any_width() {
    let rows = [
        "1 0 -1 100 2 -1 -1 2 200 -1 1 17 31",
        "2 +5 -1 70.4 4 -1 -1 -1 0100 -1 1 8 -1 -1 -1 -1 -1 -1",
        "3 9 -1 1e1 1 -1 -1 1 20",
    ];
    let desk = Desk::new();
    for width in 0..24 {
        let padded = |row: &str| {
            row.split(' ').map(|field| format!("{field:>width$}")).collect::<Vec<_>>().join([" ", "\t"][width % 2])
        };
        desk.write("log.swf", format!("; MaxProcs: 4\n{}", rows.map(padded).join(["\n", " \r\n", "\n\n"][width % 3])));
        let jobs = desk.run("--trace log.swf --policy easy --no-report");
        let read = ["1", "2", "3"]
            .map(|id| ["user", "account", "cpus", "start", "end"].map(|column| jobs[id][column].as_str()));
        assert_eq!(
            read,
            [["17", "31", "2", "0", "100"], ["8", "", "4", "100", "170"], ["unknown", "", "1", "9", "19"]],
            "width {width}"
        );
    }
}

#[test]
fn sacct_reads_alike_after_windows_a_spreadsheet_or_gzip() {
    let desk = site();
    let (clean, expected) = (desk.read("sacct.txt"), desk.run("--slurm . --trace sacct.txt"));
    let quoted =
        |separator| clean.lines().map(|line| format!("\"{}\"\r\n", line.replace('|', separator))).collect::<String>();
    let (header, rows) = clean.split_once('\n').unwrap();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(clean.as_bytes()).unwrap();
    let variants: [Vec<u8>; 7] = [
        quoted("\",\"").into(),
        format!("Jobs of December\r\n\r\n{};;;\r\n", quoted("\";\"")).into(),
        format!("\u{feff}{}\n\n{rows}", header.to_lowercase()).replace('|', "\t").into(),
        clean.replace('\n', "|\n").replace("25T", "25 ").into(),
        format!("{clean}{clean}").into(),
        [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
        gzip.finish().unwrap(),
    ];
    for (number, variant) in variants.iter().enumerate() {
        assert!(desk.write("variant", variant).run("--slurm . --trace variant") == expected, "variant {number}");
    }
}

#[test]
fn a_replay_of_slurms_own_sacct_output_starts_jobs_when_slurm_did() {
    for case in ["backfill", "mig", "shards", "fairshare-tree", "defaults-stranding"] {
        let (desk, folder) = (Desk::new(), repository().join("tests/oracle/cases/22.05").join(case));
        let ours = desk.copy(&folder, ".").run("--slurm . --trace sacct.txt");
        assert_eq!(desk.summary()["slurm_version"], "22.05", "the version comes from config.txt");
        for (name, real) in
            by_name(read_rows(&folder.join("expected.csv"))).iter().filter(|(_, job)| !job["start"].is_empty())
        {
            let wait = |job| number(job, "start") - number(job, "submit");
            assert!(
                (wait(real) - wait(&ours[name])).abs() <= 4 && real["gpus"] == ours[name]["gpus"],
                "{case}: {name}"
            );
        }
    }
}

#[test]
fn every_row_of_sacct_is_used_or_counted() {
    let desk = site();
    let rows = "JobID|JobName|User|Submit|Start|End|State|AllocTRES|Constraints\n\
        7_1|a|b|alice|1000|1000|1060|FAILED|cpu=2,gres/gpu=2,gres/gpu:rtx_pro_6000=2,mem=4G,node=1|\n\
        7_1.batch|batch||1000|1000|1060|FAILED|cpu=2|\n7_[2-9]|a|alice|1000|Unknown|Unknown|PENDING||\n\
        8|c|bob|1000|None|1050|CANCELLED by 0||\n";
    let jobs = desk.write("rows.txt", rows).run("--slurm . --trace rows.txt");
    assert_eq!([&jobs["a|b_1"]["id"], &jobs["a|b_1"]["gpus"], &jobs["a|b_1"]["outcome"]], ["7_1", "r1:0,1", "failed"]);
    assert_eq!(
        desk.summary()["trace_rows"],
        serde_json::json!({ "still_running": 0, "used": 1, "left_out": { "steps": 1, "that never started": 2 } })
    );
}

#[test]
fn slurm_conf_has_defaults_continuations_includes_and_old_keys() {
    let desk = Desk::new();
    let conf = "ClusterName=Lab\r\nControlMachine=head\r\ninclude /etc/slurm/%c-nodes.conf\r\nTopologyPlugin=topology/tree\r\n\
        PartitionName=DEFAULT MaxTime=10 Nodes=ALL\r\npartitionname = gpu default=yes \\ # the only one\r\n  Priority=3\r\n";
    desk.write("slurm.conf", conf)
        .write("lab-nodes.conf", "NodeName=DEFAULT CPUs=8 RealMemory=4k\nNodeName=n[10,2] Gres=gpu:2,shard:5");
    desk.write("jobs.txt", "0 u 9 -J first --gres=shard:3 --mem=4G\n0 u 9 -J long -t 11");
    let jobs = desk.run("--slurm . --trace jobs.txt");
    assert_eq!([&jobs["first"]["gpus"], &jobs["long"]["reason"]], ["n2:1", "PartitionTimeLimit"]);
    assert!(desk.summary()["warnings"].to_string().contains("slurm.conf:4: TopologyPlugin is not modelled"));
    assert_eq!(
        desk.run("--slurm . --trace jobs.txt --set partition.DEFAULT.MaxTime=20")["long"]["outcome"],
        "completed"
    );
}

#[test]
fn a_scenario_can_start_from_a_slurm_folder_and_add_nodes_with_a_card_of_its_own() {
    let desk = site();
    desk.write(
        "cards.toml",
        "[cards.b300]\nmemory_gb = 288\nmig.half = { slices = 1, slots = 1, starts = [0, 1], max = 2 }",
    );
    desk.write(
        "more.toml",
        "extends = 'cards.toml'\nslurm = '.'\ntrace = 'own.csv'\npartition.gpu_rtx.Nodes = 'r[1-2],new'\n\
        nodes.new = { cores = 64, memory = '1T', cards = [{ model = 'b300', mig = { half = 2 } }] }",
    );
    let jobs = desk.write("own.csv", "Name;User;Submit;Run time;GRES\nmine;alice;0;60;gpu:half:2\n").run("more.toml");
    assert_eq!(jobs["mine"]["gpus"], "new1:0,1");
}

#[test]
fn a_folder_without_accounts_or_qos_takes_them_from_the_trace_and_says_so() {
    let desk = site();
    for missing in ["qos.txt", "accounts.cfg"] {
        std::fs::remove_file(desk.path(missing)).unwrap();
        let jobs = desk.run("--slurm . --trace sacct.txt");
        assert!(jobs.values().all(|job| job["outcome"] == "completed"), "without {missing}");
        assert_eq!([&jobs["chem_short"]["account"], &jobs["chem_short"]["qos"]], ["gpu_chem.prj", "gpu_short"]);
        assert!(desk.summary()["warnings"].to_string().contains("no QOS is defined"));
    }
}

#[test]
fn a_carriage_return_alone_ends_a_line() {
    let desk = site();
    let expected = desk.run("--slurm . --trace sacct.txt");
    for name in ["slurm.conf", "accounts.cfg", "qos.txt", "sacct.txt"] {
        desk.write(name, desk.read(name).replace('\n', "\r"));
    }
    assert!(desk.run("--slurm . --trace sacct.txt") == expected);
}
