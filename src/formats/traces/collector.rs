//! Builds a trace from jobs given as sbatch options: expands arrays, and finds the jobs that dependencies name.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::base::size_limit::trace_is_full;
use crate::base::{
    self, AccountNameId, ClassNameId, Clock, Id, JobId, Origin, ParseError, Parsed, RequestId, Result, Seconds, SimTime,
};
use crate::formats::sbatch::lists::When;
use crate::formats::sbatch::{DependencyKind, JobOptions};
use crate::io::Dates;
use crate::io::table::Source;
use crate::model::{
    After, ArrayTask, Ask, Component, Conditions, Dependency, Label, Prerequisite, Trace, TraceBuilder, Work,
};
use crate::settings::Notes;

/// Options with their request and account already interned, to be used for any number of rows.
pub struct Template {
    pub options: JobOptions,
    request: RequestId,
    account: Option<AccountNameId>,
}

pub struct Row<'a> {
    pub line: u64,
    pub id: &'a str,
    pub name: &'a str,
    pub user: &'a str,
    pub submit: SimTime,
    pub time_limit: Option<Seconds>,
    pub work: Work,
    /// If the row is one task of an array, whose other tasks are its neighbours.
    pub task: Option<ArrayTask>,
    pub component: Option<Component>,
    pub patience: Option<Seconds>,
}

pub struct Collector {
    builder: TraceBuilder,
    file: Origin,
    pub epoch: SimTime,
    dates: Dates,
    dependents: FxHashMap<Label, (Rc<Template>, u64)>,
    unmodelled: Vec<(&'static str, u64)>,
    /// The last row, if it was a task and not the last of its array: with its time and line.
    open_array: Option<(ArrayTask, SimTime, u64)>,
}

fn broken_array() -> ParseError {
    ParseError::new(
        "an array has fewer or more rows than its number of tasks",
        "put its tasks in consecutive rows, with one submit time and no --array",
    )
}

impl Collector {
    pub fn new(source: &Source, epoch: SimTime, dates: Dates) -> Self {
        Self {
            builder: TraceBuilder::with_room_for(source.likely_rows()),
            file: source.origin.clone(),
            epoch,
            dates,
            dependents: FxHashMap::default(),
            unmodelled: Vec::new(),
            open_array: None,
        }
    }

    pub fn template(&mut self, options: JobOptions, line: u64) -> Rc<Template> {
        for &option in &options.unmodelled {
            if self.unmodelled.iter().all(|&(known, _)| known != option) {
                self.unmodelled.push((option, line));
            }
        }
        let account = options.account.as_ref().map(|name| self.builder.account(name));
        Rc::new(Template { request: self.builder.request(&options.request), account, options })
    }

    pub fn class(&mut self, name: &str) -> ClassNameId {
        self.builder.class(name)
    }

    pub fn add(&mut self, row: &Row, template: &Rc<Template>) -> Parsed<()> {
        let options = &template.options;
        let at = |when: &Option<When>, option| match when {
            None => Ok(None),
            Some(When::AfterSubmission(delay)) => Ok(Some(row.submit + *delay)),
            Some(When::Date(text)) => {
                let unix = self.dates.instant(text).map_err(|fault| fault.within(option))?;
                Ok(Some((self.epoch + Seconds(unix)).min(row.submit + Seconds::LONGEST)))
            }
        };
        let (begin, deadline) = (at(&options.begin, "--begin")?, at(&options.deadline, "--deadline")?);
        let array = match (self.open_array.take(), row.task) {
            (None, task) if task.is_none() || options.array.is_none() => task,
            (Some((last, time, _)), Some(task))
                if (time, last.task_count) == (row.submit, task.task_count) && options.array.is_none() =>
            {
                Some(ArrayTask { position: last.position + 1, throttle: last.throttle, ..task })
            }
            _ => return Err(broken_array()),
        };
        self.open_array =
            array.filter(|task| task.position + 1 < task.task_count).map(|task| (task, row.submit, row.line));
        let conditions = Conditions {
            array,
            component: row.component,
            begin,
            deadline,
            patience: row.patience,
            ..Conditions::default()
        };
        let user = self.builder.user(row.user);
        let time_limit = row.time_limit.or(options.time_limit);
        let mut push = |id: &str, name: &str, conditions: Conditions| {
            let conditions = (conditions != Conditions::default()).then(|| Box::new(conditions));
            let ask = Ask { user, account: template.account, request: template.request, time_limit, conditions };
            let label = self.builder.push(id, name, row.submit, ask, row.work).ok_or_else(trace_is_full)?;
            if options.dependency.is_some() {
                self.dependents.insert(label, (template.clone(), row.line));
            }
            Ok(())
        };
        let Some(array) = &options.array else { return push(row.id, row.name, conditions) };
        let (task_count, highest_index) = (array.indexes.len() as u32, array.indexes.last().copied().unwrap_or(0));
        (0..).zip(&array.indexes).try_for_each(|(position, &index)| {
            let array = Some(ArrayTask { index, position, task_count, highest_index, throttle: array.throttle });
            let id = if row.id.is_empty() { String::new() } else { format!("{}_{index}", row.id) };
            push(&id, &format!("{}_{index}", row.name), Conditions { array, ..conditions.clone() })
        })
    }

