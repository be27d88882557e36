//! The frame of every page: an answer, sections of charts and tables, and what was assumed. It needs no script and no network.

use std::error::Error;

use askama::Template;

use super::tables::Table;

pub type Built<T> = Result<T, Box<dyn Error>>;

#[derive(Template)]
#[template(path = "report.html")]
pub struct Page<'a> {
    pub name: &'a str,
    pub subtitle: String,
    pub headline: Vec<String>,
    /// Each a figure, shown large, and what it is.
    pub key_figures: Vec<(String, String)>,
    pub outcomes: Vec<String>,
    pub sections: Vec<Section>,
    pub assumptions: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Section {
    pub title: &'static str,
    pub note: String,
    /// Colours and names.
    pub legend: Vec<(String, &'static str)>,
    /// Each with its caption.
    pub charts: Vec<(String, String)>,
    /// Beside a chart, the page folds it away.
    pub table: Option<Table>,
    /// After the table.
    pub paragraphs: Vec<String>,
    /// The page shows only its title, until the reader opens it.
    pub is_folded: bool,
}

impl Section {
    pub fn folded(self) -> Self {
        Self { is_folded: true, ..self }
    }

    pub fn of_table(title: &'static str, note: String, table: Table) -> Option<Self> {
        (!table.rows.is_empty()).then(|| Self { title, note, table: Some(table), ..Self::default() })
    }

    pub fn of_text(title: &'static str, paragraphs: Vec<String>) -> Option<Self> {
        (!paragraphs.is_empty()).then(|| Self { title, paragraphs, ..Self::default() })
    }

    pub fn of_chart(title: &'static str, note: String, chart: String) -> Self {
        Self { title, note, charts: vec![(String::new(), chart)], ..Self::default() }
    }
}
