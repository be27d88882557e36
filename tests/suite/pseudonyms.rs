//! Under `--pseudonyms`, nothing that a site wrote is left in a snapshot, and its schedule is that of the plain one.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Desk, repository};

/// It is in every name of the mock site, and is no word of Slurm's.
const MARKER: &str = "zq";
/// Nothing of this is pseudonymised by kind, so the allow-list alone keeps it out.
const OTHER_NODE_KEYS: &str =
    "NodeAddr=zq NodeHostName=zq BcastAddr=zq OS=Linux zq InstanceId=zq NewKey=zq Owner=zq(1) Reason=ask zq";

fn pick<'a, T>(rng: &mut ChaCha8Rng, items: &'a [T]) -> &'a T {
    &items[rng.random_range(0..items.len())]
}

/// Names in no order, some of which differ only in case or in the length of a number.
fn names(rng: &mut ChaCha8Rng, count: usize) -> Vec<String> {
    let mut names = Vec::new();
    while names.len() < count {
        let name = format!(
            "{}{MARKER}{}{}",
            pick(rng, &["a", "m", "z"]),
            pick(rng, &["", "_x", "-lab", ".é"]),
            rng.random_range(8..12)
        );
        names.extend((!names.contains(&name)).then_some(name));
    }
    names
}

