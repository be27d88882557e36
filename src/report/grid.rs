//! Tables for a terminal.

use comfy_table::{CellAlignment, ColumnConstraint, Width, presets};

use super::tables::Table;

pub const WIDTH: usize = 100;

/// A table of figures, with its first column cut to `widest` characters.
pub(super) fn grid(table: Table, widest: u16) -> Vec<String> {
    lines(table, widest, CellAlignment::Right)
}

/// A table of words.
pub(super) fn left_aligned(table: Table) -> Vec<String> {
    lines(table, 60, CellAlignment::Left)
}

fn lines(table: Table, widest: u16, alignment: CellAlignment) -> Vec<String> {
    let is_empty = table.rows.is_empty();
    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING).set_header(table.header);
    for row in table.rows {
        grid.add_row(comfy_table::Row::from(row).max_height(1).clone());
    }
    grid.set_constraints([ColumnConstraint::UpperBoundary(Width::Fixed(widest))]);
    grid.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(alignment));
    grid.lines().filter(|_| !is_empty).map(|line| format!(" {}", line.trim_end())).collect()
}
