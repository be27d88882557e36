//! `gresim snapshot`.

use std::path::{Path, PathBuf};

use super::output::{as_word, complain};
use crate::base::{InputError, Origin, Result, Seconds, SimTime, printable};
use crate::formats::slurm::history::has_complete_snapshot;
use crate::formats::snapshot::Pseudonyms;
use crate::host::{self, Export};
use crate::io::is_same_file;
use crate::report::counted;
use crate::store::OutputFolder;

pub const EXAMPLES: &str =
    "On a login node, --out DIR takes the snapshot. To see what it would run:\n  gresim snapshot --print";

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write [default: results/snapshot]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many days of job history to save. With 0, only the queue of an earlier snapshot is updated
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(i64).range(0..=3660))]
    days: i64,
    /// How many more days to save before those, for fair-share usage. Four half-lives are enough
    #[arg(long, value_name = "N", default_value_t = 28, value_parser = clap::value_parser!(i64).range(0..=3660))]
    usage_days: i64,
    /// Show the commands, and run none
    #[arg(long)]
    print: bool,
    /// Replace every name that the site chose, from users to nodes. The key is made if it is missing
    /// [default: ~/.config/gresim/pseudonyms.key]
    #[arg(long, value_name = "KEY_FILE")]
    pseudonyms: Option<Option<PathBuf>>,
    /// Keep what can be read even if a command fails or PrivateData hides records. Every use of the snapshot then gives a warning
    #[arg(long)]
    allow_incomplete: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn snapshot(args: &Args) -> Result<String> {
    let now = SimTime(chrono::Utc::now().timestamp());
    let from = now - Seconds::DAY * args.days;
    let export = Export { history_from: from - Seconds::DAY * args.usage_days, from, now };
    let out = args.out.clone().unwrap_or("results/snapshot".into());
    let is_only_queue = args.days == 0 && out.join("snapshot.json").is_file();
    if args.print {
        let script = export.script(is_only_queue);
        return Ok(if args.json {
            serde_json::json!({ "format": 1, "commands": script.lines().collect::<Vec<_>>() }).to_string()
        } else {
            script
        });
    }
    // These would be read in place of the snapshot's own files.
    let mut folder =
        OutputFolder::open(&out, "snapshot", &[&host::FILES[..], &["slurm.conf"]].concat(), &[])?.private();
    let usual_key = || std::env::home_dir().map(|home| home.join(".config/gresim/pseudonyms.key"));
    let no_home = || {
        Origin::named("--pseudonyms")
            .problem("there is no home folder for the key", "name a key file, as in --pseudonyms FILE")
    };
    let key = args.pseudonyms.as_ref().map(|path| path.clone().or_else(usual_key).ok_or_else(no_home)).transpose()?;
    let whole = |path: &Path| std::path::absolute(path).unwrap_or_default();
    let is_in_out =
        |key: &&PathBuf| whole(key).parent().is_some_and(|above| above == whole(&out) || is_same_file(above, &out));
    if let Some(key) = key.as_ref().filter(is_in_out) {
        let cause = "the key would be shared with the snapshot, and would give its names away";
        return Err(Origin::file(key).problem(cause, "keep the key in another folder"));
    }
    let not_written = |problem: InputError| {
        let cause = format!("{}\n  The snapshot would be incomplete, so nothing was written.", problem.fault.cause);
        problem.origin.problem(cause, problem.fault.fix)
    };
    let pseudonyms = key.as_deref().map(Pseudonyms::with_key).transpose()?;
    if is_only_queue {
        return replace_queue(&host::refresh_queue(&out, export, pseudonyms)?, folder, &out, args.json);
    }
    let mut taken = host::take(export, pseudonyms, args.allow_incomplete).map_err(not_written)?;
    if let Some(gap) = taken.gaps.first().filter(|_| has_complete_snapshot(&out)) {
        return Err(not_written(
            gap.origin.problem(&gap.fault.cause, "give an --out that does not hold a complete snapshot"),
        ));
    }
    taken.files.iter().try_for_each(|(name, text)| folder.add_text(name, text))?;
    folder.commit(0)?;
    taken.warnings.extend(taken.gaps.iter().cloned());
    if std::env::var("SLURM_CLUSTERS").is_ok_and(|wanted| !wanted.eq_ignore_ascii_case(&taken.cluster)) {
        let cause =
            format!("it is not followed: the snapshot is all of this machine's cluster, {}", printable(&taken.cluster));
        taken.warnings.push(
            Origin::named("SLURM_CLUSTERS").problem(cause, "for another cluster, use its login node or set SLURM_CONF"),
        );
    }
    taken.warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
    if args.json {
        let warnings: Vec<_> = taken.warnings.iter().map(ToString::to_string).collect();
        let all = serde_json::json!({ "format": 1, "out": out.to_string_lossy(), "nodes": taken.nodes, "jobs": taken.jobs, "users": taken.users, "in_queue": taken.in_queue, "complete": taken.gaps.is_empty(), "warnings": warnings });
        return Ok(all.to_string());
    }
    let privacy =
        key.map_or("It names people, jobs and nodes. Before you share it, take it with --pseudonyms.".into(), |key| {
            format!(
                "The pseudonyms come from the key in {}. Keep that file private. Patterns of work can still identify \
                 people.",
                key.display()
            )
        });
    let incomplete = if taken.gaps.is_empty() { "" } else { " It is incomplete." };
    let (path, word) = (out.display(), as_word(&out.to_string_lossy()));
    Ok(format!(
        "Wrote {}, and {} of {}, to {path}, which only you can read.{incomplete}\n{privacy}\nNext: gresim check \
         --slurm {word}\nThen: gresim validate --slurm {word}",
        counted(taken.nodes, "node"),
        counted(taken.jobs, "job"),
        counted(taken.users, "user")
    ))
}

fn replace_queue(taken: &host::Snapshot, mut folder: OutputFolder, out: &Path, as_json: bool) -> Result<String> {
    taken.files.iter().try_for_each(|(name, text)| folder.add_text(name, text))?;
    folder.keep_the_rest();
    folder.commit(0)?;
    let (rows, path) = (taken.in_queue.unwrap_or(0), out.to_string_lossy());
    Ok(match as_json {
        true => serde_json::json!({ "format": 1, "out": path, "in_queue": rows }).to_string(),
        false => format!(
            "Updated the queue: {} running or waiting. The waiting tasks of an array count as one job.\nNext: gresim \
             forecast --slurm {}",
            counted(rows, "job"),
            as_word(&path)
        ),
    })
}