/// What each of Slurm's commands prints for a busy site, by the name of its answer.
fn mock_site(rng: &mut ChaCha8Rng, desk: &Desk) -> BTreeMap<&'static str, String> {
    let [nodes, users, accounts, partitions, qos] = [6, 5, 2, 2, 2].map(|count| names(rng, count));
    let types = ["a100_zq", "zq_card", "nvidia_h200_nvl_1g.18gb"];
    let features = ["zq_fast", "Zq_fast", "80gb,zq"];
    let mut site = BTreeMap::<_, String>::new();
    let mut add = |answer, line: String| site.entry(answer).or_default().extend([line.as_str(), "\n"]);

    let real_config = std::fs::read_to_string(repository().join("tests/inputs/scontrol-show-config.txt")).unwrap();
    let changes = format!(
        "ClusterName = zqhpc\nSLURM_CONF = {}\nEpilog = /home/zq/e.sh\nLicenses = zq@lic.zq.edu:5\nAuthInfo = socket=/zq,cred_expire=9
AccountingStorageTRES = cpu,mem,gres/gpu,gres/gpu:a100_zq,gres/gpu:zq_card,license/zq\nPriorityWeightTRES = GRES/gpu:zq_card=900
SchedulerParameters = bf_interval=20,bf_window=3000,zq_option\nJobSubmitPlugins = lua,zq\nSlurmctld(primary) at zq is UP",
        desk.path("etc/slurm.conf").display()
    );
    add("config", real_config + &changes);
    for (place, node) in nodes.iter().enumerate() {
        let (gpu_type, feature) = (types[place % 3], features[place / 2]);
        let hardware =
            format!("CoresPerSocket=8 CPUTot=16 Sockets=2 RealMemory=64000 Gres=gpu:{gpu_type}:4(S:0-1),zqfpga:2");
        add(
            "nodes",
            format!("NodeName={node} {hardware} AvailableFeatures={feature} State=IDLE+CLOUD {OTHER_NODE_KEYS}"),
        );
        add("gres.conf", format!("NodeName={node} Name=gpu Type={gpu_type} File=/dev/nvidia[0-3] Cores=0-7 # zq"));
        add("gres.conf", format!("NodeName={node} Name=zqfpga File=/dev/zq[0-1]"));
    }
    for (partition, more) in
        partitions.iter().zip(["Default=YES PriorityTier=2 QoS=N/A".into(), format!("QoS={} AllowGroups=zq", qos[1])])
    {
        let weights = "TRESBillingWeights=CPU=1,Mem=0.25G,GRES/gpu:a100_zq=30";
        add(
            "partitions",
            format!(
                "PartitionName={partition} AllocNodes=zq Nodes={} MaxTime=1-00:00:00 {weights} {more}",
                nodes.join(",")
            ),
        );
    }
    add("qos", "Name|Priority|Preempt|Flags|MaxTRESPU|Descr\nnormal|0||||zq".into());
    add("qos", format!("{}|50|{}|DenyOnLimit|gres/gpu:zq_card=3|zq\n{1}|0|||gres/gpu=6|zq", qos[0], qos[1]));
    add(
        "associations",
        format!(
            "Cluster|Account|User|Partition|ParentName|Share|QOS|Def QOS\nzqhpc|root||||1|normal,{}|normal",
            qos.join(",")
        ),
    );
    accounts.iter().for_each(|account| add("associations", format!("zqhpc|{account}|||root|{}||", account.len())));
    add("users", "User|Def Acct".into());
    add("shares", "Account|User|Partition|RawUsage|FairShare|GrpTRESMins".into());
    for (user, account) in users.iter().zip(accounts.iter().cycle()) {
        add("associations", format!("zqhpc|{account}|{user}|||1||"));
        add("users", format!("{user}|{account}"));
        add("shares", format!(" {account}|{user}||{}|0.5|gres/gpu:zq_card=1", rng.random_range(0..9000)));
    }
    let date = |seconds: i64| chrono::DateTime::from_timestamp(1_780_000_000 + seconds, 0).unwrap().format("%FT%T");
    add(
        "events",
        format!(
            "NodeName|TimeStart|TimeEnd|State\n{}|{}|{}|DRAIN\nzqold|{1}|{2}|DOWN*",
            nodes[0],
            date(500),
            date(2500)
        ),
    );
    add(
        "past-reservations",
        format!(
            "Name|TimeStart|TimeEnd|NodeName|Flags|TRES\nzq_class|{}|{}|{}|SPEC_NODES|cpu=16",
            date(900),
            date(3000),
            nodes[1]
        ),
    );
    add(
        "reservations",
        format!(
            "ReservationName=zq_now StartTime={} EndTime={} Nodes={} Users=zq Comment=zq",
            date(4000),
            date(5000),
            nodes[2]
        ),
    );
    add("jobs", "JobID;JobName;User;Account;Partition;QOS;Submit;Start;End;Timelimit;State;AllocTRES;NodeList;Constraints;SubmitLine;WorkDir".into());
    for id in 1..150 {
        let (user, node, gpus, submit) =
            (rng.random_range(0..5), rng.random_range(0..6), rng.random_range(1..4), id * 40);
        let who = format!("{};{};{};{}", users[user], accounts[user % 2], pick(rng, &partitions), pick(rng, &qos));
        let times =
            format!("{};{};{};01:00:00", date(submit), date(submit + 5), date(submit + rng.random_range(100..3000)));
        let gpu_type = types[node % 3];
        let held = format!("cpu=2,mem=4G,node=1,gres/gpu={gpus},gres/gpu:{gpu_type}={gpus};{}", nodes[node]);
        let constraint = *pick(rng, &["", "", features[node / 2], "zq_fast|Zq_fast|zq"]);
        let options = [
            format!("--gres=gpu:{gpus}"),
            format!("-G {gpu_type}:{gpus}"),
            format!("-G{gpus} -x {},zq[1-2]", nodes[(node + 1) % 6]),
        ];
        add(
            "jobs",
            format!(
                "{id};zq{id};{who};{times};COMPLETED;{held};{constraint};sbatch {} -D /zq --comment=zq zq.sh;/zq",
                pick(rng, &options)
            ),
        );
    }
    site
}

fn serve(desk: &Desk, site: &BTreeMap<&str, String>) {
    site.iter().for_each(|(answer, text)| _ = desk.answer(answer, text));
    desk.write("etc/gres.conf", "Include more.conf").write("etc/more.conf", &site["gres.conf"]);
}

fn assert_no_marker(desk: &Desk, seed: u64) {
    for (name, text) in desk.files_in("keyed") {
        let leak = text.lines().find(|line| line.to_lowercase().contains(MARKER));
        assert_eq!(leak, None, "seed {seed}, {name}");
    }
}

