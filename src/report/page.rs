//! The sections of a run's `report.html`.

use askama::Template;

use super::charts::{self, Bars};
use super::findings::WAIT_FIGURES;
use super::layout::{Built, Page, Section};
use super::tables::{self, Table, account_label, in_first_run};
use super::units::{counted, duration, exactly, time_unit};
use super::{Results, causes, costs, device_map, findings, layouts, live, promises, quotas, recorded, speeds};
use crate::analysis::{AccountFigures, DeviceTimeline, SpeedRow, Timeline};

const MOST_CHARTED_ACCOUNTS: usize = 15;
const MOST_CHARTED_TYPES: usize = 12;
const MOST_CHARTED_CAUSES: usize = 10;
const LEAST_CHARTED_SHARE: f64 = 0.002;
const LONGEST_WAITS_LISTED: usize = 8;
const MOST_LISTED_ACCOUNTS: usize = 200;

type AccountFigure<'a> = &'a dyn Fn(&AccountFigures) -> Option<f64>;

pub fn page(results: Results) -> Built<String> {
    let Results { input, live, layouts, recorded, .. } = results;
    let more = [findings::more_on_waits(results), findings::outcomes(results)].concat();
    let (headline, key_figures, outcomes, opening) = match (layouts, recorded) {
        (Some(trial), _) => {
            let table = Section::of_table("MIG, shards or whole GPUs", layouts::NOTE.into(), layouts::table(trial));
            let stated = Section::of_text("The layout that the scenario states", simulated_in_words(results, more));
            (
                layouts::verdict(trial),
                layouts::key_figures(trial),
                Vec::new(),
                table.into_iter().chain(stated).collect(),
            )
        }
        (None, Some(recorded)) => {
            let why = causes::capacity_or_policy(results).filter(|_| recorded::agrees(recorded) == Some(true));
            let why = why.map(|why| format!("{why} These causes come from a simulation of the same jobs."));
            let simulated = [vec![recorded::agreement(recorded)], simulated_in_words(results, more)].concat();
            let mut sections = recorded::sections(recorded);
            sections.extend(Section::of_text("The simulation", simulated));
            let headline = recorded::coping(recorded).into_iter().chain(why).collect();
            (headline, recorded::key_figures(recorded), recorded::headline(recorded), sections)
        }
        (None, None) => {
            let headline = [live.map(live::headline).unwrap_or_default(), findings::answer(results)].concat();
            (headline, findings::key_figures(results), more, Vec::new())
        }
    };
    let details = details(results)?.into_iter().map(Section::folded);
    let page = Page {
        name: &input.scenario.name,
        subtitle: findings::hardware(results),
        headline,
        key_figures,
        outcomes,
        sections: opening.into_iter().chain(live_sections(results)).chain(evidence(results)?).chain(details).collect(),
        assumptions: findings::assumptions(results),
        warnings: findings::warnings(input),
    };
    Ok(page.render()?)
}

/// For a page that opens with something else.
fn simulated_in_words(results: Results, more: Vec<String>) -> Vec<String> {
    findings::answer(results).into_iter().chain(findings::key_figures_in_words(results)).chain(more).collect()
}

fn live_sections(results: Results) -> Vec<Section> {
    let Some(live) = results.live else { return Vec::new() };
    let of_jobs = "Times are seconds of the trace, from its first submission. comparison.csv has every job.";
    let of_devices = "Here utilisation is NVML's: the share of the time in which any kernel ran, however small. \
        Under MIG it is unknown, and the energy is that of the whole GPU. samples.csv has the readings.";
    let jobs = Section::of_table("Live beside simulated", of_jobs.into(), live::jobs(results, live));
    jobs.into_iter().chain(Section::of_table("The real devices", of_devices.into(), live::devices(live))).collect()
}

/// What supports the answer.
fn evidence(results: Results) -> Built<Vec<Section>> {
    let timeline = Timeline::of(results.first_run(), &results.runs.window);
    let mut sections =
        Vec::from_iter(Section::of_table("Promises", String::new(), promises::table(promises::kept(results))));
    sections.extend(why_jobs_waited(results)?);
    sections.extend([queue(results, &timeline)?, in_use(results, &timeline)?]);
    sections.extend(where_hours_went(results)?);
    sections.extend(quotas::sections(results)?);
    sections.extend([waits_by_size(results)?, waits_by_account(results)?]);
    if results.runs.first().accounts.len() > 1 {
        sections.push(shares(results)?);
    }
    Ok(sections)
}

