//! The laws that `size` obeys, on seeded random departments, and plans whose answers are planted.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::properties::seeds;
use crate::support::{Desk, repository};

fn size(scenario: &str, flags: &str) -> Value {
    Desk::new().write("s.toml", scenario).json(&format!("size s.toml {flags} --out out --no-report"))
}

/// Infinite if nothing keeps the promises.
fn cost(answer: &Value) -> f64 {
    answer["plan_cost"].as_f64().unwrap_or(f64::INFINITY)
}

fn bought_by_year(answer: &Value) -> Vec<Value> {
    answer["plan"].as_array().unwrap().iter().map(|year| year["buy"].clone()).collect()
}

fn offer(name: &str, model: &str, cards: u32, price: u32, rest: &str) -> String {
    format!(
        "offer.{name} = {{ price = {price}, cores = 64, memory = '512G', cards = [{{ model = '{model}', count = {cards} }}], {rest} }}\n"
    )
}

struct Department {
    people: String,
    /// Cards and price, of the RTX and of the H200 server.
    servers: [(u32, u32); 2],
    budget: u32,
}

impl Department {
    fn drawn(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (hours, students, within) = (rng.random_range(15..70), rng.random_range(4..20), rng.random_range(2..10));
        let people = format!(
            "duration = '2w'\nruns = 2\nseed = {seed}\nSelectType = 'select/cons_tres'\n\
             nodes.old = {{ cores = 16, memory = '128G', price = 9000, cards = [{{ model = 'a100_40gb' }}] }}\n\
             users.lab = {{ preset = 'poisson', class = 'fine-tuning', count = 6, run_time = '3h', gpu_hours_per_week = {hours} }}\n\
             users.class = {{ preset = 'course', count = {students} }}\n\
             promise.lab = {{ start_within = '{within}h', kept = '90%' }}\npromise.class = {{ start_within = '30m', kept = '80%' }}\n"
        );
        let servers = [(rng.random_range(2..5), rng.random_range(25..45) * 1000), (2, rng.random_range(50..80) * 1000)];
        Self { people, servers, budget: rng.random_range(90..170) * 1000 }
    }

    fn offers(&self, [rtx, h200]: [&str; 2], layouts: &str) -> [String; 2] {
        let [(rtx_cards, rtx_price), (h200_cards, h200_price)] = self.servers;
        [
            offer(rtx, "rtx_pro_6000", rtx_cards, rtx_price, &format!("most = 3, layouts = [{layouts}]")),
            offer(h200, "h200_nvl", h200_cards, h200_price, "most = 2, layouts = []"),
        ]
    }

    fn with(&self, offers: &[String]) -> String {
        format!("{}purchase.budget = {}\n{}", self.people, self.budget, offers.concat())
    }
}

#[test]
fn the_search_obeys_its_laws_and_equals_trying_everything() {
    let purchases = seeds(5).filter(|&seed| {
        let department = Department::drawn(seed);
        let offers = department.offers(["a", "b"], "'shards:8'");
        let scenario = department.with(&offers);
        let found = size(&scenario, "");
        let no_worse_than =
            |what: &str, other: Value| assert!(cost(&found) <= cost(&other), "seed {seed}: better with {what}");
        assert_eq!(cost(&found), cost(&size(&scenario, "--exhaustive")), "seed {seed}");
        no_worse_than("only the first offer", size(&department.with(&offers[..1]), ""));
        no_worse_than("only the second offer", size(&department.with(&offers[1..]), ""));
        no_worse_than("no layout", size(&department.with(&department.offers(["a", "b"], "")), ""));
        no_worse_than("less budget", size(&scenario, &format!("--set purchase.budget={}", department.budget * 2 / 3)));
        let declared = size(&format!("{scenario}offer.old.most = 0\npurchase.owned.old = 1\n"), "");
        assert!(cost(&declared) <= cost(&found), "seed {seed}: worse when what is owned is declared");

        let [rtx, h200] = department.offers(["z", "k"], "'shards:8'");
        let renamed = size(&department.with(&[h200, rtx]), "");
        let [winner, other] = [&found, &renamed].map(|answer| &answer["winner"]);
        assert!(
            winner["buy"]["a"] == other["buy"]["z"] && winner["promises"] == other["promises"],
            "seed {seed}: names matter"
        );
        let paid_more = size(&scenario, "--set nodes.old.price=900000");
        assert!(
            paid_more["winner"] == *winner && paid_more["cloud_break_even"] == found["cloud_break_even"],
            "seed {seed}: sunk cost"
        );
        winner["price"].as_f64() > Some(0.0)
    });
    assert!(purchases.count() >= 3);
}

