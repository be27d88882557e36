//! `gresim compare`, `sweep`, `size`, `tune` and `shares`.

mod compare;
mod flags;
mod meter;
mod session;
mod size;

use std::path::PathBuf;

use self::flags::{Extra, axes, seeded};
use self::session::{Plan, Study};
use super::inputs::assignment;
use crate::base::Result;
use crate::report::studies;
use crate::scenario::Base;
use crate::study::bench::Method;
use crate::study::tune::{self, Aim};
use crate::study::{shares, sweep};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Compare scenarios, or changes to one: who gains and who loses?
    #[command(after_help = "Examples:
  gresim compare scenarios/lab.toml --vary nodes.small.count=2 --runs 3
  gresim compare scenarios/lab.toml scenarios/kueue.toml --runs 2
  gresim compare --slurm traces/site --vary PriorityWeightQOS=0")]
    Compare {
        #[command(flatten)]
        study: Study,
        /// More scenario files or Slurm folders, to compare with the first
        others: Vec<PathBuf>,
        /// A change to compare with the first. Give it again for more values or more keys. Several keys are combined
        #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
        vary: Vec<String>,
        /// Try each key by itself, and do not combine them
        #[arg(long)]
        separately: bool,
        /// The figure by which the options are judged
        #[arg(long, value_enum, default_value = "mean-wait")]
        aim: Aim,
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
    /// Find what to buy, and when, to keep your promises to users at the least cost
    #[command(after_help = "Example:
  gresim init purchase
  gresim size purchase.toml

The first command writes a scenario for you to fill in with your users, quotes and budget.")]
    Size {
        #[command(flatten)]
        study: Study,
        /// Try every purchase with every choice of settings. It is slow, and serves as a check on the search
        #[arg(long)]
        exhaustive: bool,
    },
    /// Find fairer billing weights, priority weights and half-life, and write a patch for slurm.conf
    #[command(after_help = "Examples:
  gresim init tuning
  gresim tune tuning.toml
  gresim tune --slurm scenarios/twin-site

For your own site, `gresim snapshot --out DIR` writes the folder to give to --slurm.")]
    Tune {
        #[command(flatten)]
        study: Study,
        /// What to minimise. Whatever the aim, accounts that get no more than their share may not wait much longer
        #[arg(long, value_enum, default_value = "share-error")]
        aim: Aim,
        /// Also try caps on the GPUs of a user or account, or settings of backfill
        #[arg(long, value_enum, value_delimiter = ',')]
        also: Vec<Extra>,
    },
    /// For a site that sells shares of its GPUs: find their price, and how many can be sold
    #[command(after_help = "Example:\n  gresim shares scenarios/facility.toml --runs 2")]
    Shares {
        #[command(flatten)]
        study: Study,
    },
}

fn sweep(study: &Study, vary: &[String]) -> Result<String> {
    let (bases, axes) = ([seeded(study.work.base()?, false)?], axes(vary)?);
    let expected_runs = Some(axes.iter().map(|axis| axis.values.len()).product::<usize>() + 2);
    study.carry_out(
        Plan { command: "sweep", bases: &bases, method: Method::default(), files: &["sweep.csv"], expected_runs },
        |desk| {
            let found = sweep::sweep(&mut desk.bench, axes, desk.runs)?;
            desk.folder.add_table("sweep.csv", |sheet| studies::sweep::points(&found, sheet))?;
            Ok(studies::sweep::answer(desk.input, &found, desk.bench.used.len()))
        },
    )
}

/// For a study of billing, which Kueue does not have. `tune` also takes its admission fair sharing.
fn with_billing(base: Base, takes_usage_order: bool) -> Result<Base> {
    if !base.has("kueue") || (takes_usage_order && base.has_at(&["kueue", "admissionFairSharing"])) {
        return Ok(base);
    }
    let cause = "Kueue has no billing to study, and a half-life only under admissionFairSharing";
    let fix = "try its quotas and limits with gresim sweep --vary ClusterQueue.NAME.FLAVOR.RESOURCE.nominalQuota=2..8";
    Err(base.origin("kueue").problem(cause, fix))
}

fn tune(study: &Study, aim: Aim, also: &[Extra]) -> Result<String> {
    let (bases, method) = (
        [seeded(with_billing(study.work.base()?, true)?, false)?],
        Method { with_fairness: true, ..Method::default() },
    );
    let files = &[
        "slurm.conf.patch",
        "settings.txt",
        "configuration.yaml",
        "sacctmgr.sh",
        "sacctmgr-undo.sh",
        "alternative.patch",
        "alternative.txt",
    ];
    study.carry_out(Plan { command: "tune", bases: &bases, method, files, expected_runs: None }, |desk| {
        let tuning = tune::tune(
            &mut desk.bench,
            aim,
            desk.runs,
            [Extra::Caps, Extra::Backfill].map(|extra| also.contains(&extra)),
        )?;
        let warning = "What you changed with --set is taken as the present state, and is not in the patch.";
        Ok(studies::tune::answer(&tuning, bases[0].slurm_conf(), desk.bench.used.len()).map(|mut answer| {
            answer
                .findings
                .extend((study.work.common.sets_a_key_of_slurms() && !answer.files.is_empty()).then(|| warning.into()));
            answer
        }))
    })
}

fn shares(study: &Study) -> Result<String> {
    let mut base = seeded(with_billing(study.work.base()?, false)?, true)?;
    base.promise_something()?;
    base.promise_each_account()?;
    let method = Method { stops_early: true, ..Method::default() };
    study.carry_out(Plan { command: "shares", bases: &[base], method, files: &[], expected_runs: None }, |desk| {
        let pricing = shares::price(&mut desk.bench, desk.runs)?;
        Ok(studies::shares::answer(&pricing, desk.bench.used.len()))
    })
}

pub fn dispatch(command: &Command) -> Result<String> {
    match command {
        Command::Compare { study, others, vary, separately, aim } => {
            compare::compare(study, others, vary, *separately, *aim)
        }
        Command::Sweep { study, vary } => sweep(study, vary),
        Command::Size { study, exhaustive } => size::size(study, *exhaustive),
        Command::Tune { study, aim, also } => tune(study, *aim, also),
        Command::Shares { study } => shares(study),
    }
}
