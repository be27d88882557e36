//! `gresim compare`, `sweep`, `size`, `tune` and `shares`.

mod session;

use std::path::PathBuf;

use self::session::{Plan, Study};
use super::inputs::assignment;
use crate::formats::{self, Base, Loaded, Origin, Sources, slurm_folder};
use crate::report::check::Check;
use crate::report::studies;
use crate::study::bench::{Method, Variant};
use crate::study::tune::Aim;
use crate::study::{compare, shares, size, sweep, tune};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Extra {
    Caps,
    Backfill,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set scenarios, or variants of one, side by side: who gains and who loses
    #[command(after_help = "Examples:
  gresim compare scenarios/lab.toml --vary nodes.small.count=2 --runs 3
  gresim compare scenarios/lab.toml scenarios/kueue.toml --runs 2
  gresim compare --slurm traces/site --vary PriorityWeightQOS=0")]
    Compare {
        #[command(flatten)]
        study: Study,
        /// More scenario files. The first is the baseline
        others: Vec<PathBuf>,
        /// A variant of the first. Each value of a key is one, and several keys are combined
        #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
        vary: Vec<String>,
        /// Try each key by itself, and combine none
        #[arg(long)]
        separately: bool,
    },
    /// Run every combination of some settings' values, and draw curves and heat maps
    #[command(after_help = "Example:
  gresim sweep scenarios/lab.toml --vary nodes.small.count=1..2 --vary demand=1..1.5:0.5 --runs 2")]
    Sweep {
        #[command(flatten)]
        study: Study,
        /// One value, or a range FROM..TO[:STEP]. Give it again for more values, and for more keys
        #[arg(long, required = true, value_name = "KEY=VALUE", value_parser = assignment)]
        vary: Vec<String>,
    },
    /// Find the cheapest purchase, and its MIG layout, that keeps your promises to users
    #[command(after_help = "Example:\n  gresim size scenarios/purchase.toml")]
    Size {
        #[command(flatten)]
        study: Study,
        /// Try every purchase at every policy, as a check on the search
        #[arg(long)]
        exhaustive: bool,
    },
    /// Search billing weights, priority weights and the half-life, and write a patch for slurm.conf
    #[command(after_help = "Example:\n  gresim tune scenarios/tuning.toml")]
    Tune {
        #[command(flatten)]
        study: Study,
        /// What to make least. Light users' waits may never rise much
        #[arg(long, value_enum, default_value = "share-error")]
        aim: Aim,
        /// Also try these
        #[arg(long, value_enum, value_delimiter = ',')]
        also: Vec<Extra>,
    },
    /// For a site that sells shares: weights from cost, the break-even price, and how many can be sold
    #[command(after_help = "Example:\n  gresim shares scenarios/facility.toml --runs 2 --set duration=2w")]
    Shares {
        #[command(flatten)]
        study: Study,
    },
}

const QUOTA_SCRIPT: &str = "quotas.sh";
const FILES_TO_INSTALL: [&str; 10] = [
    QUOTA_SCRIPT,
    "slurm/reservations.sh",
    "slurm/slurm.conf",
    "slurm/gres.conf",
    "slurm/accounts.cfg",
    "slurm/qos.txt",
    "slurm/qos.sh",
    "slurm/job_submit.lua",
    "slurm/submit-rules.toml",
    "slurm/mig-parted.yaml",
];

fn seeded(mut base: Base, shifts_users: bool) -> Loaded<Base> {
    base.draw_seeds(shifts_users).map(|()| base)
}

fn axes(vary: &[String]) -> Loaded<Vec<sweep::Axis>> {
    sweep::axes(vary).map_err(|fault| fault.at(&Origin::named("--vary")))
}

fn compare(study: &Study, others: &[PathBuf], vary: &[String], separately: bool) -> Loaded<String> {
    let files = [None].into_iter().chain(others.iter().map(|path| Some(path.as_path())));
    let bases = files.map(|path| seeded(study.work.base(path)?, false)).collect::<Loaded<Vec<_>>>()?;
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
    let plan = Plan {
        command: "compare",
        bases: &bases,
        method: Method::default(),
        files: &[],
        expected_runs: variants.len(),
    };
    study.carry_out(plan, |desk| {
        let mut options = Vec::<(String, Variant)>::new();
        for variant in variants {
            let name = if variant.settings.is_empty() {
                desk.bench.input(&variant)?.scenario.name
            } else {
                variant.settings.join(", ")
            };
            let is_taken = options.iter().any(|(known, _)| *known == name);
            options.push((if is_taken { format!("{name} ({})", options.len() + 1) } else { name }, variant));
        }
        let all = compare::compare(&mut desk.bench, &options, desk.runs.max(2), study.runs.is_some())?;
        Ok(studies::compare::answer(desk.input, &all, desk.bench.used.len()))
    })
}

fn sweep(study: &Study, vary: &[String]) -> Loaded<String> {
    let (bases, axes) = ([seeded(study.work.base(None)?, false)?], axes(vary)?);
    let expected_runs = axes.iter().map(|axis| axis.values.len()).product::<usize>() + 2;
    study.carry_out(
        Plan { command: "sweep", bases: &bases, method: Method::default(), files: &["sweep.csv"], expected_runs },
        |desk| {
            let found = sweep::sweep(&mut desk.bench, axes, desk.runs)?;
            desk.folder.add_table("sweep.csv", |sheet| studies::sweep::points(&found, sheet))?;
            Ok(studies::sweep::answer(desk.input, &found, desk.bench.used.len()))
        },
    )
}