/// For looking things up.
fn details(results: Results) -> Built<Vec<Section>> {
    let note = "GPU-hours are for one person. A job could not run if it was refused, never started, or failed \
        because of its GPU. Slowdown is the run time divided by the stated one. Slower GPUs, MIG slices, slow links \
        and shared GPUs all add to it.";
    let mut sections = Vec::from_iter(Section::of_table("Each group of users", note.into(), tables::groups(results)));
    let note = format!("To see why one of these waited{}, run: gresim explain RUN_DIR JOB", in_first_run(results));
    sections.extend(Section::of_table("The longest waits", note, causes::longest_waits(results, LONGEST_WAITS_LISTED)));
    sections.extend(each_device(results)?);
    if !costs::sentences(results).is_empty() {
        let table = Some(costs::by_account(results, MOST_LISTED_ACCOUNTS)).filter(|table| !table.rows.is_empty());
        sections.push(Section { title: "Power and cost", note: costs::method(results), table, ..Section::default() });
    }
    sections.extend(Section::of_table(
        "Speeds",
        speeds::NOTE.into(),
        speeds::table(&SpeedRow::all(&results.input.scenario)),
    ));
    let note = format!(
        "The figures are from datasheets, unless they are marked. {}",
        findings::energy(results).unwrap_or_default()
    );
    sections.extend(Section::of_table("The GPU models", note, tables::cards(results)));
    Ok(sections)
}

fn why_jobs_waited(results: Results) -> Built<Option<Section>> {
    let Some(all) = results.runs.first().wait_causes.as_ref().filter(|all| !all.causes.is_empty()) else {
        return Ok(None);
    };
    let rows = all
        .causes
        .iter()
        .filter(|row| row.share >= LEAST_CHARTED_SHARE)
        .take(MOST_CHARTED_CAUSES)
        .map(|row| Bars { label: causes::label(row.of), values: vec![exactly(row.share)] });
    let of_rules = all.without_rules.as_ref().map_or("", |_| {
        " A limit or reservation can make jobs pile up, which then looks like a lack of GPUs. So the answer above \
         also uses a run without those rules."
    });
    let note = format!(
        "The chart divides all waiting by its cause{}. causes.csv has the causes for every job.{of_rules}",
        in_first_run(results)
    );
    let chart = charts::bars(&rows.collect::<Vec<_>>(), 0.01, "share of all waiting (%)")?;
    Ok(Some(Section {
        table: Some(causes::causes_table(&all.causes)),
        ..Section::of_chart("Why jobs waited", note, chart)
    }))
}

fn where_hours_went(results: Results) -> Built<Option<Section>> {
    let rows: Vec<_> = causes::gpu_hours(results)
        .into_iter()
        .map(|(name, _, part)| Bars { label: name.into(), values: vec![part] })
        .collect();
    if rows.is_empty() {
        return Ok(None);
    }
    let meanings = [
        ("busy", "A GPU is busy while its job computes, which we know from the job's class or from sacct's gpuutil."),
        (
            "allocated, use unknown",
            "We cannot tell how busy a job keeps its GPUs unless it has a class, or sacct has its gpuutil.",
        ),
        ("stranded", "A stranded GPU is free, but its node lacks the cores or memory that a usual GPU job needs."),
    ];
    let meanings = meanings.into_iter().filter(|(name, _)| rows.iter().any(|row| row.label == *name));
    let note =
        meanings.map(|(_, meaning)| meaning.into()).chain(causes::gpu_memory(results)).collect::<Vec<_>>().join(" ");
    let chart = charts::bars(&rows, 0.01, "share of installed GPU time (%)")?;
    Ok(Some(Section {
        table: Some(causes::gpu_hours_table(results)),
        ..Section::of_chart("Where the GPU-hours went", note, chart)
    }))
}

fn each_device(results: Results) -> Built<Option<Section>> {
    let run = results.first_run();
    let timeline = DeviceTimeline::of(run, &results.runs.window);
    if timeline.rows.is_empty() {
        return Ok(None);
    }
    let row = if timeline.devices_per_row > 1 {
        format!("{} neighbouring devices", timeline.devices_per_row)
    } else {
        "one GPU or MIG slice".into()
    };
    let note = format!(
        "Each row is {row}, and each cell covers {}{}. A cell is partly allocated if jobs held between a quarter and \
         three quarters of it.",
        duration(timeline.bin.0 as f64),
        in_first_run(results)
    );
    let legend = device_map::LEGEND.map(|(colour, name)| (colour.into(), name)).into();
    Ok(Some(Section {
        legend,
        ..Section::of_chart(
            "Each device",
            note,
            device_map::draw(&timeline, &run.site.cluster, results.time_axis(timeline.bin))?,
        )
    }))
}

fn means_over(results: Results, timeline: &Timeline) -> String {
    format!("Each step is a mean over {}{}.", duration(timeline.bin.0 as f64), in_first_run(results))
}