#[test]
fn the_keyed_snapshot_has_no_name_and_gives_the_schedule_of_the_plain_one() {
    for seed in 0..6 {
        let desk = Desk::login_node();
        serve(&desk, &mock_site(&mut ChaCha8Rng::seed_from_u64(seed), &desk));
        let schedule = |folder: &str, flags: &str| {
            desk.succeed(&format!("snapshot --days 1 --usage-days 0 --out {folder} {flags}"));
            desk.run(&format!("--slurm {folder} --from 2026-01-01 --no-report"));
            // Nodes are numbered as they first appear, so that two schedules are equal if they differ only in names.
            let mut nodes = Vec::new();
            let rows = desk.rows("jobs.csv").into_iter().map(|job| {
                nodes.extend((!nodes.contains(&job["nodes"])).then(|| job["nodes"].clone()));
                let node = nodes.iter().position(|known| *known == job["nodes"]);
                let devices = job["gpus"].rsplit(':').next().map(String::from);
                (node, devices, ["id", "outcome", "start", "end", "billing"].map(|column| job[column].clone()))
            });
            (
                rows.collect::<Vec<_>>(),
                desk.summary()["gpu_hours"].clone(),
                desk.summary()["wait_seconds"]["mean"].as_f64(),
            )
        };
        let (plain, keyed) = (schedule("plain", ""), schedule("keyed", "--pseudonyms"));
        assert!(plain.0.len() == 149 && plain.2 > Some(300.0), "seed {seed}: the site is not busy: {:?}", plain.2);
        assert_eq!(plain, keyed, "seed {seed}");
        assert_no_marker(&desk, seed);
        assert!(
            ["a100_word", "80gb", "nvidia_h200_nvl_1g.18gb"]
                .iter()
                .all(|kept| desk.read("keyed/nodes.txt").contains(kept))
        );
    }
}

#[test]
fn a_marker_in_every_field_of_slurms_output_reaches_no_file() {
    for seed in 0..12 {
        let (desk, rng) = (Desk::login_node(), &mut ChaCha8Rng::seed_from_u64(seed));
        let mut site = mock_site(rng, &desk);
        let mut plant = |value: &str| {
            let joint = *pick(rng, &["", "_", "-", ",", ":", "/", ".", "@", "=", "+", "*", "&"]);
            let (before, after) = value.split_at(value.floor_char_boundary(rng.random_range(0..=value.len())));
            format!("{before}{joint}{}{joint}{after}", pick(rng, &["zq", "ZQ", "4zq", "zq4g", "h100zq"]))
        };
        for (answer, text) in &mut site {
            let mut lines = text.lines();
            let mut planted = match *answer {
                "config" | "nodes" | "partitions" | "reservations" | "gres.conf" => String::new(),
                _ => format!("{}\n", lines.next().unwrap()),
            };
            for line in lines {
                let mut pair = |pair: &str| match pair.split_once('=') {
                    Some((key, value)) if !["SLURM_CONF", "AccountingStorageType"].contains(&key.trim()) => {
                        format!("{key}={}", plant(value.trim()))
                    }
                    _ => pair.into(),
                };
                planted += &match *answer {
                    "config" => pair(line),
                    "nodes" | "partitions" | "reservations" | "gres.conf" => {
                        line.split(' ').map(pair).collect::<Vec<_>>().join(" ")
                    }
                    // The root account must stay one, or there is no tree to export.
                    "associations" if line.starts_with("zqhpc|root") => line.into(),
                    "jobs" => line.split(';').map(&mut plant).collect::<Vec<_>>().join(";"),
                    _ => line.split('|').map(&mut plant).collect::<Vec<_>>().join("|"),
                };
                planted.push('\n');
            }
            *text = planted;
        }
        serve(&desk, &site);
        desk.succeed("snapshot --days 1 --usage-days 0 --out keyed --pseudonyms");
        assert_eq!(desk.files_in("keyed").len(), 13, "seed {seed}");
        assert_no_marker(&desk, seed);
    }
}
