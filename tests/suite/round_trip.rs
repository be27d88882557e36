//! A job replayed from sacct holds what sacct says that it held.

use std::collections::BTreeMap;
use std::path::Path;

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt, SeedableRng};
use rayon::prelude::*;

use crate::recordings::cases;
use crate::support::{Desk, Row, number};

/// The amount of one resource in a list such as `cpu=4,mem=8G`. Memory is in MiB.
pub fn amount(tres: &str, name: &str) -> Option<f64> {
    let text = tres.split(',').find_map(|item| item.strip_prefix(name)?.strip_prefix('='))?;
    let digits = text.trim_end_matches(['M', 'G', 'T']);
    let scale = match &text[digits.len()..] {
        "G" => 1024.0,
        "T" => 1024.0 * 1024.0,
        _ => 1.0,
    };
    Some(digits.parse::<f64>().unwrap() * scale)
}

/// The devices that a row of `jobs.csv` lists.
fn gpus(job: &Row) -> usize {
    job["gpus"].split([',', ';']).filter(|device| !device.is_empty()).count()
}

fn sacct_rows(path: &Path) -> Vec<Row> {
    let mut reader = csv::ReaderBuilder::new().delimiter(b'|').quoting(false).from_path(path).unwrap();
    reader.deserialize().map(Result::unwrap).collect()
}

/// `h[1-2],r1` as `h1,h2,r1`. The recorded clusters have single digits in their node names.
fn expanded(list: &str) -> String {
    let Some((before, rest)) = list.split_once('[') else { return list.to_owned() };
    let (ranges, after) = rest.split_once(']').unwrap();
    let (earlier, prefix) = before.split_at(before.rfind(',').map_or(0, |comma| comma + 1));
    let numbers = ranges.split(',').flat_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<u32>().unwrap()..=last.parse().unwrap()
    });
    let names: Vec<_> = numbers.map(|number| format!("{prefix}{number}")).collect();
    format!("{earlier}{}{}", names.join(","), expanded(after))
}

/// Replays the folder `site`, and describes each job that differs from its row.
fn differences(desk: &Desk) -> Vec<String> {
    desk.succeed("run --slurm site --trace site/sacct.txt --no-report --out out");
    let mut replayed = BTreeMap::<String, Vec<Row>>::new();
    for job in desk.rows("jobs.csv") {
        replayed.entry(job["id"].clone()).or_default().push(job);
    }
    let ran = |row: &Row| !row["JobID"].contains('.') && !row["AllocTRES"].is_empty() && row["Start"] != "None";
    let mut found = Vec::new();
    for row in sacct_rows(&desk.path("site/sacct.txt")).into_iter().filter(ran) {
        let held = |name| amount(&row["AllocTRES"], name);
        let agrees = |job: &Row| {
            let has =
                |column, name| held(name).is_none_or(|held| (number(job, column) as f64 - held).abs() <= held * 1e-4);
            !job["start"].is_empty()
                && held("gres/gpu").is_none_or(|held| gpus(job) as f64 == held)
                && (job["nodes"] != expanded(&row["NodeList"])
                    || has("cpus", "cpu") && has("memory_mib", "mem") && has("billing", "billing"))
        };
        let runs = replayed.get(&row["JobID"]);
        if !runs.is_some_and(|runs| runs.iter().any(agrees)) {
            found.push(format!("{} held {} on {}: {runs:?}", row["JobID"], row["AllocTRES"], row["NodeList"]));
        }
    }
    found
}

/// `GRESIM_MORE_CASES` may name a folder of further recordings.
#[test]
fn every_job_that_real_slurm_ran_runs_again_as_recorded() {
    let mut folders = cases();
    if let Ok(more) = std::env::var("GRESIM_MORE_CASES") {
        folders.extend(std::fs::read_dir(more).unwrap().map(|entry| entry.unwrap().path()));
    }
    let wrong: Vec<_> = folders
        .par_iter()
        .filter(|case| case.join("sacct.txt").exists())
        .flat_map(|case| {
            let desk = Desk::new();
            desk.copy(case, "site");
            let mut found = differences(&desk);
            desk.write("site/sacct.txt", desk.read("site/sacct.txt").replacen("SubmitLine", "Comment", 1));
            found.extend(differences(&desk).into_iter().map(|text| format!("without SubmitLine, {text}")));
            found.into_iter().map(|text| format!("{}: {text}", case.display())).collect::<Vec<_>>()
        })
        .collect();
    assert!(wrong.is_empty(), "{} jobs differ:\n{}", wrong.len(), wrong.join("\n"));
}

