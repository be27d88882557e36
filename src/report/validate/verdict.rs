//! What the twin can be trusted for, and the likely causes of what it gets wrong.

use super::validation::Validation;
use crate::analysis::{Absence, Agreement, Cap, Evidence, Measure, WaitPair};
use crate::base::Seconds;
use crate::report::units::{counted, moment, seconds, share, some_of, span, thousands};
use crate::settings::SupportLevel;

const MOST_NAMED: usize = 3;

fn trust(agreement: &Agreement) -> String {
    let verdict = agreement.verdict;
    let uses = [
        ("when single jobs start", Some(verdict.single_jobs)),
        ("how long waits are", verdict.length_of_waits),
        ("which jobs wait longest", verdict.who_waits),
        ("how much hardware is in use", verdict.use_of_hardware),
        ("fair-share", verdict.fair_share),
    ];
    let those = |wanted| {
        let names: Vec<_> =
            uses.iter().filter(|(_, holds)| *holds == Some(wanted)).map(|(name, _)| name.to_string()).collect();
        some_of(names.into_iter(), uses.len())
    };
    match (those(true), those(false)) {
        (yes, no) if no.is_empty() => format!("The twin agrees with the recording. Trust it for {yes}."),
        (yes, _) if yes.is_empty() => "The twin does not agree with the recording. Do not trust it yet.".into(),
        (yes, no) => {
            format!("The twin agrees in part. Trust it for {yes}, but not for {}.", no.replace(" and ", " or "))
        }
    }
}

fn figures(agreement: &Agreement) -> String {
    let WaitPair { recorded, simulated, .. } = &agreement.wait_seconds;
    let off = match recorded
        .mean
        .zip(simulated.mean)
        .filter(|&(recorded, _)| recorded > agreement.tolerance_seconds as f64)
    {
        Some((recorded, simulated)) if (simulated / recorded - 1.0).abs() >= 0.005 => {
            format!(
                " ({} {})",
                share((simulated / recorded - 1.0).abs()),
                if simulated < recorded { "too low" } else { "too high" }
            )
        }
        _ => String::new(),
    };
    let correlation = agreement.rank_correlation.map_or(String::new(), |rho| {
        format!(" The rank correlation of the waits is {rho:.2}, where 1 means that the same jobs wait longest.")
    });
    format!(
        "The mean wait is {} in the simulation and {} in the recording{off}.{correlation}",
        seconds(simulated.mean),
        seconds(recorded.mean)
    )
}

pub fn sentences(agreement: &Agreement) -> Vec<String> {
    let fair_share = agreement
        .fair_share_error
        .map_or(String::new(), |error| format!(" Fair-share factors differ from sshare's by {error:.2} on average."));
    let in_use = match agreement.in_use.error {
        Some(error) => format!(
            "The number of {} in use differs, on average, by {} of those installed.",
            agreement.in_use.unit,
            share(error)
        ),
        None => format!(
            "The recording does not show the {} that jobs held, so their use was not compared.",
            agreement.in_use.unit
        ),
    };
    let details = format!(
        "{} of {} start when they really did, to within {} s plus 5% of their wait. {in_use}{fair_share}",
        thousands(agreement.starts_alike),
        counted(jobs_that_ran(agreement), "job"),
        agreement.tolerance_seconds,
    );
    let untested = agreement
        .verdict
        .length_of_waits
        .is_none()
        .then(|| "No job had to wait, so this recording cannot test waits.".into());
    [trust(agreement), figures(agreement), details].into_iter().chain(untested).collect()
}

pub fn key_figures(agreement: &Agreement) -> Vec<(String, String)> {
    let WaitPair { recorded, simulated, .. } = &agreement.wait_seconds;
    let alike = agreement.starts_alike as f64 / jobs_that_ran(agreement).max(1) as f64;
    vec![
        (seconds(recorded.mean), "recorded mean wait".into()),
        (seconds(simulated.mean), "simulated mean wait".into()),
        (share(alike), "of the jobs start when they really did".into()),
    ]
}

fn jobs_that_ran(agreement: &Agreement) -> u64 {
    agreement.wait_seconds.recorded.jobs as u64 + agreement.only_recorded.values().sum::<u64>()
}

pub fn adjusted(agreement: &Agreement) -> String {
    format!(
        "twin.toml adds these findings to the twin, so use it for further studies. {} {} The additions come from \
         this same recording, so check that they are true.",
        figures(agreement).replacen("The mean", "With them, the mean", 1),
        trust(agreement)
    )
}

pub fn describe_cap(cap: &Cap) -> String {
    counted(cap.most, if cap.measure == Measure::Jobs { "running job" } else { "GPU" })
}

