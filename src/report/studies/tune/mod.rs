//! What to set, what it gains, and who will complain.

mod files;
mod sentences;
mod tables;

use std::convert::identity;
use std::path::Path;

use self::files::{changes_of, files};
use self::sentences::{first_week, headline, reasons, trade, who_gains};
use self::tables::{HEAVY, accounts_table, before_and_after, bills, first_weeks, front, half_life_table};
use crate::analysis::{CostWeights, Estimate, Score};
use crate::base::Seconds;
use crate::report::layout::{Built, Section};
use crate::report::studies::compare::{NO_COMMAND, QOS_IS_SHARED};
use crate::report::studies::{Answer, distance_from_record, method, sentence_case};
use crate::report::units::{duration, percent, rounded, wait};
use crate::store::patch::{self, Change};
use crate::study::bench::Scores;
use crate::study::tune::Tuning;

/// The shortest and the longest half-life that tie with the best, over one horizon.
fn tied_half_lives(tuning: &Tuning, horizon: usize) -> Option<[Seconds; 2]> {
    let error = move |score: &Score| Some(score.fairness.error?[horizon]);
    let judged = tuning.half_lives.iter().filter_map(|(life, scores)| Some((*life, scores.as_ref()?)));
    let mean = |scores: &Scores| scores.estimate(error).map_or(1.0, |estimate| estimate.mean);
    let (_, best) =
        judged.clone().min_by(|a, b| mean(a.1).total_cmp(&mean(b.1))).filter(|_| judged.clone().count() > 1)?;
    let tied = judged
        .filter(|(_, scores)| {
            scores.change_from(best, 0.05, error).is_none_or(|change| !change.is_clear() || change.mean < 0.005)
        })
        .map(|(life, _)| life);
    Some([tied.clone().min()?, tied.max()?])
}

fn changes_the_half_life(tuning: &Tuning) -> bool {
    let keys = ["PriorityDecayHalfLife", "kueue.admissionFairSharing.usageHalfLifeTime"];
    tuning.chosen.iter().any(|lever| keys.iter().any(|key| lever.sets(key)))
}

fn key_figures(tuning: &Tuning) -> Vec<(String, String)> {
    let figure = |of: fn(&Score) -> Option<f64>, write: fn(Option<Estimate>) -> String, meaning: &str| {
        let [before, after] = [&tuning.present, &tuning.proposed].map(|scores| write(rounded(scores.estimate(of))));
        (
            if tuning.chosen.is_empty() || before == after { before } else { format!("{before} → {after}") },
            meaning.into(),
        )
    };
    vec![
        figure(Score::share_error, percent, "share error: contested GPU time that goes to the wrong account"),
        figure(|score| Some(score.light_wait_p95), wait, "p95 wait of light users"),
        figure(|score| Some(score.wait_mean), wait, "mean wait of all users"),
    ]
}

