//! `gresim size`, and the files that it writes for the purchase that it recommends.

use super::flags::seeded;
use super::session::{Plan, Study};
use crate::base::{Origin, Result};
use crate::report::check::Check;
use crate::report::studies::size::Request;
use crate::scenario::{Base, Input, Sources, load};
use crate::store::kueue_patches::quota_script;
use crate::store::slurm_folder;
use crate::study::bench::Method;
use crate::study::size;

const WINNER: &str = "winner.toml";
const QUOTA_SCRIPT: &str = "quotas.sh";
const FILES: [&str; 14] = [
    WINNER,
    QUOTA_SCRIPT,
    "slurm.conf.patch",
    "settings.txt",
    "slurm/reservations.sh",
    "slurm/topology.conf",
    "slurm/slurm.conf",
    "slurm/gres.conf",
    "slurm/accounts.cfg",
    "slurm/qos.txt",
    "slurm/qos.sh",
    "slurm/job_submit.lua",
    "slurm/submit-rules.toml",
    "slurm/mig-parted.yaml",
];

type Files = Vec<(&'static str, String)>;

/// What `check` finds in a Slurm folder of these files.
fn findings_in(files: &Files) -> Result<usize> {
    let failed =
        |error: std::io::Error| Origin::named("the temporary folder").problem(error.to_string(), "check TMPDIR");
    let scratch = tempfile::tempdir().map_err(failed)?;
    files
        .iter()
        .try_for_each(|(name, text)| std::fs::write(scratch.path().join(name.trim_start_matches("slurm/")), text))
        .map_err(failed)?;
    let input = load(&Sources { slurm: Some(scratch.path()), is_lenient: true, ..Sources::default() })?;
    Ok(Check::of(&input, None).findings.len())
}

/// The files that install the purchase, and what to do with them.
fn installation(base: &Base, site: &Input, winner: &Input) -> Result<(Files, Vec<String>)> {
    if let Some(script) = quota_script(winner) {
        let step = format!("Kueue's quotas grow with the nodes, and keep their proportions. {QUOTA_SCRIPT} sets them.");
        return Ok((vec![(QUOTA_SCRIPT, script)], vec![step]));
    }
    let mut files = slurm_folder::files(winner);
    if base.has("NodeName") {
        files.retain(|(name, _)| ["slurm/mig-parted.yaml", "slurm/reservations.sh"].contains(name));
        let patch = slurm_folder::Edits::between(site, winner).patch_or_lines(base.slurm_conf());
        files.extend(patch.map(|(text, is_patch)| (if is_patch { "slurm.conf.patch" } else { "settings.txt" }, text)));
    }
    let cluster = &winner.scenario.site.cluster;
    let has_slices = cluster.devices().any(|device| cluster.gpu_types[device.gpu_type].is_slice);
    let step = |(name, _): &(&str, String)| match *name {
        "slurm.conf.patch" => Some(
            "slurm.conf.patch adds the new nodes and changes nothing else. Copy it to the folder of slurm.conf, run \
             `patch -p1 < slurm.conf.patch` there, and restart slurmctld. To undo it, run the same with -R.",
        ),
        "settings.txt" => Some("settings.txt has the lines that add the new nodes."),
        "slurm/slurm.conf" if findings_in(&files) == Ok(0) => {
            Some("The subfolder `slurm` has a slurm.conf, a gres.conf and accounts to start from.")
        }
        "slurm/slurm.conf" => Some(
            "The subfolder `slurm` has a slurm.conf, a gres.conf and accounts to start from. Run gresim check on it: \
             some of the scenario's own settings have mistakes.",
        ),
        "slurm/mig-parted.yaml" if has_slices => {
            Some("slurm/mig-parted.yaml must be applied at every boot, before slurmd.")
        }
        _ => None,
    };
    let steps = files.iter().filter_map(step).map(String::from).collect();
    Ok((files, steps))
}

pub fn size(study: &Study, is_exhaustive: bool) -> Result<String> {
    let mut base = seeded(study.work.base()?, true)?;
    let (purchase, method) = (base.purchase()?, Method { stops_early: true, ..Method::default() });
    study.carry_out(Plan { command: "size", bases: &[base], method, files: &FILES, expected_runs: None }, |desk| {
        let sizing = size::size(&mut desk.bench, desk.input, &purchase, desk.runs, is_exhaustive)?;
        let mut answer =
            Request { input: desk.input, purchase: &purchase, sizing: &sizing }.answer(desk.bench.used.len());
        let judged = sizing.plan.years.first().or(sizing.nearest_miss.as_ref());
        if let (Ok(answer), Some((judged, variant))) =
            (&mut answer, judged.and_then(|judged| Some((judged, judged.variant.as_ref()?))))
        {
            let winner = desk.bench.input(&variant.with([format!("runs={}", judged.scores.0.len())]))?;
            let (files, mut steps) = if judged.keeps {
                installation(&desk.bench.bases[0], desk.input, &winner)?
            } else {
                Default::default()
            };
            steps.insert(
                0,
                match judged.keeps {
                    true => format!(
                        "To try changes, edit {WINNER}, which is in the report's folder, and give it to \
                        gresim run."
                    ),
                    false => format!(
                        "Raise the limits, ease the promises or add quotes, and run size again. To see \
                        why the nearest miss fails, give gresim run the file {WINNER} in the report's folder."
                    ),
                },
            );
            answer.files = files.into_iter().chain([(WINNER, winner.resolved)]).collect();
            answer.add_text("Next steps", steps);
        }
        Ok(answer)
    })
}
