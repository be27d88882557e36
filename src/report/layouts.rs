//! The verdict on MIG, shards or whole cards.

use super::tables::Table;
use super::units::{figure, percent, rounded, some_of, wait};
use crate::base::printable;
use crate::model::Division;
use crate::study::layouts::{LayoutTrial, TriedLayout, worse_in};

pub const NOTE: &str = "Each figure is for the group that fares worst. A seat is room for one job. Unserved jobs \
    could not run, or their users gave up waiting. Slowdown is the run time divided by the stated one. Isolated \
    means that no job can take another's GPU memory or time.";

fn way(division: Division) -> &'static str {
    match division {
        Division::Whole => "whole GPUs",
        Division::Mig => "MIG",
        Division::Shards => "shards",
    }
}

pub fn table(trial: &LayoutTrial) -> Table {
    let row = |layout: &TriedLayout| {
        vec![
            way(layout.division).into(),
            layout.seats.to_string(),
            percent(Some(layout.share_unserved)),
            wait(Some(layout.wait_p95)),
            figure(Some(layout.slowdown_p95)),
            if layout.division == Division::Shards { "no" } else { "yes" }.into(),
        ]
    };
    Table {
        header: vec!["Layout", "Seats", "Unserved", "p95 wait", "p95 slowdown", "Isolated"],
        rows: trial.layouts.iter().map(row).collect(),
    }
}

pub fn key_figures(trial: &LayoutTrial) -> Vec<(String, String)> {
    let Some(best) = trial.layouts.first() else { return Vec::new() };
    vec![
        (best.seats.to_string(), format!("seats for {} people, with {}", trial.people, way(best.division))),
        (wait(rounded(Some(best.wait_p95))), "p95 wait: 95% of the jobs wait less".into()),
        (format!("× {}", figure(rounded(Some(best.slowdown_p95)))), "p95 slowdown of a job".into()),
    ]
}

pub fn verdict(trial: &LayoutTrial) -> Vec<String> {
    let [best, others @ ..] = &trial.layouts[..] else { return Vec::new() };
    let (group, people) = (printable(&trial.group), trial.people);
    let choice = match best.division {
        Division::Whole => printable(&best.name),
        division => format!("{}: {}", way(division), printable(&best.name)),
    };
    let mut sentences =
        vec![format!("Use {choice}. That gives {} seats for the {people} people in the group {group}.", best.seats)];
    if best.share_unserved.mean >= 0.01 {
        sentences[0] +=
            &format!(" Even so, {} of one group's jobs are not served.", percent(rounded(Some(best.share_unserved))));
    }
    if best.division == Division::Shards {
        sentences[0] += " Shards do not isolate GPU memory, so one job can crash its neighbours.";
    }
    for other in others {
        let [is_unserved, waits, is_slow] = worse_in(other, best);
        let faults = [
            (other.seats < people.min(best.seats)).then(|| format!("there are only {} seats", other.seats)),
            is_unserved.then(|| {
                format!("{} of one group's jobs are not served", percent(rounded(Some(other.share_unserved))))
            }),
            waits.then(|| format!("one job in twenty waits {} or more", wait(rounded(Some(other.wait_p95))))),
            is_slow.then(|| {
                format!("one job in twenty takes {} times as long", figure(rounded(Some(other.slowdown_p95))))
            }),
            (other.division == Division::Shards && best.division != Division::Shards)
                .then(|| "GPU memory is not isolated".into()),
        ];
        let faults: Vec<_> = faults.into_iter().flatten().collect();
        let judgement =
            if faults.is_empty() { "jobs fare just as well".into() } else { some_of(faults.into_iter(), 5) };
        sentences.push(format!("With {}, {judgement}.", printable(&other.name)));
    }
    sentences
}