fn unequal_nodes(random: &mut impl Rng) -> String {
    let node = |index| {
        let [cpus, memory, gpus] =
            [[16, 32, 48], [64_000, 128_000, 250_000], [2, 4, 8]].map(|sizes| *sizes.choose(random).unwrap());
        format!("NodeName=n{index} CPUs={cpus} RealMemory={memory} Gres=gpu:h200_nvl:{gpus}\n")
    };
    format!(
        "SelectType=select/cons_tres\nSelectTypeParameters=CR_Core_Memory\nGresTypes=gpu\nAccountingStorageTRES=gres/gpu\n\
         PriorityType=priority/multifactor\nDefMemPerCPU=1000\n{}\
         PartitionName=all Nodes=ALL Default=YES TRESBillingWeights=CPU=1,Mem=0.25G,GRES/gpu=8\n",
        (1..=6).map(node).collect::<String>()
    )
}

fn any_request(random: &mut impl Rng) -> String {
    let [nodes, count] = [random.random_range(1..=3), random.random_range(1..=4)];
    let gpus = [
        format!("-N {nodes} --gres=gpu:{count}"),
        format!("-N {nodes} --gpus-per-node={count}"),
        format!("-N {nodes} --gpus={}", nodes + count),
        format!("--gpus={}", nodes * count),
        format!("-n {count} --gpus-per-task={nodes}"),
        format!("-N {nodes} --ntasks-per-node={count}"),
    ];
    let cores = ["", "", "-c 3", "--cpus-per-gpu=2", "--exclusive"];
    let memory = ["", "--mem=10G", "--mem=0", "--mem-per-cpu=1500", "--mem-per-gpu=6G"];
    [gpus.choose(random).unwrap().as_str(), cores.choose(random).unwrap(), memory.choose(random).unwrap()].join(" ")
}

#[test]
fn on_unequal_nodes_requests_of_every_scope_run_again_as_recorded() {
    (0..24).into_par_iter().for_each(|seed| {
        let (desk, mut random) = (Desk::new(), rand_chacha::ChaCha8Rng::seed_from_u64(seed));
        let jobs: String =
            (0..60).map(|job| format!("{} ada 600 -t 20 {}\n", job * 200, any_request(&mut random))).collect();
        desk.write("site/slurm.conf", unequal_nodes(&mut random)).write("jobs.txt", jobs);
        desk.succeed("run --slurm site --trace jobs.txt --no-report --out out");
        let row = |job: &Row| {
            let [submit, start, end] = ["submit", "start", "end"].map(|column| 1_800_000_000 + number(job, column));
            let [id, nodes, cpus, memory, billing] =
                ["id", "nodes", "cpus", "memory_mib", "billing"].map(|column| &job[column]);
            let held = format!(
                "billing={billing},cpu={cpus},gres/gpu={},mem={memory}M,node={}",
                gpus(job),
                nodes.split(',').count()
            );
            format!("{id}|ada|all|{submit}|{start}|{end}|00:20:00|COMPLETED|{held}|{nodes}\n")
        };
        let rows: Vec<_> = desk.rows("jobs.csv").iter().filter(|job| !job["start"].is_empty()).map(row).collect();
        assert!(rows.len() >= 20, "seed {seed}");
        let header = "JobID|User|Partition|Submit|Start|End|Timelimit|State|AllocTRES|NodeList";
        desk.write("site/sacct.txt", format!("{header}\n{}", rows.concat()));
        assert_eq!(differences(&desk), [""; 0], "seed {seed}");
    });
}
