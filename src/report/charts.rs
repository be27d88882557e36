//! Charts as SVG text, drawn by plotters, which escapes every label.

use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::time_axis::TimeAxis;
use crate::analysis::Estimate;

pub type Drawn = Result<String, DrawingAreaErrorKind<std::io::Error>>;

/// From Okabe and Ito's palette, which the colour-blind can tell apart. The page's legends repeat them.
pub(super) const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115)];
pub(super) const INK: RGBColor = RGBColor(60, 66, 74);
pub(super) const GRID: RGBColor = RGBColor(226, 229, 233);
const WIDTH: u32 = 860;
const LONGEST_LABEL: usize = 27;

pub(super) fn font() -> TextStyle<'static> {
    ("sans-serif", 16).into_font().color(&INK)
}

pub(super) fn svg(
    height: u32,
    draw: impl FnOnce(&DrawingArea<SVGBackend, Shift>) -> Result<(), DrawingAreaErrorKind<std::io::Error>>,
) -> Drawn {
    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
        area.fill(&WHITE)?;
        draw(&area)?;
        area.present()?;
    }
    Ok(text)
}

/// Without the float noise that tick values carry.
pub(super) fn tick(value: &f64) -> String {
    ((value * 1e4).round() / 1e4).to_string()
}

/// One mean for each bin, under a line at `capacity` if there is one.
pub fn over_time(means: &[f64], axis: TimeAxis, capacity: Option<f64>, unit: &str) -> Drawn {
    compared_over_time(means, &[], axis, capacity, unit)
}

type TimeChart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// Axes for `bins` of time, with a line at `level`. `draw` is also given the width of a bin.
fn time_chart(
    (bins, axis): (usize, TimeAxis),
    (highest, level): (f64, Option<f64>),
    (height, unit): (u32, &str),
    draw: impl FnOnce(&mut TimeChart, f64) -> Result<(), DrawingAreaErrorKind<std::io::Error>>,
) -> Drawn {
    let top = highest.max(level.filter(|&level| level > 0.0).unwrap_or(1.0)) * 1.08;
    svg(height, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(8)
            .margin_right(18)
            .x_label_area_size(46)
            .y_label_area_size(64)
            .build_cartesian_2d(0.0..1.0, 0.0..top)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(INK)
            .label_style(font())
            .x_labels(0)
            .y_labels(5)
            .y_label_formatter(&tick)
            .x_desc(axis.title(bins))
            .y_desc(unit)
            .draw()?;
        for (place, label) in axis.ticks(bins) {
            let (x, y) = chart.backend_coord(&(place, 0.0));
            area.draw(&PathElement::new([(x, y), (x, y + 5)], INK))?;
            area.draw_text(&label, &font().pos(Pos::new(HPos::Center, VPos::Top)), (x, y + 9))?;
        }
        draw(&mut chart, 1.0 / bins.max(1) as f64)?;
        chart.draw_series(level.map(|level| PathElement::new([(0.0, level), (1.0, level)], INK)))?;
        Ok(())
    })
}

fn steps(means: &[f64], step: f64) -> impl Iterator<Item = (f64, f64)> {
    means
        .iter()
        .enumerate()
        .flat_map(move |(place, &mean)| [(place as f64 * step, mean), ((place + 1) as f64 * step, mean)])
}

/// With `others` as lines over the area of `means`, so that they differ on grey paper too.
pub fn compared_over_time(
    means: &[f64],
    others: &[&[f64]],
    axis: TimeAxis,
    capacity: Option<f64>,
    unit: &str,
) -> Drawn {
    let highest = means.iter().chain(others.iter().copied().flatten()).copied().fold(0.0, f64::max);
    let (height, opacity) = if others.is_empty() { (190, 0.75) } else { (280, 0.45) };
    time_chart((means.len(), axis), (highest, capacity), (height, unit), |chart, step| {
        let colour = COLOURS[usize::from(capacity.is_none())];
        chart.draw_series(AreaSeries::new(steps(means, step), 0.0, colour.mix(opacity)))?;
        for (other, colour) in others.iter().zip(&COLOURS[1..]) {
            let points = other.iter().enumerate().map(|(place, &mean)| ((place as f64 + 0.5) * step, mean));
            chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
        }
        Ok(())
    })
}