/// Jobs of one hour on average, that keep `busy` GPUs at work.
fn steady_load(busy: u32, rest: &str) -> String {
    format!(
        "duration = '4w'\nruns = 4\npolicy = 'fcfs'\npromise.all = {{ start_within = '1h', kept = '90%' }}\n\
         users.all = {{ preset = 'poisson', count = 1, run_time = '42m', gpu_hours_per_week = {} }}\n{rest}\n",
        busy * 168
    )
}

#[test]
fn a_slower_card_never_needs_fewer_units_and_the_present_policy_wins_a_tie() {
    let needed = |model| {
        let found = size(
            &steady_load(4, &offer("one", model, 1, 9000, "most = 30")),
            "--set users.all.class=fine-tuning --set users.all.count=1",
        );
        assert!(model != "l40s" || found["winner"]["policy"] == json!([]), "{}", found["winner"]);
        found["winner"]["buy"]["one"].as_u64().unwrap()
    };
    // Published: an L40S fine-tunes at 0.40 of an H200's speed, and an RTX PRO 6000 at 0.69. Four H200s are kept busy.
    let [h200, rtx, l40s] = ["h200_nvl", "rtx_pro_6000", "l40s"].map(needed);
    assert!(h200 <= rtx && rtx < l40s && rtx >= 6 && l40s >= 10, "{h200}, {rtx} and {l40s}");
}

#[test]
fn a_staged_plan_equals_trying_everything_and_respects_each_years_limits() {
    let offers = offer("two", "l4", 2, 10_000, "peak_kw = 1, most = 4")
        + &offer("eight", "l4", 8, 44_000, "peak_kw = 1.5, most = 2");
    let old = "nodes.old = { cores = 8, memory = '64G', peak_kw = 1, retires_after = '2y', cards = [{ model = 'l4', count = 2 }] }";
    let question =
        "purchase = { life = '3y', budget = [50_000, 0, 20_000], demand.growth_per_year = '50%', power.rack_kw = 3.6 }";
    let scenario = steady_load(4, &format!("{offers}{old}\n{question}"));
    let [found, all] = ["", "--exhaustive"].map(|flags| size(&scenario, flags));
    assert_eq!(bought_by_year(&found), bought_by_year(&all));
    // 4, 6 and 9 GPUs are kept busy. Two small servers would do at first, but the power limit then leaves no room for year 2.
    let plan = found["plan"].as_array().unwrap();
    assert_eq!(
        [&plan[0]["buy"], &plan[1]["price"], &plan[2]["buy"]["eight"]],
        [&json!({ "two": 0, "eight": 1 }), &json!(0.0), &json!(0)]
    );
    assert!(
        plan.iter().all(|year| year["keeps_promises"] == true && year["peak_kw"].as_f64() <= Some(3.6)),
        "{found:#}"
    );
    assert!(plan[2]["buy"]["two"].as_u64() >= Some(1) && found["winner"]["buy"] == plan[0]["buy"]);
}