pub fn describe_nodes(all: Validation, absence: &Absence) -> String {
    let names = absence.nodes.iter().map(|&node| all.run.site.cluster.nodes[node].name.clone());
    if absence.are_named { some_of(names, MOST_NAMED) } else { counted(absence.nodes.len() as u64, "node") }
}

pub fn leads(all: Validation) -> Vec<String> {
    let (agreement, mut leads) = (&all.plain.agreement, Vec::new());
    if !agreement.only_recorded.is_empty() {
        let reasons = agreement.only_recorded.iter().map(|(reason, jobs)| format!("{} {reason}", thousands(*jobs)));
        leads.push(format!(
            "Some jobs really ran, but the twin refuses them or never starts them: {}. The settings have changed \
             since, or these jobs had an exception.",
            some_of(reasons, MOST_NAMED)
        ));
    }
    let Some(evidence) = all.evidence else { return leads };
    leads.extend(from_evidence(all, evidence));
    let gap = |pair: &WaitPair| pair.recorded.total() - pair.simulated.total();
    let (whole, mut users) = (gap(&agreement.wait_seconds), agreement.users.iter().collect::<Vec<_>>());
    users.sort_by(|a, b| (gap(b) * whole.signum()).total_cmp(&(gap(a) * whole.signum())));
    let most: f64 = users.iter().take(MOST_NAMED).map(|user| gap(user) / whole).sum();
    if agreement.verdict.length_of_waits == Some(false) && users.len() > 3 * MOST_NAMED && (0.33..=1.0).contains(&most)
    {
        let names = some_of(users[..MOST_NAMED].iter().map(|user| user.name.clone()), MOST_NAMED);
        leads.push(format!(
            "The jobs of {MOST_NAMED} of the {} users ({names}) make {} of the difference in mean wait.",
            users.len(),
            share(most)
        ));
    }
    if !all.recording.has_eligible {
        leads.push(format!(
            "The trace has no Eligible field, so its waits may include holds and dependencies. {} of the waiting looks \
             like that: the job started just as another job of the same user ended, though there had been room. A \
             snapshot has that field.",
            share(evidence.waited_for_own_job)
        ));
    }
    let site = all.run.site;
    if site.past_usage.is_none()
        && site.policy.priority.weights.fair_share > 0.0
        && agreement.verdict.who_waits == Some(false)
    {
        leads.push(
            "Fair-share starts with no past usage. Export four half-lives of earlier history, and give --from.".into(),
        );
    }
    let unsupported: Vec<_> = all
        .input
        .notes
        .keys
        .values()
        .filter(|listed| listed.standing == SupportLevel::Unsupported)
        .map(|listed| listed.key.clone())
        .collect();
    leads
        .extend((!unsupported.is_empty()).then(|| {
            format!("These settings are not modelled: {}.", some_of(unsupported.into_iter(), 2 * MOST_NAMED))
        }));
    if leads.is_empty() && agreement.verdict.length_of_waits == Some(false) {
        leads.push(
            "The recording shows no outage or cap. Check that the settings, and the nodes, are those of the \
            recorded period."
                .into(),
        );
    }
    leads
}

fn from_evidence(all: Validation, Evidence { caps, absences, epilog, .. }: &Evidence) -> Vec<String> {
    let mut longest: Vec<_> = absences.iter().collect();
    longest.sort_by_key(|absence| {
        std::cmp::Reverse((absence.during.end - absence.during.start).0 * absence.nodes.len() as i64)
    });
    let node_time = longest.iter().fold(Seconds::ZERO, |sum, absence| {
        sum + (absence.during.end - absence.during.start) * absence.nodes.len() as i64
    });
    let outages = longest.iter().map(|absence| {
        format!(
            "{} for {} from {}",
            describe_nodes(all, absence),
            span(absence.during.end - absence.during.start),
            moment(all.input, absence.during.start)
        )
    });
    let outages = format!(
        "Nodes were evidently down for {:.0} node-hours, running nothing while jobs waited: {}.",
        node_time.hours(),
        some_of(outages, MOST_NAMED)
    );
    let users = some_of(caps.iter().map(|cap| format!("{} at {}", cap.user, describe_cap(cap))), MOST_NAMED);
    let capped = format!(
        "Users evidently had caps, or chained their jobs, since their work waited beside free nodes until their own \
         ended: {users}."
    );
    let between_jobs = format!(
        "After a job's end, its nodes evidently took no other for {}, as during an Epilog.",
        span(epilog.unwrap_or_default())
    );
    [(epilog.is_none(), between_jobs), (absences.is_empty(), outages), (caps.is_empty(), capped)]
        .into_iter()
        .filter(|(is_empty, _)| !is_empty)
        .map(|(_, lead)| lead)
        .collect()
}