/// What `check` finds in a Slurm folder of these files.
fn findings_in(files: &[(&str, String)]) -> Loaded<usize> {
    let failed =
        |error: std::io::Error| Origin::named("the temporary folder").problem(error.to_string(), "check TMPDIR");
    let scratch = tempfile::tempdir().map_err(failed)?;
    files
        .iter()
        .try_for_each(|(name, text)| std::fs::write(scratch.path().join(name.trim_start_matches("slurm/")), text))
        .map_err(failed)?;
    let input = formats::load(&Sources { slurm: Some(scratch.path()), is_lenient: true, ..Sources::default() })?;
    Ok(Check::of(&input, None).findings.len())
}

fn size(study: &Study, is_exhaustive: bool) -> Loaded<String> {
    let mut base = seeded(study.work.base(None)?, true)?;
    let (purchase, method) = (base.purchase()?, Method { stops_early: true, ..Method::default() });
    study.carry_out(
        Plan { command: "size", bases: &[base], method, files: &FILES_TO_INSTALL, expected_runs: 40 },
        |desk| {
            let sizing = size::size(&mut desk.bench, &purchase, desk.runs, is_exhaustive)?;
            let mut answer =
                studies::size::Request { sizing: &sizing, purchase: &purchase }.answer(desk.bench.used.len());
            if let (Ok(answer), Some(winner)) =
                (&mut answer, sizing.winner.as_ref().and_then(|own| own.variant.as_ref()))
            {
                let input = desk.bench.input(winner)?;
                if let Some(script) = formats::kueue::quota_script(&input) {
                    answer.files = vec![(QUOTA_SCRIPT, script)];
                    answer.findings.push(format!(
                        "Quotas kept their proportions, and grew with the nodes. {QUOTA_SCRIPT} sets them."
                    ));
                    return Ok(Ok(std::mem::take(answer)));
                }
                answer.files = slurm_folder::files(&input);
                let doubt = if findings_in(&answer.files) == Ok(0) {
                    ""
                } else {
                    " Run gresim check on it: some of the scenario's own settings need mending."
                };
                let has_layouts = answer.files.iter().any(|(name, _)| name.ends_with(".yaml"));
                let boot =
                    if has_layouts { " Its mig-parted.yaml must be applied at every boot, before slurmd." } else { "" };
                answer.findings.push(format!("To install it, start from the folder slurm.{boot}{doubt}"));
            }
            Ok(answer)
        },
    )
}

/// For a study of billing and fair-share, which Kueue has not.
fn of_slurm(base: Base) -> Loaded<Base> {
    let fix = "try its quotas and limits with gresim sweep --vary ClusterQueue.NAME.FLAVOR.RESOURCE.nominalQuota=2..8";
    if base.has("kueue") {
        Err(base.origin("kueue").problem("Kueue has no billing or half-life to study", fix))
    } else {
        Ok(base)
    }
}

fn tune(study: &Study, aim: Aim, also: &[Extra]) -> Loaded<String> {
    let (bases, method) =
        ([seeded(of_slurm(study.work.base(None)?)?, false)?], Method { with_fairness: true, ..Method::default() });
    let files = &["slurm.conf.patch", "settings.txt", "sacctmgr.sh", "sacctmgr-undo.sh"];
    let slurm_conf = bases[0].notes.files.iter().map(|file| &file.path).find(|path| path.ends_with("slurm.conf"));
    study.carry_out(Plan { command: "tune", bases: &bases, method, files, expected_runs: 20 }, |desk| {
        let tuning =
            tune::tune(&mut desk.bench, aim, desk.runs, [Extra::Caps, Extra::Backfill].map(|own| also.contains(&own)))?;
        let warning = "What you changed with --set is taken as the present state, and is not in the patch.";
        Ok(studies::tune::answer(&tuning, slurm_conf.map(PathBuf::as_path), desk.bench.used.len()).map(|mut answer| {
            answer
                .findings
                .extend((study.work.common.sets_a_key_of_slurms() && !answer.files.is_empty()).then(|| warning.into()));
            answer
        }))
    })
}

fn shares(study: &Study) -> Loaded<String> {
    let mut base = seeded(of_slurm(study.work.base(None)?)?, true)?;
    base.promise_something()?;
    let method = Method { stops_early: true, ..Method::default() };
    study.carry_out(Plan { command: "shares", bases: &[base], method, files: &[], expected_runs: 8 }, |desk| {
        let pricing = shares::price(&mut desk.bench, desk.runs)?;
        Ok(studies::shares::answer(&pricing, desk.bench.used.len()))
    })
}

pub fn dispatch(command: &Command) -> Loaded<String> {
    match command {
        Command::Compare { study, others, vary, separately } => compare(study, others, vary, *separately),
        Command::Sweep { study, vary } => sweep(study, vary),
        Command::Size { study, exhaustive } => size(study, *exhaustive),
        Command::Tune { study, aim, also } => tune(study, *aim, also),
        Command::Shares { study } => shares(study),
    }
}
