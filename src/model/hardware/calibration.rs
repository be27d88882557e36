//! What was measured on real cards.

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct MeasuredCard {
    /// As its driver names it.
    pub name: String,
    /// As the catalogue does.
    pub model: String,
    pub uuid: String,
    pub driver: Option<String>,
    pub power_limit_watts: Option<f64>,
    pub idle_watts: Option<f64>,
    #[serde(rename = "timing")]
    pub timings: Vec<Timing>,
}

/// The speed of one load, on a whole card or on one of its MIG instances.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Timing {
    /// A built-in kernel, or `class:NAME` for a user's command.
    pub load: String,
    pub profile: Option<String>,
    /// How many ran at once.
    pub copies: u32,
    /// Of each copy.
    pub rate: f64,
    pub unit: String,
    /// The standard deviation of the samples over their mean.
    pub spread: Option<f64>,
    pub samples: u32,
    /// The card's mean draw during the counted samples, by its energy counter.
    pub watts: Option<f64>,
    pub sm_clock_mhz: Option<u32>,
    /// From starting the process until its first kernel could run.
    pub start_seconds: Option<f64>,
    /// Launching a kernel that does nothing, and waiting for it.
    pub launch_microseconds: Option<f64>,
}

impl Timing {
    pub const CLASS_PREFIX: &'static str = "class:";

    pub fn load_of_class(name: &str) -> String {
        format!("{}{}", Self::CLASS_PREFIX, name.to_lowercase())
    }
}
