//! The running and waiting jobs that `scontrol show jobs` prints, as a table with sacct's fields and three more.

use rustc_hash::FxHashMap;

use super::{BAR_IN_A_CELL, Part, Pseudonyms, Rows};
use crate::settings::values;

const TITLES: &str = "JobID JobName User Account Partition QOS Submit Eligible Start End Elapsed Timelimit State \
    ReqTRES AllocTRES NodeList Constraints Reservation SubmitLine Dependency Reason Priority";
/// The other reasons follow from the state of the cluster, and can hold an administrator's own words.
const REASONS_KEPT: [&str; 3] = ["JobHeldUser", "JobHeldAdmin", "DependencyNeverSatisfied"];
const GPU_OPTIONS: [(&str, &str); 5] = [
    ("TresPerJob", "gpus"),
    ("TresPerSocket", "gpus-per-socket"),
    ("TresPerTask", "gpus-per-task"),
    ("CpusPerTres", "cpus-per-gpu"),
    ("MemPerTres", "mem-per-gpu"),
];

struct Job<'a> {
    name: &'a str,
    pairs: FxHashMap<&'a str, &'a str>,
}

impl<'a> Job<'a> {
    /// `record` is all that follows `JobId=`. A job's name can hold blanks and anything else, so it is cut out first.
    fn parse(record: &'a str) -> Option<Self> {
        let (ids, rest) = record.split_once(" JobName=")?;
        let (name, rest) = rest.split_once(" UserId=")?;
        let first_words = [("JobId", ids.split(' ').next()?), ("UserId", rest.split('(').next()?)];
        let pairs = ids.split_whitespace().chain(rest.split_whitespace()).filter_map(|word| word.split_once('='));
        // Slurm's own keys come before the comment and the command, so the first of two wins.
        Some(Self { name, pairs: first_words.into_iter().chain(pairs).rev().collect() })
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        self.pairs.get(key).copied().filter(|value| !["", "(null)", "N/A"].contains(value))
    }

    fn id(&self) -> Option<String> {
        let (array, component) =
            (self.get("ArrayJobId").zip(self.get("ArrayTaskId")), self.get("HetJobId").zip(self.get("HetJobOffset")));
        Some(match (array, component) {
            (Some((array, tasks)), _) => match self.get("ArrayTaskThrottle").filter(|&most| most != "0") {
                Some(most) if self.is_pending() && !tasks.contains('%') => format!("{array}_[{tasks}%{most}]"),
                _ if tasks.contains(['-', ',', '%']) => format!("{array}_[{tasks}]"),
                _ => format!("{array}_{tasks}"),
            },
            (None, Some((leader, offset))) => format!("{leader}+{offset}"),
            (None, None) => self.get("JobId")?.into(),
        })
    }

    fn is_pending(&self) -> bool {
        self.get("JobState") == Some("PENDING")
    }

    /// Slurm writes one as `gres:gpu:2`, `gres/gpu:2` or `gres/gpu=2`, by its release and the option.
    fn gres(&self, key: &str) -> impl Iterator<Item = String> {
        let items = values::list(self.get(key).unwrap_or_default()).filter(|item| !item.starts_with("cpu"));
        items.map(|item| item.trim_start_matches("gres:").trim_start_matches("gres/").replace('=', ":"))
    }

