//! A forecast in plain words, and as JSON.

use serde_json::{Value, json};

use super::grid::left_aligned;
use super::tables::Table;
use super::terminal::{hanging, wrapped};
use super::units::{counted, duration, share, some_of, span, thousands};
use crate::analysis::lints::limits_met;
use crate::base::{JobId, Seconds, SimTime, printable};
use crate::formats::write_all_options;
use crate::io::{Cell, Column, Sheet, write_table};
use crate::model::{Cause, Reason, Request};
use crate::scenario::Input;
use crate::study::forecast::{Backtest, Change, Forecast, JobForecast, Start, WaitingFor};
use crate::workload::future::{History, NewJob};

const MOST_ROWS: usize = 40;
/// With fewer finished jobs or days than this, the answer says that the history is short.
const LEAST_JOBS: usize = 30;
const LEAST_HISTORY: Seconds = Seconds(2 * 86_400);

/// A job that is not yet submitted, with the changes that would start it sooner.
pub struct Submitted<'a> {
    pub job: &'a NewJob,
    pub changes: &'a [Change],
    pub changes_tried: usize,
}

pub struct Answer<'a> {
    pub input: &'a Input,
    pub history: &'a History,
    pub forecast: &'a Forecast,
    pub submitted: Option<Submitted<'a>>,
}

fn start_json(start: Start) -> Value {
    let seconds = |time: Option<SimTime>| time.map(|time| time.0);
    json!({ "p10": seconds(start.p10), "p50": seconds(start.p50), "p90": seconds(start.p90), "on_limits": seconds(start.on_limits) })
}

fn asks_for(request: &Request) -> String {
    let (resources, nodes) = (&request.resources, request.resources.nodes.map_or(1, |nodes| nodes.min));
    let cpus = resources
        .tasks
        .unwrap_or(nodes * resources.tasks_per_node.unwrap_or(1))
        .saturating_mul(resources.cpus_per_task.unwrap_or(1));
    match resources.gres.iter().find(|gres| gres.is_gpu() || gres.is_shared()) {
        Some(gres) if gres.is_shared() => format!("{} {}", gres.count, gres.name),
        Some(gres) => {
            gres.kind.as_ref().map_or(counted(resources.gpus(), "GPU"), |kind| format!("{} x {kind}", resources.gpus()))
        }
        None if nodes > 1
            || resources.exclusive.is_some()
            || cpus == 1 && resources.cpus_per_task.is_none() && resources.nodes.is_some() =>
        {
            counted(nodes.into(), "node")
        }
        None => counted(cpus.into(), "CPU"),
    }
}

/// Why a job cannot start, after "It can never start: ".
fn why_never(reason: Reason) -> String {
    let why = match reason {
        Reason::JobHeldUser => "its user has held it",
        Reason::JobHeldAdmin => "an administrator has held it",
        Reason::DependencyNeverSatisfied => "its dependency can no longer be met",
        Reason::Dependency => "it depends on a job that will not start",
        Reason::Resources | Reason::Priority => "the jobs in its way have no time limit, or over a year of it left",
        Reason::ReqNodeNotAvail => "the nodes that it needs are out of service",
        Reason::Reservation | Reason::InvalidReservation => "its reservation is over, or has no room for it",
        Reason::PartitionTimeLimit => "its time limit is above the partition's",
        Reason::PartitionNodeLimit | Reason::PartitionConfig => {
            "it asks for more nodes or CPUs than the partition allows"
        }
        Reason::BadConstraints => "no nodes of its partition could hold it, even when idle",
        Reason::PartitionDown | Reason::PartitionInactive => "its partition is closed",
        Reason::InvalidAccount | Reason::AccountNotAllowed => "its user and account may not run there",
        Reason::InvalidQOS | Reason::QOSNotAllowed => "it may not use that QOS",
        Reason::InvalidPartition => "there is no such partition",
        Reason::SubmitRule => "the site's submit plugin refuses it",
        Reason::Limit(..) | Reason::MaxMemPerLimit => "it would break a limit",
        _ => "Slurm does not accept its request",
    };
    format!("{why} ({reason})")
}