#[test]
fn renting_the_peaks_wins_for_rare_bursts_and_loses_for_a_steady_load() {
    let market = offer("two", "l4", 2, 20_000, "peak_kw = 0.5, most = 20") + "purchase.cloud_per_gpu_hour = 3\n";
    // A GPU costs about 0.30 an hour to own. One that is needed for two hours a week costs 25 for each of them.
    let burst = "users.class = { preset = 'course', count = 30 }\npromise.class.start_within = '10m'";
    let bursty = size(&steady_load(3, &format!("{market}{burst}")), "");
    assert!(
        bursty["winner"]["rents_peaks"] == true && (2..=4).contains(&bursty["winner"]["buy"]["two"].as_u64().unwrap()),
        "{}",
        bursty["recommendation"]
    );
    let steady = size(&steady_load(6, &market), "");
    assert!(
        steady["winner"]["rents_peaks"] == false && steady["winner"]["buy"]["two"] == 4,
        "{}",
        steady["recommendation"]
    );
    let seldom = size(&format!("duration = '4w'\nruns = 2\n{market}{burst}"), "");
    assert!(
        seldom["recommendation"].as_str().unwrap().starts_with("Buy nothing. Rent cloud GPUs for all jobs"),
        "{}",
        seldom["recommendation"]
    );
}

#[test]
fn running_the_winner_gives_the_figures_of_the_page() {
    let (desk, department) = (Desk::new(), Department::drawn(1));
    for budget in [department.budget, department.servers[0].1] {
        desk.write("s.toml", department.with(&department.offers(["a", "b"], "'shards:8'")));
        let found = desk.json(&format!("size s.toml --set purchase.budget={budget} --set demand=1.3 --out out"));
        let shown = if found["winner"].is_null() { &found["nearest_miss"] } else { &found["winner"] };
        let run = desk.json("run out/winner.toml --out again");
        let kept = |answer: &Value| {
            answer["promises"]
                .as_array()
                .unwrap()
                .iter()
                .map(|promise| promise["kept"]["mean"].as_f64().unwrap())
                .collect::<Vec<_>>()
        };
        assert!(
            kept(shown).iter().zip(kept(&run)).all(|(page, run)| (page - run).abs() < 1e-9),
            "{shown} and {}",
            run["promises"]
        );
        assert_eq!(kept(&run).len(), 2);
    }
}

#[test]
fn shards_follow_from_the_seats_and_the_memory_of_a_class() {
    let class =
        "duration = '2w'\nruns = 2\nusers.c = { preset = 'course', count = 48 }\npromise.c.all_start_within = '5m'\n";
    let scenario = format!("{class}{}", offer("rtx", "rtx_pro_6000", 4, 60_000, "most = 4"));
    // 64 cores give 16 seats on each of four cards. 96 GB holds only six notebooks of 14 GB.
    for (memory, servers, shards) in [("4G", 1, "16 shards"), ("14G", 2, "6 shards")] {
        let winner = size(&scenario, &format!("--set class.notebook.gpu_memory={memory}"))["winner"].clone();
        assert!(winner["buy"]["rtx"] == servers && winner["policy"][0].as_str().unwrap().contains(shards), "{winner}");
    }
}

#[test]
fn a_traces_work_follows_the_speed_of_the_cards_and_an_unknown_old_card_is_asked_for() {
    // A job every 20 minutes that runs for two hours keeps six A100s busy.
    let rows: String = (0..500).map(|job| format!("u{},{},7200,gpu:1,training\n", job % 5, job * 1200)).collect();
    let desk = Desk::new();
    desk.write("jobs.csv", format!("user,submit,run_time,gres,class\n{rows}"));
    let needed = |model: &str| {
        desk.write(
            "s.toml",
            format!(
                "trace = 'jobs.csv'\nruns = 2\npromise.all.start_within = '6h'\n{}",
                offer("new", model, 1, 9000, "most = 20")
            ),
        );
        desk.json("size s.toml --set run_times_on=a100_80gb --out out")["winner"]["buy"]["new"].as_u64()
    };
    // Published: an A100 trains at 0.52 of an H200's speed. An L4 lacks the memory.
    assert!(needed("h200_nvl").is_some_and(|cards| (4..=5).contains(&cards)) && needed("l4").is_none());
    assert!(desk.refuse("size s.toml --out out").contains("run_times_on"));
}