    /// The options of sbatch that ask for what the job does.
    fn options(&self) -> Vec<String> {
        let unless = |key: &str, usual: &str| self.get(key).filter(|&value| value != usual).map(String::from);
        let joined = |items: Vec<String>| Some(items.join(",")).filter(|list| !list.is_empty());
        let tasks_per_node = self.get("NtasksPerN:B:S:C").and_then(|counts| counts.split(':').next());
        let has_tasks = self.get("NumTasks").is_some_and(|tasks| !["0", "1"].contains(&tasks))
            || self.gres("TresPerTask").next().is_some();
        let mut options = vec![
            ("partition", unless("Partition", "")),
            // Without a range, the number is Slurm's own estimate.
            ("nodes", unless("NumNodes", "").filter(|nodes| nodes.contains('-') || !self.is_pending())),
            ("ntasks", unless("NumTasks", "0").filter(|_| has_tasks)),
            ("ntasks-per-node", tasks_per_node.filter(|&tasks| tasks != "0").map(String::from)),
            ("cpus-per-task", unless("CPUs/Task", "1")),
            ("mem", unless("MinMemoryNode", "").filter(|_| self.get("MemPerTres").is_none())),
            ("mem-per-cpu", unless("MinMemoryCPU", "0").filter(|_| self.get("MemPerTres").is_none())),
            ("gres", joined(self.gres("TresPerNode").collect())),
            ("gres-flags", (self.get("GresEnforceBind") == Some("Yes")).then(|| "enforce-binding".into())),
            ("nodelist", unless("ReqNodeList", "")),
            ("exclude", unless("ExcNodeList", "")),
            ("licenses", unless("Licenses", "")),
            ("nice", unless("Nice", "0")),
            ("time-min", unless("TimeMin", "")),
            ("switches", unless("Switches", "")),
            ("segment", unless("SegmentSize", "")),
        ];
        for (key, option) in GPU_OPTIONS {
            let amounts = self.gres(key).filter_map(|gres| Some(gres.strip_prefix("gpu:")?.to_owned())).collect();
            options
                .push((option, joined(amounts).filter(|_| key != "CpusPerTres" || unless("CPUs/Task", "1").is_none())));
        }
        let sharing = match self.get("Exclusive").filter(|&how| how != "NO").or(self.get("OverSubscribe")) {
            Some("NODE") => Some("--exclusive"),
            Some("NO") if self.get("Exclusive").is_none() => Some("--exclusive"),
            Some("USER") => Some("--exclusive=user"),
            Some("YES") => Some("--oversubscribe"),
            _ => None,
        };
        let switches = sharing.into_iter().chain((self.get("Requeue") == Some("0")).then_some("--no-requeue"));
        let with_values = options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        with_values.chain(switches.map(String::from)).collect()
    }

    /// `None` for a job that has ended.
    fn row(&self) -> Option<Vec<String>> {
        let is_running = ["RUNNING", "SUSPENDED", "CONFIGURING"].contains(&self.get("JobState")?);
        let (id, is_pending) = (self.id()?, self.is_pending());
        let cell = |key| self.get(key).unwrap_or_default().to_owned();
        let once_started = |text: String| if is_pending { String::new() } else { text };
        // Before 23.02 there is one list: what it asks for, and later what it holds.
        let tres = |key| self.get(key).or(self.get("TRES").filter(|_| is_pending == (key == "ReqTRES")));
        let row = vec![
            id,
            self.name.replace(['\n', '\r'], " "),
            cell("UserId"),
            cell("Account"),
            cell("Partition"),
            cell("QOS"),
            cell("SubmitTime"),
            cell("EligibleTime"),
            once_started(cell("StartTime")),
            String::new(),
            cell("RunTime"),
            cell("TimeLimit"),
            if is_pending { "PENDING" } else { "RUNNING" }.into(),
            tres("ReqTRES").unwrap_or_default().into(),
            once_started(tres("AllocTRES").unwrap_or_default().into()),
            once_started(cell("NodeList")),
            cell("Features"),
            cell("Reservation"),
            ["sbatch".into()].into_iter().chain(self.options()).collect::<Vec<_>>().join(" "),
            cell("Dependency").replace("(unfulfilled)", "").replace("(failed)", ""),
            self.get("Reason").filter(|reason| REASONS_KEPT.contains(reason)).unwrap_or_default().into(),
            cell("Priority"),
        ];
        (is_pending || is_running).then(|| row.iter().map(|cell| cell.replace('|', BAR_IN_A_CELL)).collect())
    }
}

/// The table, and how many rows it has. `None` if the output is no answer to that command.
pub fn queue(output: &str, pseudonyms: Option<&Pseudonyms>) -> Option<(String, u64)> {
    let records = output.strip_prefix("JobId=").or(output.starts_with("No jobs in the system").then_some(""))?;
    let rows: Vec<_> = records.split("\nJobId=").filter_map(|record| Job::parse(record)?.row()).collect();
    let count = rows.len() as u64;
    let table = Rows { titles: TITLES.split_whitespace().map(String::from).collect(), rows };
    Some((table.text(Part::Queue, pseudonyms), count))
}
