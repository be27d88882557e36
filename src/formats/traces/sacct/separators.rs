//! A row with more cells than the header: which of its separators lie inside a field.

use csv::StringRecord;

use super::columns::{Columns, is_unknown};
use crate::formats::hostlist;
use crate::formats::sbatch::constraint;
use crate::io::table::Header;

const FREE_TEXT: [&str; 7] = ["jobname", "comment", "workdir", "admincomment", "systemcomment", "extra", "stdout"];
/// The search gives up after this many, which only a row of hundreds of separators in several fields needs.
const MOST_STEPS: usize = 20_000;

/// What the cells of a column look like.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    FreeText,
    CommandLine,
    Constraint,
    /// Of nodes or partitions, which holds commas but no other separator.
    List,
    /// A number, date or length of time.
    Figure,
    Tres,
    Name,
    Other,
}

impl Content {
    fn may_hold(self, separator: &str) -> bool {
        match self {
            Self::FreeText | Self::CommandLine => true,
            Self::Constraint => ["|", ","].contains(&separator),
            Self::List => separator == ",",
            _ => false,
        }
    }

    fn can_be(self, text: &str) -> bool {
        is_unknown(text)
            || match self {
                Self::Constraint => text.contains('*') || constraint(text).is_ok(),
                Self::List => hostlist::expand(text).is_ok(),
                Self::Figure => text.contains(|digit: char| digit.is_ascii_digit()) || text == "UNLIMITED",
                Self::Tres => text.contains('='),
                Self::Name => !text.contains([' ', '=']),
                Self::FreeText | Self::CommandLine | Self::Other => true,
            }
    }

    /// A site's wrapper may have any name, so a command line that begins otherwise is only less likely.
    fn is_unlikely(self, text: &str, separator: &str) -> bool {
        let program = text.split(' ').next().unwrap_or_default();
        let is_slurms = ["sbatch", "srun", "salloc"].iter().any(|name| program.ends_with(name));
        self == Self::CommandLine && !text.is_empty() && (!is_slurms || program.contains(separator))
    }
}

/// The content of each column.
pub struct Layout(Vec<Content>);

/// The ways of dealing a row's cells to the columns, each as its fields with the number that are unlikely.
struct Search<'a> {
    cells: Vec<&'a str>,
    separator: &'a str,
    fields: Vec<String>,
    found: Vec<(usize, Vec<String>)>,
    steps: usize,
}

impl Search<'_> {
    fn deal(&mut self, columns: &[Content], first_cell: usize, unlikely: usize) {
        let Some((&content, later)) = columns.split_first() else {
            return self.found.extend((first_cell == self.cells.len()).then(|| (unlikely, self.fields.clone())));
        };
        let spare = self.cells.len() - first_cell - columns.len();
        let least = if later.iter().any(|later| later.may_hold(self.separator)) { 0 } else { spare };
        let most = if content.may_hold(self.separator) { spare } else { 0 };
        for extra in least..=most {
            self.steps += 1 + extra / 16;
            if self.steps > MOST_STEPS {
                return;
            }
            let field = self.cells[first_cell..=first_cell + extra].join(self.separator);
            if content.can_be(&field) {
                let unlikely = unlikely + usize::from(content.is_unlikely(&field, self.separator));
                self.fields.push(field);
                self.deal(later, first_cell + extra + 1, unlikely);
                self.fields.pop();
            }
        }
    }
}

impl Layout {
    pub fn of(header: &Header, columns: Columns) -> Self {
        let Columns { id, submit, eligible, start, end, elapsed, elapsed_seconds, limit, cpus, nodes, .. } = columns;
        let content = |(column, name): (usize, &String)| match Some(column) {
            column if column == columns.submit_line => Content::CommandLine,
            column if column == columns.constraints => Content::Constraint,
            column if column == columns.name || FREE_TEXT.contains(&name.as_str()) => Content::FreeText,
            column if [columns.node_list, columns.partition].contains(&column) => Content::List,
            column if [columns.asked, columns.held].contains(&column) => Content::Tres,
            column if [columns.user, columns.account, columns.qos, columns.reservation].contains(&column) => {
                Content::Name
            }
            column
                if [id, submit, eligible, start, end, elapsed, elapsed_seconds, limit, cpus, nodes]
                    .contains(&column) =>
            {
                Content::Figure
            }
            _ => Content::Other,
        };
        Self(header.names.iter().enumerate().map(content).collect())
    }

    pub fn is_free_text(&self, column: usize) -> bool {
        self.0[column].may_hold(",")
    }

    /// The row with a cell for each column. `None` if it cannot be read so, or in two ways that schedule differently.
    pub fn rejoin(&self, row: &StringRecord, separator: &str) -> Option<StringRecord> {
        let cells =
            Some(row.iter().collect::<Vec<_>>()).filter(|cells| cells.len() >= self.0.len() && self.0.len() < 500)?;
        let mut search = Search { cells, separator, fields: Vec::new(), found: Vec::new(), steps: 0 };
        search.deal(&self.0, 0, 0);
        let (least, best) = search.found.iter().min_by_key(|(unlikely, _)| unlikely)?;
        let agrees = |other: &Vec<String>| {
            let is_text = |content| matches!(content, Content::FreeText | Content::CommandLine | Content::Other);
            self.0.iter().zip(best.iter().zip(other)).all(|(&content, (a, b))| is_text(content) || a == b)
        };
        let is_clear = search.found.iter().all(|(unlikely, other)| unlikely > least || agrees(other));
        (is_clear && search.steps <= MOST_STEPS).then(|| best.iter().collect())
    }
}

/// Under `--delimiter=,` a list of TRES goes on until a name comes again, and a host list until its bracket closes.
pub fn regroup_lists(row: &StringRecord) -> StringRecord {
    fn tres_name(cell: &str) -> Option<&str> {
        cell.split_once('=').map(|(name, _)| name).filter(|name| !name.contains(' '))
    }
    let mut cells: Vec<String> = Vec::new();
    for (place, cell) in row.iter().enumerate() {
        let continues = |list: &&mut String| {
            let opens_a_list =
                cell.starts_with("billing=") && row.get(place + 1).is_some_and(|next| next.starts_with("cpu="));
            let is_new_name = |name| list.split(',').all(|item| tres_name(item).is_some_and(|known| known != name));
            list.rfind('[') > list.rfind(']') || (tres_name(cell).is_some_and(is_new_name) && !opens_a_list)
        };
        match cells.last_mut().filter(continues) {
            Some(list) => list.extend([",", cell]),
            None => cells.push(cell.into()),
        }
    }
    cells.into()
}
