//! `gresim live inventory`.

use std::path::PathBuf;

use super::devices::Devices;
use crate::base::Result;
use crate::live::{self, Lines, Machine};
use crate::report;
use crate::scenario::{Sources, load_site};
use crate::settings::Notes;
use crate::store::OutputFolder;

pub const EXAMPLES: &str = "Examples:
  gresim live inventory --shards 4 --out results/this-machine
  gresim live inventory --slurm traces/site --node r1";

#[derive(clap::Args)]
pub struct Args {
    /// Show where this machine and the files in this Slurm folder disagree
    #[arg(long, value_name = "DIR")]
    slurm: Option<PathBuf>,
    /// This machine's name in slurm.conf [default: its host name]
    #[arg(long, value_name = "NAME", requires = "slurm")]
    node: Option<String>,
    /// Give each whole GPU this many shards in the lines
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=100_000))]
    shards: u32,
    #[command(flatten)]
    devices: Devices,
    /// Also write nodes.toml, slurm.conf, gres.conf and inventory.json to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn inventory(args: &Args) -> Result<String> {
    let machine = Machine::survey(&args.devices.devices)?;
    let given: Vec<_> = machine.gpus.iter().filter(|gpu| gpu.is_given).collect();
    let lines = Lines::of(&machine, &given, args.shards);
    let mut notes = Notes::default();
    let compare = |folder: &PathBuf| {
        let site = load_site(&Sources { slurm: Some(folder), ..Sources::default() }, &mut notes)?;
        live::differences(&machine, &site.cluster, args.node.as_deref())
    };
    let differences = args.slurm.as_ref().map(compare).transpose()?;
    let mut json = serde_json::json!(machine);
    json["format"] = 1.into();
    json["lines"] = serde_json::json!(lines);
    json["differences"] = serde_json::json!(differences.as_ref().map(|(_, found)| found));
    let json = format!("{json:#}");
    if let Some(out) = &args.out {
        let files = [
            ("nodes.toml", &lines.scenario),
            ("slurm.conf", &lines.slurm_conf),
            ("gres.conf", &lines.gres_conf),
            ("inventory.json", &json),
        ];
        let mut folder = OutputFolder::open(out, "inventory", &[], &notes.files)?;
        files.into_iter().try_for_each(|(name, text)| folder.add_text(name, text))?;
        folder.commit(0)?;
    }
    Ok(if args.json { json } else { report::live::inventory(&machine, &lines, differences.as_ref()) })
}
