//! The charts of studies: curves, points and heat maps.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::charts::{COLOURS, Drawn, GRID, INK, font, svg, tick};
use crate::analysis::Estimate;

const MOST_LABELS: usize = 10;
const LONGEST_LABEL: usize = 18;

fn short(label: &str) -> String {
    let cut = label.chars().count().saturating_sub(LONGEST_LABEL);
    (cut > 0).then_some('…').into_iter().chain(label.chars().skip(cut)).collect()
}

/// The label of the place that `value` stands on, if it is one of those that there is room for.
fn label_at(labels: &[String], value: f64) -> String {
    let (place, every) = (value.round() as usize, labels.len().div_ceil(MOST_LABELS).max(1));
    labels
        .get(place)
        .filter(|_| (value - place as f64).abs() < 1e-6 && place % every == 0)
        .map(|tick| short(tick))
        .unwrap_or_default()
}

/// A line for each series over evenly spaced `labels`, with whiskers. `scale` is how much one unit of `axes[1]` stands for.
pub fn curves(labels: &[String], series: &[Vec<Option<Estimate>>], scale: f64, axes: [&str; 2]) -> Drawn {
    let top = series
        .iter()
        .flatten()
        .flatten()
        .map(|estimate| estimate.interval().map_or(estimate.mean, |[_, high]| high.min(2.0 * estimate.mean)) / scale)
        .fold(1e-9, f64::max)
        * 1.08;
    svg(300, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(8)
            .margin_right(30)
            .x_label_area_size(44)
            .y_label_area_size(64)
            .build_cartesian_2d(-0.3..labels.len() as f64 - 0.7, 0.0..top)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(INK)
            .label_style(font())
            .x_labels(labels.len() + 1)
            .y_labels(6)
            .x_label_formatter(&|&value| label_at(labels, value))
            .y_label_formatter(&tick)
            .x_desc(axes[0])
            .y_desc(axes[1])
            .draw()?;
        for (values, colour) in series.iter().zip(COLOURS.iter().cycle()) {
            let known = || values.iter().enumerate().filter_map(|(place, estimate)| Some((place as f64, (*estimate)?)));
            chart.draw_series(LineSeries::new(
                known().map(|(x, estimate)| (x, estimate.mean / scale)),
                colour.stroke_width(2),
            ))?;
            chart.draw_series(
                known().map(|(x, estimate)| Circle::new((x, estimate.mean / scale), 3, colour.filled())),
            )?;
            let ends = |x, estimate: Estimate| {
                estimate.interval().unwrap_or([estimate.mean; 2]).map(|end| (x, (end / scale).clamp(0.0, top)))
            };
            chart.draw_series(known().map(|(x, estimate)| PathElement::new(ends(x, estimate), colour)))?;
        }
        Ok(())
    })
}

pub struct Point {
    pub at: (f64, f64),
    /// Its place in the legend.
    pub kind: usize,
    pub label: String,
}

/// A label that would run into an earlier one is left out.
pub fn points(points: &[Point], axes: [&str; 2]) -> Drawn {
    let [right, top] =
        [|point: &Point| point.at.0, |point: &Point| point.at.1].map(|of| points.iter().map(of).fold(1e-9, f64::max));
    svg(340, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(8)
            .margin_right(30)
            .x_label_area_size(44)
            .y_label_area_size(64)
            .build_cartesian_2d(0.0..right * 1.1, 0.0..top * 1.15)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(INK)
            .label_style(font())
            .x_labels(7)
            .y_labels(6)
            .x_label_formatter(&tick)
            .y_label_formatter(&tick)
            .x_desc(axes[0])
            .y_desc(axes[1])
            .draw()?;
        chart.draw_series(
            points.iter().rev().map(|point| Circle::new(point.at, 6, COLOURS[point.kind % COLOURS.len()].filled())),
        )?;
        let mut taken = Vec::<(i32, i32)>::new();
        for point in points.iter().filter(|point| !point.label.is_empty()) {
            let (x, y) = chart.backend_coord(&point.at);
            if taken.iter().all(|other| (other.0 - x).abs() > 140 || (other.1 - y).abs() > 16) {
                let side = if point.at.0 > right * 0.8 { HPos::Right } else { HPos::Left };
                area.draw_text(
                    &point.label.chars().take(40).collect::<String>(),
                    &font().pos(Pos::new(side, VPos::Bottom)),
                    (x, y - 8),
                )?;
                taken.push((x, y));
            }
        }
        Ok(())
    })
}

/// `values` go row by row. Darker is more.
pub fn heat_map(rows: &[String], columns: &[String], values: &[f64], axes: [&str; 2]) -> Drawn {
    let most = values.iter().copied().fold(1e-9, f64::max);
    svg(70 + (rows.len() as u32 * 34).min(600), |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(8)
            .x_label_area_size(44)
            .y_label_area_size(190)
            .build_cartesian_2d(-0.5..columns.len() as f64 - 0.5, -0.5..rows.len() as f64 - 0.5)?;
        chart
            .configure_mesh()
            .disable_mesh()
            .axis_style(INK)
            .label_style(font())
            .x_labels(columns.len() + 1)
            .y_labels(rows.len() + 1)
            .x_label_formatter(&|&value| label_at(columns, value))
            .y_label_formatter(&|&value| label_at(rows, value))
            .x_desc(axes[0])
            .y_desc(axes[1])
            .draw()?;
        for (place, &value) in values.iter().enumerate() {
            let (x, y, depth) = ((place % columns.len()) as f64, (place / columns.len()) as f64, value / most);
            chart.draw_series([Rectangle::new(
                [(x - 0.5, y - 0.5), (x + 0.5, y + 0.5)],
                COLOURS[0].mix(0.05 + 0.95 * depth).filled(),
            )])?;
            let style = font().color(if depth > 0.6 { &WHITE } else { &INK }).pos(Pos::new(HPos::Center, VPos::Center));
            if columns.len() <= 12 && rows.len() <= 24 {
                area.draw_text(&format!("{value:.1}"), &style, chart.backend_coord(&(x, y)))?;
            }
        }
        Ok(())
    })
}
