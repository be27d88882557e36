//! Backfill, preemption, and options that the site's release lacks: L11, L12, L16 and L19.

use super::Linter;
use super::finding::at;
use super::limits::{Owner, describe};
use crate::base::Seconds;
use crate::model::{LimitKind, SlurmVersion};

/// A key, a word in its value if only that is new, and the release that brought it, from Slurm's release notes.
const NEWER_OPTIONS: [(&str, &str, [u8; 2]); 6] = [
    ("PreemptParameters", "", [23, 2]),
    ("SchedulerParameters", "defer_batch", [23, 2]),
    ("SelectTypeParameters", "ENFORCE_BINDING_GRES", [23, 11]),
    ("SelectTypeParameters", "LL_SHARED_GRES", [23, 11]),
    ("SelectTypeParameters", "MULTIPLE_SHARING_GRES_PJ", [23, 11]),
    ("SelectTypeParameters", "ONE_TASK_PER_SHARING_GRES", [23, 11]),
];

impl Linter<'_> {
    pub(super) fn scheduling(&mut self) {
        if self.site.policy.backfill.interval.is_some() {
            self.backfill_reach();
            self.time_limits();
        }
        self.suspension();
        self.newer_options();
        self.newer_limits();
    }

    fn backfill_reach(&mut self) {
        let backfill = self.site.policy.backfill;
        let limits = self.site.partitions.iter().map(|partition| (self.longest_limit(partition), partition));
        let longest = limits.filter(|(limit, _)| *limit < Seconds::UNLIMITED).max_by_key(|(limit, _)| *limit);
        if let Some((limit, partition)) = longest.filter(|(limit, _)| *limit > backfill.window) {
            let (window, minutes) = (backfill.window.0 / 60, limit.0 / 60);
            let message = format!(
                "bf_window is {window} minutes and a job in {} may run for {minutes}, so large jobs get no plan and \
                 can starve",
                partition.name
            );
            let fix = format!(
                "set bf_window={} in SchedulerParameters, and raise bf_resolution with it",
                minutes.min(43_200)
            );
            let place = self.own_or_above(partition, "SchedulerParameters").1;
            self.add("L11", place, message, fix, |jobs| jobs.outlasts_backfill_window);
        }
        if let Some(depth) =
            self.load.map(|load| load.deepest_queue).filter(|&depth| depth > backfill.max_tests as usize)
        {
            let message = format!(
                "the queue reaches {depth} jobs and backfill looks at {}, so jobs that would fit are not seen",
                backfill.max_tests
            );
            let fix = "raise bf_max_job_test, or set bf_max_job_user so that one user cannot fill it";
            self.add("L11", at(&["SchedulerParameters"]), message, fix, |jobs| jobs.waited_in_deep_queue);
        }
    }

    fn time_limits(&mut self) {
        for (id, partition) in self.site.partitions.entries() {
            let name = &partition.name;
            let (key, message) = match (partition.default_time, self.longest_limit(partition)) {
                (_, Seconds::UNLIMITED) => (
                    "MaxTime",
                    format!("{name} has no time limit, and backfill cannot plan around a job that may never end"),
                ),
                (None, _) => (
                    "DefaultTime",
                    format!(
                        "{name} has no DefaultTime, so a job without --time gets the longest limit and is seldom \
                         backfilled"
                    ),
                ),
                _ => continue,
            };
            self.add("L12", at(&["partition", name, key]), message, format!("set {key}"), |jobs| {
                jobs.partition == id && !jobs.names_its_limit
            });
        }
    }

    fn suspension(&mut self) {
        let (site, suspends) = (self.site, |text: &Option<String>| {
            text.as_ref().is_some_and(|text| text.to_lowercase().contains("suspend"))
        });
        let fix = "use PreemptMode=REQUEUE or CANCEL";
        let with_gpus: Vec<_> =
            site.partitions.entries().filter(|(_, partition)| self.gpu_nodes_of(partition).next().is_some()).collect();
        for &(id, partition) in &with_gpus {
            let (mode, place) = self.own_or_above(partition, "PreemptMode");
            if suspends(&mode) {
                let message = format!(
                    "jobs in {} are preempted by SUSPEND, and a suspended job keeps its GPUs, so nothing can take them",
                    partition.name
                );
                self.add("L16", place, message, fix, |jobs| jobs.partition == id);
            }
        }
        for (id, qos) in site.accounts.qos.entries().filter(|_| !with_gpus.is_empty()) {
            let path = ["qos", &qos.name, "PreemptMode"];
            if suspends(&(self.written)(&path)) {
                let message = format!(
                    "jobs of QOS {} are preempted by SUSPEND, and a suspended job keeps its GPUs, so nothing can \
                     take them",
                    qos.name
                );
                self.add("L16", at(&path), message, fix, |jobs| jobs.qos == id);
            }
        }
    }

    fn newer_limits(&mut self) {
        let (site, since) = (self.site, SlurmVersion { year: 24, month: 5 });
        for (owner, limits) in Owner::all_with_limits(&site.accounts).filter(|_| site.policy.version < since) {
            if let Some(limit) = limits.iter().find(|limit| {
                matches!(limit.kind, LimitKind::MaxTresRunMinsPerAccount | LimitKind::MaxTresRunMinsPerUser)
            }) {
                let message =
                    format!("{} came with Slurm {since}, so {} refuses it", describe(site, limit), site.policy.version);
                self.add("L19", owner.place(site), message, format!("remove it, or upgrade to {since}"), |jobs| {
                    owner.covers(site, jobs)
                });
            }
        }
    }

    fn newer_options(&mut self) {
        let version = self.site.policy.version;
        for (key, word, [year, month]) in NEWER_OPTIONS {
            let (since, settings) = (
                SlurmVersion { year, month },
                self.site.partitions.iter().map(|partition| self.own_or_above(partition, key)),
            );
            let has_it = |(text, _): &(Option<String>, _)| {
                text.as_ref().is_some_and(|text| text.to_lowercase().contains(&word.to_lowercase()))
            };
            if let Some((_, place)) = settings.filter(has_it).find(|_| version < since) {
                let message = format!(
                    "{} came with Slurm {since}, so {version} refuses or ignores it",
                    if word.is_empty() { key } else { word }
                );
                self.add("L19", place, message, format!("remove it, or upgrade to {since}"), |_| true);
            }
        }
    }
}
