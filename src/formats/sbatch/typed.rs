//! The part of a recorded command line that bears on scheduling and that no other field of sacct holds.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::{IRRELEVANT_WITH_VALUE, SHORT, SWITCHES, UNMODELLED_WITH_VALUE, WITH_VALUE, find};

const HELD_ELSEWHERE: &str = "account array begin deadline dependency hold job-name kill-on-invalid-dep qos time";

#[derive(Clone, Copy)]
struct Known {
    name: &'static str,
    takes_value: bool,
    is_kept: bool,
}

/// By long name and by letter.
static OPTIONS: LazyLock<FxHashMap<&str, Known>> = LazyLock::new(|| {
    let lists = [
        (WITH_VALUE, true, true),
        (SWITCHES, false, true),
        (IRRELEVANT_WITH_VALUE, true, false),
        (UNMODELLED_WITH_VALUE, true, false),
    ];
    let mut options = FxHashMap::default();
    for (list, takes_value, is_modelled) in lists {
        let known =
            |name| (name, Known { name, takes_value, is_kept: is_modelled && find(HELD_ELSEWHERE, name).is_none() });
        options.extend(list.split_ascii_whitespace().map(known));
    }
    for (letter, name) in SHORT.split_ascii_whitespace().map(|entry| entry.split_at(1)) {
        options.extend(options.get(name).map(|&known| (letter, known)));
    }
    options
});

/// Appends them as `--name=value`. Slurm records a command line without its quotes, so reading stops at the first word
/// that is no option: the script, or the second word of some value.
pub fn push_scheduling_options(kept: &mut String, line: &str) {
    let mut words = line.split_ascii_whitespace().skip(1);
    while let Some(word) = words.next() {
        let (name, attached) =
            match (word.strip_prefix("--"), word.strip_prefix('-').and_then(|short| short.split_at_checked(1))) {
                (Some(long), _) => long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value))),
                (None, Some((letter, rest))) => (letter, Some(rest).filter(|rest| !rest.is_empty())),
                (None, None) => return,
            };
        let Some(known) = OPTIONS.get(name) else { continue };
        let value = attached.or_else(|| known.takes_value.then(|| words.next()).flatten());
        // A list of nodes may be given as the path of a file, which says nothing here and may name its owner.
        let is_path = ["nodelist", "exclude"].contains(&known.name) && value.is_some_and(|value| value.contains('/'));
        if known.name == "wrap" {
            return;
        } else if known.is_kept && !is_path {
            kept.extend([" --", known.name, if value.is_some() { "=" } else { "" }, value.unwrap_or_default()]);
        }
    }
}