#[test]
#[cfg(unix)]
fn for_a_twin_the_patch_adds_the_new_nodes_and_changes_nothing_else() {
    let desk = Desk::new();
    let conf = "ClusterName=Mine\nGresTypes=gpu\nSelectType=select/cons_tres\nDefMemPerCPU=1000\nNodeName=g[1-2] CPUs=16 RealMemory=64000 Gres=gpu:a100:1\n\
        PartitionName=gpu Nodes=g[1-2] Default=YES TRESBillingWeights=\"CPU=3\"\n";
    let rows: String = (0..300).map(|job| format!("u{},{},7200,gpu:1\n", job % 5, job * 1800)).collect();
    desk.write("site/slurm.conf", conf).write("jobs.csv", format!("user,submit,run_time,gres\n{rows}"));
    desk.write(
        "s.toml",
        format!("slurm = 'site'\ntrace = 'jobs.csv'\nruns = 2\n{}", offer("new", "h200_nvl", 4, 9000, "most = 3")),
    );
    assert_eq!(desk.json("size s.toml --out out")["winner"]["buy"]["new"], 1);
    assert!(!desk.path("out/slurm/slurm.conf").exists());
    assert!(
        desk.program("patch".as_ref())
            .args(["-d", "site", "-p1", "-i", "../out/slurm.conf.patch"])
            .output()
            .unwrap()
            .status
            .success()
    );
    let patched = desk.read("site/slurm.conf");
    let added = patched.strip_prefix(&conf.replace("Nodes=g[1-2]", "Nodes=\"g[1-2],new1\"")).expect(&patched);
    assert!(
        added.starts_with("NodeName=new1 CPUs=64 ") && added.lines().count() == 1 && added.contains("gpu:h200_nvl:4")
    );
    assert_eq!(desk.read("site/gres.conf"), "NodeName=new1 Name=gpu Type=h200_nvl File=/dev/nvidia[0-3]\n");
}

#[test]
fn shares_do_not_depend_on_the_stated_duration_and_hold_for_the_project_that_is_served_worst() {
    let scenario = "runs = 3\npolicy = 'fcfs'\nshares.sold = 100\npromise.all = { start_within = '2h', kept = '90%' }\n\
        nodes.a = { cores = 64, memory = '512G', cards = [{ model = 'l4', count = 8 }] }\nnodes.b = { cores = 8, memory = '64G', cards = [{ model = 'l40s' }] }\n\
        users.large = { preset = 'poisson', count = 1, jobs_per_week = 100, device = 'l4' }\n\
        users.small = { preset = 'poisson', count = 1, jobs_per_week = 5, run_time = '8h', device = 'l40s' }";
    let desk = Desk::new();
    desk.write("s.toml", scenario);
    let [short, long] =
        ["2w", "10w"].map(|length| desk.json(&format!("shares s.toml --set duration={length} --out out")));
    // The small project's one card is busy a third of the time, so about 30% of its jobs wait. The pool would hide that.
    let (most, range) = (short["most_shares"].as_f64().unwrap(), &short["most_shares_range"]);
    assert!(most < 100.0 && short["most_shares"] == long["most_shares"], "{}", short["recommendation"]);
    assert!(range[0].as_f64() <= Some(most) && range[1].as_f64() >= Some(most));
}

#[test]
fn the_course_scenario_answers_its_own_question() {
    let desk = Desk::new();
    let summary = desk.copy(&repository().join("scenarios"), ".").json("run course.toml --set runs=2 --out out");
    let layouts = summary["layouts"]["layouts"].as_array().unwrap();
    let [whole, mig, shards] =
        ["whole", "mig", "shards"].map(|way| layouts.iter().find(|layout| layout["division"] == way).unwrap());
    let mean = |layout: &Value, figure: &str| layout[figure]["mean"].as_f64().unwrap();
    assert_eq!([whole, mig, shards].map(|layout| layout["seats"].as_u64().unwrap()), [8, 32, 32]);
    assert!(mean(whole, "wait_p95") > 1800.0 && mean(whole, "share_unserved") > 0.0 && layouts[0] != *whole);
    assert!(
        [mig, shards].iter().all(|layout| mean(layout, "wait_p95") < 60.0 && mean(layout, "share_unserved") == 0.0)
    );
    // The heavy job fills a card, and a slice has a quarter of one.
    assert!(mean(mig, "slowdown_p95") > 3.5 && (1.05..2.0).contains(&mean(shards, "slowdown_p95")));
}