fn in_use(results: Results, timeline: &Timeline) -> Built<Section> {
    let (hardware, axis) = (&results.runs.first().hardware, results.time_axis(timeline.bin));
    let mut note = format!("{} The line marks what is installed.", means_over(results, timeline));
    if hardware.types.is_empty() {
        let chart = charts::over_time(&timeline.cpus, axis, Some(hardware.cpus as f64), "CPUs")?;
        return Ok(Section::of_chart("CPUs in use", note, chart));
    }
    if results.input.scenario.site.cluster.devices().any(|device| device.shares > 0 || device.card_share < 1.0) {
        note += " A MIG slice counts as one device, and a shard as its part of one.";
    }
    if hardware.card_hours_in_steps > 0.0 {
        note += &format!(
            " Job steps held {:.2} of the {:.2} GPU-hours that jobs were allocated.",
            hardware.card_hours_in_steps, hardware.card_hours_allocated
        );
    }
    let mut charts = Vec::new();
    for (kind, means) in
        hardware.types.iter().zip(&timeline.devices).filter(|(kind, _)| kind.devices > 0).take(MOST_CHARTED_TYPES)
    {
        let caption = format!("{}: {}", kind.name, counted(kind.devices as u64, "device"));
        charts.push((caption, charts::over_time(means, axis, Some(kind.devices as f64), "in use")?));
    }
    Ok(Section {
        title: "GPUs in use, by type",
        note,
        charts,
        table: Some(tables::gpu_types(results)),
        ..Section::default()
    })
}

fn queue(results: Results, timeline: &Timeline) -> Built<Section> {
    let note = format!("These jobs were eligible and had not started. {}", means_over(results, timeline));
    let chart = charts::over_time(&timeline.queue, results.time_axis(timeline.bin), None, "jobs waiting")?;
    Ok(Section::of_chart("Queue length", note, chart))
}

fn wait_section(title: &'static str, note: String, rows: &[Bars], table: Table) -> Built<Section> {
    let (scale, unit) = time_unit(Bars::largest(rows));
    let chart = charts::bars(rows, scale, &format!("wait ({unit})"))?;
    let legend = charts::legend(&["median", "mean", "95th percentile"]);
    Ok(Section { legend, table: Some(table), ..Section::of_chart(title, note, chart) })
}

fn by_account(results: Results, figures: &[AccountFigure]) -> Vec<Bars> {
    let row = |first: &AccountFigures| Bars {
        label: account_label(&first.account),
        values: figures.iter().map(|figure| results.runs.estimate_for(&first.account, figure)).collect(),
    };
    results.runs.first().accounts.iter().take(MOST_CHARTED_ACCOUNTS).map(row).collect()
}

fn which_accounts(results: Results) -> String {
    match results.runs.first().accounts.len() {
        ..=MOST_CHARTED_ACCOUNTS => String::new(),
        all => format!(" The chart has the {MOST_CHARTED_ACCOUNTS} of {all} accounts with most billing."),
    }
}

fn waits_by_account(results: Results) -> Built<Section> {
    let [p50, mean, p95] = WAIT_FIGURES.map(|figure| move |account: &AccountFigures| figure(&account.wait_seconds));
    let note = format!("A wait runs from when a job became eligible to its start.{}", which_accounts(results));
    wait_section(
        "Waits by account",
        note,
        &by_account(results, &[&p50, &mean, &p95]),
        tables::accounts(results, MOST_LISTED_ACCOUNTS),
    )
}

fn waits_by_size(results: Results) -> Built<Section> {
    let row = |size: &str| Bars {
        label: size.into(),
        values: WAIT_FIGURES
            .map(|figure| {
                results
                    .runs
                    .estimate(|all| figure(&all.sizes.iter().find(|of_size| of_size.size == size)?.wait_seconds))
            })
            .into(),
    };
    let rows: Vec<_> = results.runs.first().sizes.iter().map(|of_size| row(of_size.size)).collect();
    wait_section("Waits by job size", "A job's size is what it was allocated.".into(), &rows, tables::sizes(results))
}

fn shares(results: Results) -> Built<Section> {
    let rows = by_account(
        results,
        &[&|account| account.share_promised, &|account| account.share_received, &|account| {
            account.share_received_while_contested
        }],
    );
    let note = match results.input.scenario.site.kueue {
        Some(_) => {
            "A queue's share follows its nominal quota, among the queues that had work. Kueue bills nothing, so what \
             a queue received is counted in GPUs."
        }
        None => {
            "An account's share follows its Fairshare, among the accounts that submitted work. It can be billed more \
             than its share when other accounts do not want theirs. Fair-share can act only while jobs are waiting."
        }
    };
    let chart = charts::bars(&rows, 0.01, "share of billing (%)")?;
    Ok(Section {
        legend: charts::legend(&["its share", "over the whole run", "while jobs waited"]),
        ..Section::of_chart("Each account against its share", format!("{note}{}", which_accounts(results)), chart)
    })
}
