//! What is wrong with an input, where, and how to mend it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// A file and line, or a flag such as `--set KEY=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    source: Arc<str>,
    /// Zero for the source as a whole.
    line: u64,
}

impl Origin {
    pub fn named(source: &str) -> Self {
        Self { source: source.into(), line: 0 }
    }

    pub fn file(path: &Path) -> Self {
        Self::named(&path.display().to_string())
    }

    pub fn line(&self, line: u64) -> Self {
        Self { source: self.source.clone(), line }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn line_number(&self) -> u64 {
        self.line
    }

    pub fn problem(&self, cause: impl Into<String>, fix: impl Into<String>) -> InputError {
        ParseError::new(cause, fix).at(self)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.line == 0 { write!(out, "{}", self.source) } else { write!(out, "{}:{}", self.source, self.line) }
    }
}

/// A problem whose place the caller knows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ParseError {
    pub cause: String,
    pub fix: String,
    /// An unknown key that is no misspelling, and so may belong in another table.
    pub stray_key: Option<Box<str>>,
}

pub type Parsed<T> = Result<T, ParseError>;

impl ParseError {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into(), stray_key: None }
    }

    /// `text` is not a `what`.
    pub fn not_a(what: &str, text: &str, fix: impl Into<String>) -> Self {
        Self::new(format!("{} is not {what}", quoted(text)), fix)
    }

    /// `name` is none of `known`. The fix offers those that begin with the same word, or the nearest, or lists them all.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        // By spelling alone, `h100` would be nearer to `p100` than to `h100_sxm`.
        let first_word = |name: &str| name.split(['_', '-', ' ']).next().unwrap_or_default().to_lowercase();
        let family: Vec<_> = known.iter().copied().filter(|other| first_word(other) == first_word(name)).collect();
        let fix = match nearest(name, if family.is_empty() { &known } else { &family }) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None if (1..=MOST_LISTED).contains(&family.len()) => format!("did you mean `{}`?", family.join("`, or `")),
            None => listed(&known),
        };
        Self::new(format!("unknown {what} {}", quoted(name)), fix)
    }

    /// `key` is none of the keys that its table takes.
    pub fn unknown_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        let nearest = nearest(key, &known);
        let fix = nearest.map_or_else(|| listed(&known), |nearest| format!("did you mean `{nearest}`?"));
        Self { cause: format!("unknown key {}", quoted(key)), fix, stray_key: nearest.is_none().then(|| key.into()) }
    }

    pub fn within(self, context: &str) -> Self {
        Self { cause: format!("{context}: {}", self.cause), ..self }
    }

    pub fn at(self, origin: &Origin) -> InputError {
        InputError { origin: origin.clone(), fault: self }
    }
}

const MOST_LISTED: usize = 30;

/// The one of which `name` could be a misspelling.
fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let lowered: String = name.to_lowercase().chars().take(64).collect();
    let distance = |other: &&str| strsim::damerau_levenshtein(&lowered, &other.to_lowercase());
    known.iter().copied().min_by_key(distance).filter(|other| distance(other) <= (other.len() / 3).max(1))
}

fn listed(known: &[&str]) -> String {
    match known.len() {
        0 => "none is defined: define it, or remove this".into(),
        1..=MOST_LISTED => format!("use one of: {}", known.join(", ")),
        _ => "check its spelling, or remove it".into(),
    }
}

/// An error, or a warning if the run goes on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{origin}: {}{}{}", fault.cause, if fault.fix.is_empty() { "" } else { "\n  fix: " }, fault.fix)]
pub struct InputError {
    pub origin: Origin,
    pub fault: ParseError,
}

pub type Result<T, E = InputError> = std::result::Result<T, E>;

/// Users' text in a message: short, and with no control characters.
pub fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(60).collect();
    format!("`{}{}`", printable(&shown), if shown.len() < text.len() { "…" } else { "" })
}

pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