pub fn answer(tuning: &Tuning, slurm_conf: Option<&Path>, runs: usize) -> Built<Answer> {
    let changes = changes_of(&tuning.chosen, &tuning.input);
    let (site, mut files) = (&tuning.input.scenario.site, files(tuning, &changes, slurm_conf));
    let held_back = if tuning.is_split {
        "the second half of the history, which the search did not use"
    } else {
        "new runs that the search did not use"
    };
    let mut sections: Vec<_> = Section::of_table(
        "Before and after",
        format!("These figures come from {held_back}. A tie means that the runs show no clear difference."),
        before_and_after(tuning),
    )
    .into_iter()
    .collect();
    let resampled = tuning.resampled_to.map(|length| {
        format!(
            "Your history is too short to judge long half-lives, so they were compared on {} of work resampled from \
             it.",
            duration(length.0 as f64)
        )
    });
    let note = format!(
        "The other settings are as proposed. The last column is for a user who has had {HEAVY} times their share and \
         then stops: their usage is back to normal after two half-lives."
    );
    sections.extend(Section::of_text("Why these lines change", reasons(tuning, &changes)));
    let details = [
        Section::of_table("The half-life", note, half_life_table(tuning)),
        tuning.is_contested.then(|| front(tuning)).transpose()?,
    ];
    let mut findings = Vec::new();
    let priority = &site.policy.priority;
    let is_off = site.kueue.is_none() && (!priority.multifactor || priority.weights.fair_share == 0.0);
    if changes.is_empty() && tuning.is_contested && is_off {
        findings.push(
            "Fair-share is off, so weights and half-lives do nothing. We tried switching it on too. More \
            --runs may show a gain from that."
                .into(),
        );
    }
    let tied = [0, 1].map(|horizon| tied_half_lives(tuning, horizon));
    if let [Some(weekly), Some(monthly)] = tied {
        let range = |[from, to]: [Seconds; 2]| match from == to {
            true => format!("a half-life of {} is fairest", duration(from.0 as f64)),
            false => {
                format!("half-lives from {} to {} are equally fair", duration(from.0 as f64), duration(to.0 as f64))
            }
        };
        let keep = (monthly[0]..=monthly[1]).contains(&tuning.present_half_life) && !changes_the_half_life(tuning);
        let keep = if keep {
            format!(", so keep your {}", duration(tuning.present_half_life.0 as f64))
        } else {
            String::new()
        };
        findings.push(match weekly == monthly {
            true => format!("{}{keep}.", sentence_case(&range(monthly))),
            false => {
                format!("Over periods of 30 days, {}{keep}. Over periods of 7 days, {}.", range(monthly), range(weekly))
            }
        });
    }

    if tied[1].is_some_and(|[from, to]| !(from..=to).contains(&tuning.present_half_life))
        && !changes_the_half_life(tuning)
    {
        findings.push(format!(
            "Even so, keep your half-life of {}: in the search, no other gained enough to be worth a change.",
            duration(tuning.present_half_life.0 as f64)
        ));
    }
    if !changes.is_empty() {
        sections.extend(Section::of_table(
            "Each account",
            "Each cell has today's figure, and then the proposed one. Billed is the account's part of all billing. \
             Received is its part of the contested GPU time. Its fair share follows Fairshare, but is never more \
             than it is asking for at the time. So the fair share changes too when its jobs spend more or less time \
             in the queue."
                .into(),
            accounts_table(tuning),
        ));
        let note = "Each request has its partition's default cores and memory. If you charge users or set limits by \
             billing, adjust those to the new weights."
            .into();
        sections.extend(Section::of_table("What requests are billed", note, bills(tuning)));
        findings.extend(who_gains(tuning));
    }
    if let Some(table) = tuning.transition.as_ref().map(first_weeks).filter(|table| !table.rows.is_empty()) {
        findings.extend(tuning.transition.as_ref().map(first_week));
        sections.extend(Section::of_table(
            "The first weeks",
            "These runs start from the usage that today's settings leave behind.".into(),
            table,
        ));
    }
    for (kind, changes) in &tuning.new_cards {
        let holds = changes.iter().flatten().all(|estimate| estimate.mean <= 0.0 || !estimate.is_clear());
        let verdict =
            if holds { "does no harm in any of those cases" } else { "does harm in at least one of those cases" };
        findings.push(format!(
            "No recorded job used {kind}, so we tried moving 20%, 50% and 80% of the jobs that fit there. The change \
             {verdict}."
        ));
    }
    for (name, _) in &files {
        findings.push(match *name {
            "slurm.conf.patch" => "To apply the change, copy slurm.conf.patch from the report's folder to that of \
                slurm.conf. There, run `patch -p1 < slurm.conf.patch`, and restart slurmctld. To undo it, run the \
                same with -R."
                .into(),
            "configuration.yaml" => "To apply the change, put the lines of configuration.yaml in Kueue's ConfigMap, \
                and restart its controller."
                .into(),
            "settings.txt" => "There is no slurm.conf to patch, so the new lines are in settings.txt, in the \
                report's folder."
                .into(),
            "sacctmgr.sh" => format!(
                "Run sacctmgr.sh after any change to slurm.conf. sacctmgr-undo.sh puts the \
                limits back. {QOS_IS_SHARED}"
            ),
            _ => continue,
        });
    }
    if let Some((levers, scores)) = &tuning.blocked {
        let changes = changes_of(levers, &tuning.input);
        let patch = slurm_conf
            .filter(|_| changes.iter().all(Change::is_in_slurm_conf))
            .and_then(|path| patch::unified(&changes, &[], &tuning.input, path));
        let line = |change: &Change| {
            change.commands(&tuning.input).map_or_else(|| change.line(), |[command, _]| command) + "\n"
        };
        let file = patch.map_or_else(
            || ("alternative.txt", changes.iter().map(line).collect()),
            |patch| ("alternative.patch", patch),
        );
        findings.insert(0, trade(tuning, levers, scores, file.0));
        files.push(file);
    }
    findings.extend(changes.iter().any(|change| change.lacks_its_row(&tuning.input)).then(|| NO_COMMAND.into()));
    sections.extend(details.into_iter().flatten().map(Section::folded));
    let cost = match (CostWeights::by_price(site), site.costs.examples.contains(&"price")) {
        (None, _) => "Some GPU has no price, so all GPUs count the same.",
        (_, true) => "Each GPU counts by its cost, at gresim's example prices.",
        (_, false) => "Each GPU counts by its cost, at your prices.",
    };
    let mut assumptions = vec![format!(
        "GPU time is contested while jobs of several accounts want the same nodes. The share error is the part of it \
         that went to the wrong account, measured over periods of up to 30 days. {cost} Light users are the accounts \
         that get no more than their fair share today, and their figure is the mean of those accounts' p95 waits. \
         The table comes from {held_back}."
    )];
    assumptions.extend(resampled.filter(|_| tuning.is_contested));
    assumptions.extend(method(&tuning.input, runs));
    let pair = |of: fn(&Score) -> Option<f64>, bounded: fn(Estimate) -> Estimate| {
        let (present, proposed) = (&tuning.present, &tuning.proposed);
        let [present, proposed, change] =
            [present.estimate(of), proposed.estimate(of), proposed.change_from(present, 0.05, of)]
                .map(|figure| figure.map(bounded));
        serde_json::json!({ "present": present, "proposed": proposed, "change": change })
    };
    let figures = serde_json::json!({
        "contested": tuning.is_contested, "changed": !changes.is_empty(), "settings": tuning.chosen.iter().flat_map(|lever| &lever.settings).collect::<Vec<_>>(),
        "share_error": pair(Score::share_error, Estimate::of_share), "light_wait_p95": pair(|score| Some(score.light_wait_p95), identity), "wait_mean": pair(|score| Some(score.wait_mean), identity),
        "half_lives_that_tie": { "over_7_days": tied[0].map(|range| range.map(|life| life.0)), "over_30_days": tied[1].map(|range| range.map(|life| life.0)) },
        "files": files.iter().map(|(name, _)| name).collect::<Vec<_>>(),
    });
    Ok(Answer {
        title: "What to set",
        key_figures: key_figures(tuning),
        headline: headline(tuning, &changes)
            .into_iter()
            .chain(distance_from_record(&tuning.held_back_input.scenario, &tuning.present))
            .collect(),
        sections,
        on_screen: 1,
        findings,
        assumptions,
        figures,
        files,
    })
}
