//! What a recorded job asked for, as far as its row tells with no site to check it against.

use super::columns::{Cells, Columns};
use super::forms::Forms;
use super::tres::asked_and_held;
use crate::base::{Parsed, RequestId};
use crate::formats::sbatch::{JobOptions, constraint};
use crate::model::{GresScope, RecordedTres, Request, Resources, TraceBuilder};
use crate::settings::values;

/// What is known of a request beside its allocation.
#[derive(Clone)]
pub struct RowRequest {
    /// The likeliest request, which stands until a site has shown which one comes to the allocation.
    pub likeliest: RequestId,
    /// ReqTRES.
    pub asked: Option<RecordedTres>,
    /// The resources on its command line, which are all that it asked for unless its script asked for more.
    pub typed: Option<Resources>,
    /// What it asked for that leaves no mark on TRES: a constraint, a list of nodes, `--exclusive`.
    pub other_options: Resources,
    /// Whether `typed` is known to be all that it asked for.
    pub is_complete: bool,
    /// Where it ran.
    pub partition: Option<String>,
}

impl RowRequest {
    pub fn forms<'a>(&'a self, held: &'a RecordedTres) -> Forms<'a> {
        Forms { other_options: &self.other_options, asked: self.asked.as_ref(), held }
    }
}

/// `command_line` has the options that bear on scheduling. With `is_complete`, its script added none.
pub(super) fn read(
    columns: &Columns,
    cells: Cells,
    command_line: &str,
    is_complete: bool,
    builder: &mut TraceBuilder,
) -> Parsed<(RowRequest, RecordedTres)> {
    let (asked, held) = asked_and_held(columns, cells)?;
    let mut request = Request {
        partitions: values::names(cells.known(columns.partition).unwrap_or_default())?,
        qos: cells.known(columns.qos).map(String::from),
        reservation: cells.known(columns.reservation).map(String::from),
        ..Request::default()
    };
    let partition = request.partitions.first().cloned();
    // Slurm has already met a constraint that is cut short, or has counts such as `[a*2&b]`, which are not modelled.
    let stated = cells.known(columns.constraints).filter(|text| !text.ends_with('+'));
    let mut other_options =
        Resources { constraint: stated.and_then(|text| constraint(text).ok().flatten()), ..Resources::default() };
    let typed = JobOptions::parse_line(command_line).ok().filter(|_| !command_line.is_empty());
    let typed = typed.map(|typed| add_typed(&mut request, &mut other_options, typed.request, &held));
    if other_options.licenses.is_empty() {
        other_options.licenses.clone_from(&held.licenses);
    }
    other_options.got_licenses = !other_options.licenses.is_empty();
    let likeliest = || Forms { other_options: &other_options, asked: asked.as_ref(), held: &held }.likeliest();
    let is_complete = is_complete && typed.is_some();
    request.resources = typed.clone().filter(|_| is_complete).unwrap_or_else(likeliest);
    Ok((RowRequest { likeliest: builder.request(&request), asked, typed, other_options, is_complete, partition }, held))
}

/// Adds the options that leave no mark on TRES, and gives the resources as they were typed.
fn add_typed(request: &mut Request, other_options: &mut Resources, typed: Request, held: &RecordedTres) -> Resources {
    request.left_partition_open = typed.partitions.is_empty();
    if request.partitions.iter().all(|ran_in| typed.partitions.contains(ran_in)) {
        request.partitions = typed.partitions;
    }
    (request.nice, request.time_min, request.requeue) = (typed.nice, typed.time_min, typed.requeue);
    request.reservation = request.reservation.take().or(typed.reservation);
    let typed = typed.resources;
    *other_options = Resources {
        // A site that does not track GPUs has none in its TRES.
        gres: if held.gres.is_empty() { typed.gres.clone() } else { Vec::new() },
        exclusive: typed.exclusive,
        binding: typed.binding,
        spread: typed.spread,
        oversubscribe: typed.oversubscribe,
        licenses: typed.licenses.clone(),
        switches: typed.switches,
        segment: typed.segment,
        // After a job is shrunk, its list names more nodes than it has.
        nodelist: if typed.nodelist.len() <= held.nodes as usize { typed.nodelist.clone() } else { Vec::new() },
        exclude: typed.exclude.clone(),
        constraint: other_options.constraint.take().or(typed.constraint.clone()),
        ..Resources::default()
    };
    other_options.gres.iter_mut().filter(|gres| gres.per == GresScope::Task && typed.tasks.is_some()).for_each(
        |gres| {
            (gres.per, gres.count) = (GresScope::Job, gres.count.saturating_mul(typed.tasks.unwrap_or(1).into()));
        },
    );
    Resources { constraint: other_options.constraint.clone(), got_licenses: !typed.licenses.is_empty(), ..typed }
}
