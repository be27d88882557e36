//! The row of a job that is still waiting.

use csv::StringRecord;

use super::columns::{Cells, Columns};
use crate::base::Parsed;
use crate::formats::sbatch::{ArraySpec, DependencySpec, lists};
use crate::model::{Queued, Reason};
use crate::settings::values;

/// A waiting job's own cells in `queue.txt`.
#[derive(Clone)]
pub struct QueueRow {
    pub(super) dependency: Option<DependencySpec>,
    /// Without the dependency, whose jobs have no ids yet.
    pub(super) queued: Queued,
}

impl QueueRow {
    pub(super) fn of(columns: &Columns, cells: Cells, tasks: Option<&ArraySpec>) -> Parsed<Box<Self>> {
        let obstacles = [Reason::JobHeldUser, Reason::JobHeldAdmin, Reason::DependencyNeverSatisfied];
        let reason = cells.text(columns.reason);
        let queued = Queued {
            obstacle: obstacles.into_iter().find(|obstacle| obstacle.to_string().eq_ignore_ascii_case(reason)),
            dependency: None,
            priority: cells
                .parse(columns.priority, "Priority", values::slurm_integer)?
                .filter(|&priority| priority > 0),
            throttle: tasks.and_then(|tasks| tasks.throttle),
        };
        Ok(Box::new(Self { dependency: cells.parse(columns.dependency, "Dependency", lists::dependency)?, queued }))
    }
}

/// The row without what a job is given only when it starts, if the row also says what it asked for.
pub(super) fn before_its_start(columns: &Columns, cells: Cells) -> StringRecord {
    let given = [columns.held, columns.held_gres, columns.cpus, columns.nodes];
    let is_given = |column| cells.known(columns.asked).is_some() && given.contains(&Some(column));
    cells.0.iter().enumerate().map(|(column, text)| if is_given(column) { "" } else { text }).collect()
}
