//! What a lint reports, and where.

/// Where a mistake is written.
pub enum Place {
    /// A path through the settings. Where its end is not set, the table that lacks it.
    Setting(Vec<String>),
    Node(String),
}

pub fn at(path: &[&str]) -> Place {
    Place::Setting(path.iter().map(|&key| key.into()).collect())
}

pub struct Finding {
    pub code: &'static str,
    pub place: Place,
    /// What is wrong, and what comes of it.
    pub message: String,
    pub fix: String,
    /// Of the jobs in the trace on which it bears.
    pub gpu_hours: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Slurm refuses it, or does not do what it plainly says.
    Error,
    /// It works, and wastes GPUs or treats users unfairly.
    Warning,
    /// Many sites choose it on purpose.
    Note,
}

impl Severity {
    pub fn of(code: &str) -> Self {
        match code {
            "L2" | "L3" | "L6" | "L17" | "L19" | "L26" | "K1" | "K4" => Self::Error,
            "L5" | "L8" | "L12" | "L14" | "L21" | "L23" => Self::Note,
            _ => Self::Warning,
        }
    }

    pub fn name(self) -> &'static str {
        ["error", "warning", "note"][self as usize]
    }
}
