//! A row for each device through the run. It has up to 200,000 cells, so runs of them are written as paths.

use std::fmt::Write;

use askama::filters::{Html, escape};

use super::time_axis::TimeAxis;
use crate::analysis::DeviceTimeline;
use crate::base::printable;
use crate::model::Cluster;

/// They differ in lightness as well as hue.
pub const LEGEND: [(&str, &str); 5] = [
    ("#0072b2", "allocated"),
    ("#8fc3e3", "partly allocated"),
    ("#e69f00", "reserved"),
    ("#222222", "down"),
    ("#eceef1", "free"),
];
const FREE: usize = 4;
const LEFT: f64 = 190.0;
const WIDTH: f64 = 652.0;
const LABEL_HEIGHT: usize = 14;

/// A place in the legend.
fn shade([allocated, down, reserved]: [f64; 3]) -> usize {
    match () {
        _ if allocated >= 0.75 => 0,
        _ if down >= 0.5 => 3,
        _ if allocated >= 0.25 => 1,
        _ if reserved >= 0.25 => 2,
        _ => FREE,
    }
}

pub fn draw(timeline: &DeviceTimeline, cluster: &Cluster, axis: TimeAxis) -> Result<String, std::fmt::Error> {
    let (rows, bins) = (&timeline.rows, timeline.rows.first().map_or(0, |row| row.shares[0].len()).max(1));
    let pitch = (900 / rows.len().max(1)).clamp(2, LABEL_HEIGHT + 2);
    let height = rows.len() * pitch;
    let mut paths = LEGEND.map(|_| String::new());
    let (mut labels, mut next_label_at) = (String::new(), 0);
    for (place, row) in rows.iter().enumerate() {
        let shades: Vec<_> =
            (0..row.shares[0].len()).map(|bin| shade([0, 1, 2].map(|series| row.shares[series][bin]))).collect();
        let mut bin = 0;
        write!(paths[FREE], "M0 {place}h{bins}")?;
        for run in shades.chunk_by(|a, b| a == b) {
            if run[0] != FREE {
                write!(paths[run[0]], "M{bin} {place}h{}", run.len())?;
            }
            bin += run.len();
        }
        let is_roomy = pitch >= LABEL_HEIGHT;
        if place * pitch >= next_label_at && (is_roomy || place == 0 || rows[place - 1].node != row.node) {
            let node = &cluster.nodes[row.node];
            let kind = &cluster.gpu_types[node.devices[row.index].gpu_type].name;
            let label = if is_roomy { format!("{}:{} {kind}", node.name, row.index) } else { node.name.clone() };
            let Ok(label) = escape(printable(&label).chars().take(26).collect::<String>(), Html);
            write!(labels, r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#, LEFT - 8.0, place * pitch + 12)?;
            next_label_at = place * pitch + LABEL_HEIGHT;
        }
    }
    let centred =
        |x: f64, y: usize, text: String| format!(r#"<text x="{x:.0}" y="{y}" text-anchor="middle">{text}</text>"#);
    labels.extend(axis.ticks(bins).into_iter().map(|(place, label)| centred(LEFT + WIDTH * place, height + 18, label)));
    labels += &centred(LEFT + WIDTH / 2.0, height + 36, axis.title(bins));
    let mut svg = format!(
        r##"<svg viewBox="0 0 860 {}" font-family="sans-serif" font-size="13" fill="#3c424a">{labels}"##,
        height + 42
    );
    let thickness = if pitch > 4 { 0.85 } else { 1.0 };
    write!(
        svg,
        r#"<g transform="translate({LEFT} {}) scale({} {pitch})" stroke-width="{thickness}" shape-rendering="crispEdges">"#,
        pitch as f64 / 2.0,
        WIDTH / bins as f64
    )?;
    for (path, (colour, _)) in paths.iter().zip(LEGEND).rev().filter(|(path, _)| !path.is_empty()) {
        write!(svg, r#"<path stroke="{colour}" d="{path}"/>"#)?;
    }
    Ok(svg + "</g></svg>")
}