/// Each layer on top of those before it, with a line at `level`.
pub fn stacked_over_time(layers: &[Vec<f64>; 3], axis: TimeAxis, level: f64, unit: &str) -> Drawn {
    let top_of = |layer: usize| -> Vec<f64> {
        (0..layers[0].len()).map(|place| layers[..=layer].iter().map(|series| series[place]).sum()).collect()
    };
    time_chart(
        (layers[0].len(), axis),
        (top_of(2).into_iter().fold(0.0, f64::max), Some(level)),
        (190, unit),
        |chart, step| {
            (0..3).rev().try_for_each(|layer| {
                chart.draw_series(AreaSeries::new(steps(&top_of(layer), step), 0.0, COLOURS[layer])).map(drop)
            })
        },
    )
}

/// Each series with its colour, for the page.
pub fn legend(names: &[&'static str]) -> Vec<(String, &'static str)> {
    COLOURS
        .iter()
        .map(|RGBColor(red, green, blue)| format!("#{red:02x}{green:02x}{blue:02x}"))
        .zip(names.iter().copied())
        .collect()
}

pub struct Bars {
    pub label: String,
    /// One for each series.
    pub values: Vec<Option<Estimate>>,
}

impl Bars {
    pub fn largest(rows: &[Self]) -> f64 {
        rows.iter()
            .flat_map(|row| row.values.iter().flatten())
            .map(|value| value.interval().map_or(value.mean, |[_, high]| high))
            .fold(0.0, f64::max)
    }
}

/// Cut in the middle, since options such as `KEY=1` and `KEY=2` differ only at the end.
fn shortened(label: &str) -> String {
    let (letters, half): (Vec<_>, _) = (label.chars().collect(), LONGEST_LABEL / 2);
    if letters.len() <= LONGEST_LABEL {
        return label.into();
    }
    letters[..half].iter().chain(&['…']).chain(&letters[letters.len() - half..]).collect()
}

/// A group of horizontal bars for each row, with whiskers for intervals. `scale` is how much one `unit` stands for.
pub fn bars(rows: &[Bars], scale: f64, unit: &str) -> Drawn {
    let (count, series) = (rows.len().max(1), rows.first().map_or(1, |row| row.values.len()));
    let right = (Bars::largest(rows) / scale).max(1.0) * 1.05;
    svg(56 + (count * (12 * series + 12)) as u32, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(8)
            .margin_left(230)
            .margin_right(18)
            .x_label_area_size(40)
            .build_cartesian_2d(0.0..right, count as f64..0.0)?;
        chart
            .configure_mesh()
            .disable_y_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(INK)
            .label_style(font())
            .x_label_formatter(&tick)
            .x_desc(unit)
            .draw()?;
        for (place, row) in rows.iter().enumerate() {
            let (x, y) = chart.backend_coord(&(0.0, place as f64 + 0.5));
            let anchor = Pos::new(HPos::Right, VPos::Center);
            area.draw_text(&shortened(&row.label), &font().pos(anchor), (x - 8, y))?;
            let thickness = 1.0 / (series + 1) as f64;
            for (index, value) in row.values.iter().enumerate() {
                let Some(estimate @ Estimate { mean, .. }) = *value else { continue };
                let top = place as f64 + thickness * (index as f64 + 0.5);
                chart.draw_series([Rectangle::new(
                    [(0.0, top), (mean / scale, top + thickness * 0.9)],
                    COLOURS[index % COLOURS.len()].filled(),
                )])?;
                let whisker = |ends: [f64; 2]| ends.map(|end| (end.max(0.0) / scale, top + thickness * 0.45));
                chart.draw_series(estimate.interval().map(|ends| PathElement::new(whisker(ends), INK)))?;
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_label_keeps_its_end() {
        assert_eq!(shortened("users.students.slice_share=0.2"), "users.student…ice_share=0.2");
        assert_eq!(shortened("lab"), "lab");
    }
}
