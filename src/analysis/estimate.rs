//! A figure over several seeds.

use serde::ser::{Serialize, SerializeStruct, Serializer};
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    /// Half the width of the 95% interval by Student's t. `None` after a single run.
    pub margin: Option<f64>,
    pub kind: Kind,
}

/// What a figure can be, which its interval must respect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Zero or more, as a wait or a count is.
    Amount,
    /// From 0 to 1.
    Share,
    /// Of either sign, and no larger than this.
    Difference(f64),
}

impl Estimate {
    /// `None` if no run has the figure.
    pub fn of(values: impl IntoIterator<Item = Option<f64>>) -> Option<Self> {
        Self::of_differences(values, 0.05).map(|estimate| Self { kind: Kind::Amount, ..estimate })
    }

    pub fn exactly(mean: f64) -> Self {
        Self { mean, margin: None, kind: Kind::Amount }
    }

    /// With an interval that misses the true mean by this chance.
    pub fn of_differences(values: impl IntoIterator<Item = Option<f64>>, chance: f64) -> Option<Self> {
        let values: Vec<_> = values.into_iter().flatten().collect();
        let runs = values.len() as f64;
        let margin = StudentsT::new(0.0, 1.0, runs - 1.0)
            .ok()
            .map(|t| t.inverse_cdf(1.0 - chance / 2.0) * values.iter().std_dev() / runs.sqrt());
        (runs > 0.0).then(|| Self { mean: values.iter().mean(), margin, kind: Kind::Difference(f64::INFINITY) })
    }

    /// For a share, or for the difference of two.
    pub fn of_share(self) -> Self {
        Self { kind: if let Kind::Difference(_) = self.kind { Kind::Difference(1.0) } else { Kind::Share }, ..self }
    }

    /// Whether zero lies outside its interval.
    pub fn is_clear(&self) -> bool {
        self.margin.is_some_and(|margin| self.mean.abs() > margin)
    }

    /// The low and the high end. For an amount or a share it is a score interval, as Wilson's (1927) is: the variance is
    /// taken to shrink towards the figure's bounds, so no end can pass one. Far from them it is the mean ± the margin.
    pub fn interval(&self) -> Option<[f64; 2]> {
        let (mean, margin) = (self.mean, self.margin?);
        let ends = |middle: f64, half_width: f64| [middle - half_width, middle + half_width];
        let [low, high] = match self.kind {
            Kind::Difference(largest) => ends(mean, margin).map(|end| end.clamp(-largest, largest)),
            Kind::Share if mean > 0.0 && mean < 1.0 => {
                let spread = margin * margin / (mean * (1.0 - mean));
                let half_width = (margin * margin + spread * spread / 4.0).sqrt() / (1.0 + spread);
                ends((mean + spread / 2.0) / (1.0 + spread), half_width).map(|end| end.clamp(0.0, 1.0))
            }
            Kind::Amount if mean > 0.0 => {
                let spread = margin * margin / mean;
                ends(mean + spread / 2.0, (margin * margin + spread * spread / 4.0).sqrt()).map(|end| end.max(0.0))
            }
            // Every run was at the bound.
            Kind::Share | Kind::Amount => [mean; 2],
        };
        Some([low.min(mean), high.max(mean)])
    }
}

impl Serialize for Estimate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut fields, interval) = (serializer.serialize_struct("Estimate", 4)?, self.interval());
        fields.serialize_field("mean", &self.mean)?;
        fields.serialize_field("margin", &self.margin)?;
        fields.serialize_field("low", &interval.map(|[low, _]| low))?;
        fields.serialize_field("high", &interval.map(|[_, high]| high))?;
        fields.end()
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

    #[test]
    fn an_interval_stays_inside_what_its_figure_can_be() {
        // For 81 of 263, Newcombe (1998) gives Wilson's interval as 0.2553 to 0.3662.
        let mean = 81.0 / 263.0;
        let margin = Some(1.959_964 * f64::sqrt(mean * (1.0 - mean) / 263.0));
        let [low, high] = Estimate { margin, ..Estimate::exactly(mean) }.of_share().interval().unwrap();
        assert!((low - 0.2553).abs() < 1e-4 && (high - 0.3662).abs() < 1e-4);
        let wide = Estimate::of([Some(0.6), Some(0.78)]).unwrap();
        let [[least_share, most_share], [least, _]] = [wide.of_share(), wide].map(|figure| figure.interval().unwrap());
        assert!(wide.margin > Some(1.1) && least_share > 0.0 && most_share < 1.0 && least > 0.0);
    }
}