    pub fn finish(self, start: SimTime, notes: &mut Notes) -> Result<Trace> {
        if let Some((.., line)) = self.open_array {
            return Err(broken_array().at(&self.file.line(line)));
        }
        for (option, line) in self.unmodelled {
            let cause = format!("--{option} is not modelled, so such jobs may start sooner or elsewhere than in Slurm");
            notes.warn(self.file.line(line).problem(cause, "allow for this when you read the result"));
        }
        let mut trace = self.builder.finish(Clock { epoch: self.epoch, start });
        if self.dependents.is_empty() {
            return Ok(trace);
        }
        let names = JobNames::of(&trace);
        let is_singleton = |job: JobId| {
            let spec = self
                .dependents
                .get(&trace.jobs[job].label)
                .and_then(|(template, _)| template.options.dependency.as_ref());
            spec.is_some_and(|spec| matches!(spec.items[..], [(DependencyKind::Singleton, _)]))
        };
        let dependents =
            trace.jobs.entries().filter_map(|(job, known)| Some((job, self.dependents.get(&known.label)?)));
        let resolved = dependents.map(|(job, (template, line))| {
            Ok((
                job,
                names
                    .dependency(&trace, job, &template.options, is_singleton)
                    .map_err(|fault| fault.at(&self.file.line(*line)))?,
            ))
        });
        for (job, dependency) in resolved.collect::<Result<Vec<_>>>()? {
            trace.jobs[job].ask.conditions.get_or_insert_default().dependency = dependency;
        }
        Ok(trace)
    }
}

/// Each job and array by name and by id, in order of submission.
pub struct JobNames(FxHashMap<String, Vec<Range<JobId>>>);

fn without_index(label: &str) -> &str {
    label.rsplit_once('_').map_or(label, |(array, _)| array)
}

impl JobNames {
    pub fn of(trace: &Trace) -> Self {
        let mut names = FxHashMap::<String, Vec<_>>::default();
        for (job, known) in trace.jobs.entries() {
            for label in [trace.name_of(job), &trace.id_of(job)] {
                if let Some(array) = known.ask.array().filter(|task| task.position == 0 && label.contains('_')) {
                    names.entry(without_index(label).into()).or_default().push(job..job.plus(array.task_count));
                }
                names.entry(label.into()).or_default().push(job..job.plus(1));
            }
        }
        Self(names)
    }

    /// The latest of that name before `job`, or else the first.
    pub fn find(&self, name: &str, job: JobId) -> Parsed<Range<JobId>> {
        let unknown = || ParseError::new(format!("no job is named {}", base::quoted(name)), "use a job's --job-name");
        let all = self.0.get(name).ok_or_else(unknown)?;
        Ok(all[all.partition_point(|jobs| jobs.start < job).saturating_sub(1)].clone())
    }

    fn dependency(
        &self,
        trace: &Trace,
        job: JobId,
        options: &JobOptions,
        is_singleton: impl Fn(JobId) -> bool,
    ) -> Parsed<Option<Dependency>> {
        let Some(spec) = &options.dependency else { return Ok(None) };
        let (ask, task_of) = (&trace.jobs[job].ask, |job: JobId| trace.jobs[job].ask.array());
        let first = JobId::at(job.index() - ask.array().map_or(0, |task| task.position as usize));
        let mut prerequisites = Vec::new();
        for (kind, name) in &spec.items {
            match *kind {
                DependencyKind::On(after) => prerequisites.push(Prerequisite { after, jobs: self.find(name, first)? }),
                DependencyKind::CorrespondingTask => {
                    let all = self.find(name, first)?;
                    let tasks = &(*trace.jobs)[all.start.index()..all.end.index()];
                    let place = tasks.binary_search_by_key(&ask.array().map(|task| task.index), |other| {
                        other.ask.array().map(|task| task.index)
                    });
                    let jobs = place
                        .map_or(all.clone(), |place| all.start.plus(place as u32)..all.start.plus(place as u32 + 1));
                    prerequisites.push(Prerequisite { after: After::Success, jobs });
                }
                DependencyKind::Singleton => {
                    let name =
                        if task_of(job).is_some() { without_index(trace.name_of(job)) } else { trace.name_of(job) };
                    let namesakes =
                        self.0.get(name).map_or(&[][..], |all| &all[..all.partition_point(|jobs| jobs.start < first)]);
                    // An earlier singleton has itself waited for all before it.
                    for jobs in namesakes.iter().rev().filter(|jobs| trace.jobs[jobs.start].ask.user == ask.user) {
                        prerequisites.push(Prerequisite { after: After::Namesake, jobs: jobs.clone() });
                        if is_singleton(jobs.start) {
                            break;
                        }
                    }
                }
            }
        }
        Ok(Some(Dependency { any: spec.any, prerequisites }))
    }
}
