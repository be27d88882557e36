//! `gresim compare`, and the files that carry each option out on a site.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::flags::{axes, seeded};
use super::session::{Plan, Study};
use crate::base::{Origin, Result, printable};
use crate::model::SchedulerKind;
use crate::report::studies;
use crate::scenario::{Base, Input};
use crate::store::slurm_folder::Edits;
use crate::study::bench::Method;
use crate::study::compare::{self, Contender};
use crate::study::sweep;
use crate::study::tune::Aim;
use crate::study::variant::Variant;

/// Only so many options get files.
const MOST_WITH_FILES: usize = 20;

/// The patch, the same as plain lines, the commands, and their undo.
fn file_names(option: usize) -> [&'static str; 4] {
    [".patch", ".txt", ".sh", "-undo.sh"].map(|ending| &*format!("option-{option}{ending}").leak())
}

/// With a sentence on how to use them.
fn files_for(base: &Base, edits: &Edits, names: [&'static str; 4]) -> (Vec<(&'static str, String)>, Vec<String>) {
    let ([patch, lines, commands, undo], mut files, mut steps) = (names, Vec::new(), Vec::new());
    if let Some((text, is_patch)) = edits.patch_or_lines(base.slurm_conf()) {
        files.push((if is_patch { patch } else { lines }, text));
        steps.push(match is_patch {
            true => format!(
                "Copy {patch} to the folder of slurm.conf, run `patch -p1 < {patch}` there, and restart \
                slurmctld. To undo it, run the same with -R."
            ),
            false => format!("{lines} has the lines to change."),
        });
    }
    if let Some(scripts) = edits.scripts() {
        files.extend([commands, undo].into_iter().zip(scripts));
        steps.push(format!("Run {commands}. Keep a copy of {undo}, which undoes it."));
    }
    (files, steps)
}

/// A limit that Slurm ignores would only ever tie.
fn refuse_without_effect(before: &Input, after: &Input, label: &str) -> Result<()> {
    let limits_of = |input: &Input| {
        let accounts = &input.scenario.site.accounts;
        let all = accounts
            .qos
            .iter()
            .flat_map(|qos| &qos.limits)
            .chain(accounts.associations.iter().flat_map(|row| &row.limits));
        all.map(|limit| (limit.kind, limit.value)).collect::<Vec<_>>()
    };
    let policy = &after.scenario.site.policy;
    let is_ignored = policy.scheduler == SchedulerKind::Slurm
        && !policy.enforce.limits
        && !before.scenario.site.policy.enforce.limits;
    if is_ignored && limits_of(before) != limits_of(after) {
        return Err(Origin::named(&printable(label)).problem(
            "this limit can have no effect, since limits are not enforced",
            "add --set AccountingStorageEnforce=limits",
        ));
    }
    Ok(())
}

/// New nodes that stay empty while jobs wait are out of those jobs' reach, and the option would only ever tie.
fn refuse_unreachable(before: &Input, after: &Input, option: &Contender) -> Result<()> {
    let groups = |input: &Input| -> BTreeSet<_> {
        let with_gpus = input.scenario.site.cluster.nodes.iter().filter(|node| !node.devices.is_empty());
        with_gpus.filter_map(|node| Some(node.layouts.as_ref()?.group.clone())).collect()
    };
    let is_empty = |group: &&String| {
        option.scores.0.iter().all(|score| score.wait_mean > 60.0 && !score.card_hours_by_nodes.contains_key(*group))
    };
    match groups(after).difference(&groups(before)).find(is_empty) {
        Some(group) => Err(after.written(&["nodes", group]).1.problem(
            format!(
                "the nodes `{}` can have no effect: the waiting jobs ask for other GPU types or partitions",
                printable(group)
            ),
            "send some jobs there with move.to, or let all take any GPU with make_do = true",
        )),
        None => Ok(()),
    }
}

pub fn compare(study: &Study, others: &[PathBuf], vary: &[String], separately: bool, aim: Aim) -> Result<String> {
    let bases = study
        .work
        .bases(others, !vary.is_empty())?
        .into_iter()
        .map(|base| seeded(base, false))
        .collect::<Result<Vec<_>>>()?;
    let axes = axes(vary)?;
    let together = axes.chunks(if separately { 1 } else { axes.len().max(1) });
    let variants = together.flat_map(sweep::combinations).map(|(_, variant)| variant);
    let variants: Vec<_> =
        (0..bases.len()).map(|base| Variant { base, ..Variant::default() }).chain(variants).collect();
    if variants.len() < 2 {
        return Err(
            Origin::named("compare").problem("there is only one option", "give a second scenario, or --vary KEY=VALUE")
        );
    }
    let is_twin = bases[0].has("NodeName") && !bases[0].has("kueue");
    let names: Vec<_> = (1..variants.len().min(MOST_WITH_FILES + 1)).filter(|_| is_twin).map(file_names).collect();
    let method = Method { with_fairness: matches!(aim, Aim::ShareError), ..Method::default() };
    study.carry_out(
        Plan { command: "compare", bases: &bases, method, files: &names.concat(), expected_runs: Some(variants.len()) },
        |desk| {
            let (mut options, mut files, mut steps) = (Vec::<(String, Variant)>::new(), Vec::new(), Vec::new());
            for (place, variant) in variants.into_iter().enumerate() {
                let input = desk.bench.input(&variant)?;
                let name =
                    if variant.settings.is_empty() { input.scenario.name.clone() } else { variant.settings.join(", ") };
                let name = if options.iter().any(|(known, _)| *known == name) {
                    format!("{name} ({})", place + 1)
                } else {
                    name
                };
                if variant.base == 0 {
                    refuse_without_effect(desk.input, &input, &name)?;
                }
                // A second folder has its own files already.
                if let Some(&names) = names
                    .get(place.wrapping_sub(1))
                    .filter(|_| bases[variant.base].slurm_conf() == bases[0].slurm_conf())
                {
                    let (its_files, its_steps) = files_for(&bases[0], &Edits::between(desk.input, &input), names);
                    steps.extend(
                        (!its_steps.is_empty()).then(|| format!("{}: {}", printable(&name), its_steps.join(" "))),
                    );
                    files.extend(its_files);
                }
                options.push((name, variant));
            }
            let all = compare::compare(&mut desk.bench, &options, aim, desk.runs.max(2), study.runs.is_some())?;
            for ((_, variant), option) in options.iter().zip(&all).skip(1).filter(|_| is_twin) {
                refuse_unreachable(desk.input, &desk.bench.input(variant)?, option)?;
            }
            Ok(studies::compare::answer(desk.input, &all, aim, desk.bench.used.len()).map(|mut answer| {
                answer.files = files;
                answer.add_text("To carry it out", steps);
                answer
            }))
        },
    )
}