impl Answer<'_> {
    fn is_dated(&self) -> bool {
        self.history.at.0 > 1 << 29
    }

    /// The time of day alone on the day of the forecast.
    fn when(&self, time: Option<SimTime>) -> String {
        let (dates, Some(time)) = (self.input.dates, time) else { return "never".into() };
        let day = |time: SimTime| match self.is_dated() {
            true => dates.write(time.0, "%-d %b"),
            false => format!("day {}", time.0.div_euclid(Seconds::DAY.0) + 1),
        };
        match time - self.history.at {
            ahead if ahead < Seconds::MINUTE => "now".into(),
            ahead if ahead < Seconds::DAY && day(time) == day(self.history.at) => dates.write(time.0, "%H:%M"),
            _ => format!("{} {}", day(time), dates.write(time.0, "%H:%M")),
        }
    }

    fn range(&self, start: Start) -> String {
        match [start.p10, start.p90].map(|time| self.when(time)) {
            [earliest, latest] if earliest == latest => earliest,
            [earliest, _] if start.p90.is_none() => format!("{earliest} or later"),
            [earliest, latest] => format!("{earliest} to {latest}"),
        }
    }

    fn moment(&self) -> String {
        let (dates, at) = (self.input.dates, self.history.at.0);
        match self.is_dated() {
            true => dates.write(at, "At %H:%M %Z on %-d %B %Y"),
            false => format!("At {} on day {}", dates.write(at, "%H:%M"), at.div_euclid(Seconds::DAY.0) + 1),
        }
    }

    fn user_of(&self, job: JobId) -> &str {
        &self.history.trace.users[self.history.trace.jobs[job].ask.user]
    }

    fn waiting_for(&self, WaitingFor { cause, deferred_by, job, charged_to }: &WaitingFor) -> String {
        let other = job.map(|job| format!("job {} ({})", self.history.trace.id_of(job), self.user_of(job)));
        let or_end_of = |plain: &str| other.as_ref().map_or(plain.into(), |other| format!("{other} to end"));
        match (*cause, deferred_by) {
            (Cause::Limit(Reason::JobArrayTaskLimit), _) => "other tasks of its array to end".into(),
            (Cause::Limit(Reason::Licenses), _) => "a licence".into(),
            (Cause::Limit(reason), _) => {
                let limits = charged_to.map(|charged_to| limits_met(&self.input.scenario.site, charged_to, reason));
                limits
                    .and_then(|limits| limits.into_iter().next())
                    .map_or(reason.to_string(), |limit| format!("the limit {limit}"))
            }
            (Cause::Dependency, _) => other.map_or("a dependency".into(), |other| format!("{other}, a dependency")),
            (Cause::Deferred, Some(Reason::BeginTime)) => "its begin time".into(),
            (Cause::Deferred, Some(_)) => "its hold to be released".into(),
            (Cause::Deferred, None) => "a hold or a dependency".into(),
            (Cause::Reservation, _) => "a reservation".into(),
            (Cause::NodesDown, _) => "nodes that are out of service".into(),
            (Cause::NodesNotReady, _) => "an Epilog or a boot".into(),
            (Cause::NotReached, _) => "nothing known: there is room".into(),
            (Cause::Priority, _) => "the jobs ahead of it".into(),
            (Cause::BackfillReservation, _) => "a larger job ahead of it".into(),
            (Cause::NoFreeCores, _) => or_end_of("free cores"),
            (Cause::StrandedByCores | Cause::StrandedByMemory, _) => or_end_of("cores or memory beside a GPU"),
            _ => or_end_of("free GPUs"),
        }
    }

    fn likely(&self, job: &JobForecast) -> String {
        let verdict = if job.is_refused { "Slurm would refuse it" } else { "It cannot start as things are" };
        if let Some(reason) = job.never {
            return format!("{verdict}: {}.", why_never(reason));
        }
        let wait = job.start.p50.map(|start| start - self.history.at).filter(|&wait| wait >= Seconds::MINUTE);
        let likely = match wait {
            Some(wait) => format!("at {}, in {}", self.when(job.start.p50), duration(wait.0 as f64)),
            None if job.start.p50.is_some() => "at once".into(),
            None => "more than a year from now".into(),
        };
        let on_limits = job.start.on_limits.map(|time| {
            format!(" If all jobs run to their limits and none arrives, the start is {}.", self.when(Some(time)))
        });
        format!(
            "It should start {likely}. The range (10 to 90%) is {}.{}",
            self.range(job.start),
            on_limits.unwrap_or_default()
        )
    }

    /// Of the one job that was asked about.
    pub fn sentences(&self) -> Vec<String> {
        let Some(job) = self.forecast.jobs.first() else { return Vec::new() };
        let has_cause = job.never.is_none() && (job.job.is_some() || job.waiting_for.cause != Cause::NotReached);
        let verb = if job.job.is_some() { "is waiting" } else { "would wait" };
        let cause =
            has_cause.then(|| format!("{}, it {verb} for {}.", self.moment(), self.waiting_for(&job.waiting_for)));
        [self.likely(job)].into_iter().chain(cause).collect()
    }

    /// The tasks of an array share a row, with the figures of the first.
    fn table(&self, jobs: &[&JobForecast]) -> (Table, usize) {
        let array = |job: &JobForecast| job.job.and_then(|job| self.history.arrays.get(&job));
        let groups = || jobs.chunk_by(|a, b| array(a).is_some() && array(a) == array(b));
        let row = |tasks: &[&JobForecast]| {
            let (first, trace) =
                (tasks.iter().min_by_key(|task| task.start.p50.unwrap_or(SimTime::NEVER))?, &self.history.trace);
            let (job, start) = (first.job?, first.start);
            let more = if tasks.len() > 1 {
                format!(" and {} more", thousands(tasks.len() as u64 - 1))
            } else {
                String::new()
            };
            let cells = [
                format!("{}{more}", trace.id_of(job)),
                self.user_of(job).into(),
                asks_for(&trace.requests[trace.jobs[job].ask.request]),
                self.waiting_for(&first.waiting_for),
                self.when(start.p50),
                self.range(start),
                start.on_limits.map_or("-".into(), |time| self.when(Some(time))),
            ];
            Some((start.p50.unwrap_or(SimTime::NEVER), cells.map(|cell| printable(&cell)).to_vec()))
        };
        let mut rows: Vec<_> = groups().filter_map(row).collect();
        rows.sort_by_key(|&(start, _)| start);
        let left_out = rows.len().saturating_sub(MOST_ROWS);
        let header =
            vec!["Job", "User", "Asks for", "Waiting for", "Likely start", "Range (10 to 90%)", "If all run to limits"];
        (Table { header, rows: rows.into_iter().take(MOST_ROWS).map(|(_, cells)| cells).collect() }, left_out)
    }

    fn of_the_queue(&self) -> Vec<String> {
        let (never, coming): (Vec<_>, Vec<_>) = self.forecast.jobs.iter().partition(|job| job.never.is_some());
        let mut starts: Vec<_> = coming.iter().map(|job| job.start.p50.unwrap_or(SimTime::NEVER)).collect();
        starts.sort_unstable();
        let middle =
            starts.get(self.forecast.jobs.len().saturating_sub(1) / 2).copied().filter(|&time| time < SimTime::NEVER);
        let count = self.forecast.jobs.len() as u64;
        let outlook = match middle.map(|time| self.when(Some(time))) {
            None => String::new(),
            Some(time) if time == "now" => {
                format!(" {} should start at once.", if count == 1 { "It" } else { "Half or more of them" })
            }
            Some(time) if count == 1 => format!(" It should start at {time}."),
            Some(time) => format!(" Half of them should start by {time}."),
        };
        let mut lines = vec![match count {
            0 => format!(
                "{}, no job is waiting. To ask about a new one, add --submit \"OPTIONS\" --user NAME.",
                self.moment()
            ),
            _ => format!(
                "{}, {} {} waiting.{outlook}",
                self.moment(),
                counted(count, "job"),
                if count == 1 { "is" } else { "are" }
            ),
        }];
        let (table, left_out) = self.table(&coming);
        lines.extend(left_aligned(table));
        lines.extend((left_out > 0).then(|| {
            format!(
                "  and {} more rows. --user NAME shows one user's jobs, and --json all.",
                thousands(left_out as u64)
            )
        }));
        let mut reasons = Vec::<(Reason, Vec<JobId>)>::new();
        for (reason, job) in never.iter().filter_map(|job| job.never.zip(job.job)) {
            match reasons.iter_mut().find(|(known, _)| *known == reason) {
                Some((_, jobs)) => jobs.push(job),
                None => reasons.push((reason, vec![job])),
            }
        }
        lines.extend((!reasons.is_empty()).then(|| "These cannot start as things are:".into()));
        for (reason, jobs) in reasons {
            let names = jobs.iter().map(|&job| format!("{} ({})", self.history.trace.id_of(job), self.user_of(job)));
            lines.push(hanging("  ", "    ", &format!("{}: {}.", some_of(names, 3), why_never(reason))));
        }
        lines
    }

    /// The options that a change adds or replaces.
    fn new_options(submitted: &Submitted, change: &Change) -> Vec<String> {
        let [old, new] = [submitted.job, &change.job].map(|job| write_all_options(&job.request, job.time_limit));
        new.into_iter().filter(|option| !old.contains(option)).collect()
    }

    fn of_changes(&self, submitted: &Submitted) -> Vec<String> {
        let row = |change: &Change| {
            let proviso = if change.gets_less { "if it can run with that" } else { "" };
            vec![
                printable(&Self::new_options(submitted, change).join(" ")),
                self.when(change.start.p50),
                self.range(change.start),
                proviso.into(),
            ]
        };
        let table = Table {
            header: vec!["With", "Likely start", "Range (10 to 90%)", ""],
            rows: submitted.changes.iter().map(row).collect(),
        };
        match (submitted.changes.len(), submitted.changes_tried) {
            (0, 0) => Vec::new(),
            (0, tried) => vec![format!(
                "No other partition, GPU type, QOS or shorter limit would start it much sooner ({tried} tried)."
            )],
            _ => [vec!["It would start sooner with any one of these changes:".into()], left_aligned(table)].concat(),
        }
    }

    /// How the forecast was made, and why it may be less sure than usual.
    pub fn notes(&self) -> Vec<String> {
        let (basis, history) = (&self.forecast.basis, self.history);
        if basis.futures == 0 {
            return Vec::new();
        }
        let source = if history.trace.recording.is_some() { "history" } else { "simulated history" };
        let mut notes = vec![format!(
            "This comes from {} simulated futures. Run times and new jobs are drawn from the {source}: {} in {}.",
            basis.futures,
            counted(basis.jobs_ended as u64, "finished job"),
            span(history.length())
        )];
        let unfinished = history.jobs.iter().filter(|job| job.end.is_none()).count();
        if basis.jobs_ended < LEAST_JOBS || history.length() < LEAST_HISTORY {
            notes.push(
                "That is too little history to learn from, so the ranges are wide: a job may end at any time \
                up to its limit. A snapshot of 30 days gives narrower ones."
                    .into(),
            );
        } else if basis.of_unknown_users * 4 > unfinished {
            notes.push(format!(
                "The ranges are wider than usual: {} of the running and waiting jobs belong to users with hardly any \
                 earlier jobs.",
                share(basis.of_unknown_users as f64 / unfinished as f64)
            ));
        }
        notes.extend((basis.overdue > 0).then(|| {
            format!(
                "By the site's files, there is already room for {} that waited long. Nodes may be out of service, or a \
             rule may be missing. The ranges allow for that.",
                counted(basis.overdue as u64, "job")
            )
        }));
        let deferred =
            self.forecast.jobs.iter().filter_map(|job| job.job).filter(|&job| history.is_deferred(job)).count();
        notes.extend((deferred > 0).then(|| {
            format!(
                "sacct does not show what holds {} back, so the release is a guess. A snapshot of the present queue \
             shows holds and dependencies.",
                counted(deferred as u64, "job")
            )
        }));
        let hides_holds = history.trace.recording.as_ref().is_some_and(|recording| !recording.has_eligible);
        notes.extend(hides_holds.then(|| {
            "This history has no Eligible field, so holds and dependencies do not show in it. The ranges are widened \
             for that."
                .into()
        }));
        let is_later = |job: &JobForecast| job.start.p50.is_some_and(|start| start > history.at + basis.arrivals_for);
        notes.extend(self.forecast.jobs.iter().any(is_later).then(|| {
            format!(
                "New jobs are drawn for the next {} only, so starts after that may come later than shown.",
                duration(basis.arrivals_for.0 as f64)
            )
        }));
        notes
    }

    pub fn text(&self) -> String {
        let answer = match &self.submitted {
            Some(submitted) => [self.sentences(), self.of_changes(submitted)].concat(),
            None => self.of_the_queue(),
        };
        wrapped([answer, self.notes()].concat())
    }

    pub fn job_json(&self, job: &JobForecast) -> Value {
        let (trace, waiting_for) = (&self.history.trace, &job.waiting_for);
        json!({
            "id": job.job.map_or("new".into(), |job| trace.id_of(job)),
            "user": self.owner(job),
            "cause": waiting_for.cause.name(),
            "limit": waiting_for.cause.limit().map(|limit| limit.to_string()),
            "waiting_for": self.waiting_for(waiting_for),
            "in_the_way": waiting_for.job.map(|job| trace.id_of(job)),
            "never_starts_because": job.never.map(|reason| reason.to_string()),
            "start": start_json(job.start),
        })
    }

    pub fn write_rows(&self, sheet: &mut dyn Sheet) -> std::io::Result<()> {
        let id = |job: &JobForecast| job.job.map_or("new".into(), |job| self.history.trace.id_of(job));
        let columns: [Column<&JobForecast>; 8] = [
            ("id", &|job| Cell::text(id(job))),
            ("user", &|job| Cell::text(self.owner(job).unwrap_or_default())),
            ("cause", &|job| Cell::text(job.waiting_for.cause.name())),
            ("waiting_for", &|job| Cell::text(self.waiting_for(&job.waiting_for))),
            ("p10", &|job| Cell::time(job.start.p10)),
            ("p50", &|job| Cell::time(job.start.p50)),
            ("p90", &|job| Cell::time(job.start.p90)),
            ("on_limits", &|job| Cell::time(job.start.on_limits)),
        ];
        write_table(sheet, self.forecast.jobs.iter(), &columns)
    }

    fn owner(&self, job: &JobForecast) -> Option<&str> {
        job.job.map(|job| self.user_of(job)).or(self.submitted.as_ref().map(|submitted| &*submitted.job.user))
    }

    pub fn json(&self) -> String {
        let changes = self.submitted.as_ref().map(|submitted| {
            let change = |change: &Change| {
                json!({ "options": Self::new_options(submitted, change), "gets_less": change.gets_less, "start": start_json(change.start) })
            };
            submitted.changes.iter().map(change).collect::<Vec<_>>()
        });
        let all = json!({
            "format": 1,
            "at": self.history.at.0,
            "jobs": self.forecast.jobs.iter().map(|job| self.job_json(job)).collect::<Vec<_>>(),
            "changes": changes,
            "futures": self.forecast.basis.futures,
            "notes": self.notes(),
        });
        format!("{all:#}")
    }
}

const FEWEST_STARTS_TO_JUDGE: usize = 30;

pub(super) fn of_backtest(test: &Backtest) -> String {
    let error = |seconds: Option<f64>| seconds.map_or("unbounded".into(), duration);
    format!(
        "We tested forecasts from noon on {}. Of {}, {} fell inside the 10 to 90% range, {} before it and {} after \
         it. The median error of the likely start was {}, against {} if all jobs are assumed to run to their limits.{}",
        counted(test.days as u64, "day"),
        counted(test.starts as u64, "start"),
        share(test.share_in_range),
        share(test.share_before_range),
        share(test.share_after_range),
        error(test.median_error_seconds),
        error(test.median_error_on_limits_seconds),
        if test.starts < FEWEST_STARTS_TO_JUDGE { " That is too few starts to judge the forecasts by." } else { "" }
    )
}
