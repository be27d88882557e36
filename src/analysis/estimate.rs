//! A figure over several seeds.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub mean: f64,
    /// Half the width of the 95% interval, by Student's t. `None` after a single run.
    pub margin: Option<f64>,
}

impl Estimate {
    /// `None` if no run has the figure.
    pub fn of(values: impl IntoIterator<Item = Option<f64>>) -> Option<Self> {
        Self::at_level(values, 0.05)
    }

    /// Whether zero lies outside its interval.
    pub fn is_clear(&self) -> bool {
        self.margin.is_some_and(|margin| self.mean.abs() > margin)
    }

    /// With an interval that misses the true mean by this chance.
    pub fn at_level(values: impl IntoIterator<Item = Option<f64>>, chance: f64) -> Option<Self> {
        let values: Vec<_> = values.into_iter().flatten().collect();
        let runs = values.len() as f64;
        let margin = StudentsT::new(0.0, 1.0, runs - 1.0)
            .ok()
            .map(|t| t.inverse_cdf(1.0 - chance / 2.0) * values.iter().std_dev() / runs.sqrt());
        (runs > 0.0).then(|| Self { mean: values.iter().mean(), margin })
    }
}

#[cfg(test)]
mod tests {
    use super::Estimate;

    #[test]
    fn the_interval_follows_the_table_of_students_t() {
        // Mean 3, standard deviation 1.5811, and t = 2.776 for four degrees of freedom.
        let estimate = Estimate::of([1.0, 2.0, 3.0, 4.0, 5.0].map(Some)).unwrap();
        assert_eq!(estimate.mean, 3.0);
        assert!((estimate.margin.unwrap() - 2.776 * 1.5811 / 5f64.sqrt()).abs() < 1e-3);
        assert!(Estimate::of([Some(1.0)]).unwrap().margin.is_none());
    }
}
