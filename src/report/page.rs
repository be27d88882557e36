//! The sections of a run's `report.html`.

use askama::Template;

use super::charts::{self, Bars};
use super::layout::{Built, Page, Section};
use super::tables::{self, Table, account_label, in_first_run};
use super::units::{counted, duration, exactly, time_unit};
use super::{Results, causes, costs, device_map, findings, layouts, live, promises, quotas, recorded, speeds};
use crate::analysis::{AccountFigures, DeviceTimeline, SpeedRow, Timeline, Waits};

const MOST_CHARTED_ACCOUNTS: usize = 15;
const MOST_CHARTED_TYPES: usize = 12;
const MOST_CHARTED_CAUSES: usize = 10;
const LONGEST_WAITS_LISTED: usize = 8;
const MOST_LISTED_ACCOUNTS: usize = 200;

type AccountFigure<'a> = &'a dyn Fn(&AccountFigures) -> Option<f64>;

pub fn page(results: Results) -> Built<String> {
    let Results { input, runs, live, layouts, recorded } = results;
    let timeline = Timeline::of(results.first_run(), &runs.window);
    let mut sections = recorded.map(recorded::sections).unwrap_or_default();
    if let Some(recorded) = recorded {
        let simulated = [recorded::agreement(recorded)]
            .into_iter()
            .chain(findings::headline(results))
            .chain(findings::outcomes(results));
        sections.extend(Section::of_text("The simulation", simulated.collect()));
    }
    if let Some(live) = live {
        let note = "Seconds of the trace from its first submission. comparison.csv has every job.";
        sections.extend(Section::of_table("Live beside simulated", note.into(), live::jobs(results, live)));
        let note = "Utilisation is the time in which any kernel ran, however small. Under MIG it is unknown, and energy is \
            the whole card's. samples.csv has the readings.";
        sections.extend(Section::of_table("The real devices", note.into(), live::devices(live)));
    }
    sections.extend(layouts.and_then(|trial| {
        Section::of_table("MIG, shards or whole cards", layouts::NOTE.into(), layouts::table(trial))
    }));
    sections.extend(Section::of_table("Promises", String::new(), promises::table(promises::kept(results))));
    sections.extend([why_jobs_waited(results)?, where_hours_went(results)?].into_iter().flatten());
    let note = "GPU-hours are for one person. Unable jobs were refused, never started or failed for their devices. Slowdown is \
        run time against the stated one, from slower cards, slices, links and neighbours.";
    sections.extend(Section::of_table("Each group of users", note.into(), tables::groups(results)));
    sections.extend(quotas::sections(results)?);
    sections.push(in_use(results, &timeline)?);
    sections.extend(each_device(results)?);
    sections.push(queue(results, &timeline)?);
    sections.extend([waits_by_account(results)?, waits_by_size(results)?, shares(results)?]);
    if !costs::sentences(results).is_empty() {
        let table = Some(costs::by_account(results, MOST_LISTED_ACCOUNTS)).filter(|table| !table.rows.is_empty());
        sections.push(Section { title: "Power and cost", note: costs::method(results), table, ..Section::default() });
    }
    let note = format!("For the story of one{}: gresim explain RUN_DIR JOB", in_first_run(results));
    sections.extend(Section::of_table("The longest waits", note, causes::longest_waits(results, LONGEST_WAITS_LISTED)));
    let note = "Run time is that of a job alone on the device, against its stated one. The ratios are speeds: the card \
        against the one for which run times are stated, the slice against its card, and four jobs that take turns against one.";
    sections.extend(Section::of_table("Speeds", note.into(), speeds::table(&SpeedRow::all(&input.scenario))));
    let note = format!("Datasheet figures unless marked. {}", findings::energy(results).unwrap_or_default());
    sections.extend(Section::of_table("The cards", note, tables::cards(results)));
    let page = Page {
        name: &input.scenario.name,
        hardware: findings::hardware(results),
        headline: match (layouts, recorded) {
            (Some(trial), _) => layouts::verdict(trial),
            (None, Some(recorded)) => recorded::headline(recorded),
            (None, None) => [live.map(live::headline).unwrap_or_default(), findings::headline(results)].concat(),
        },
        key_figures: Vec::new(),
        outcomes: if recorded.is_some() { Vec::new() } else { findings::outcomes(results) },
        sections,
        assumptions: findings::assumptions(results),
        warnings: findings::warnings(input),
    };
    Ok(page.render()?)
}

fn why_jobs_waited(results: Results) -> Built<Option<Section>> {
    let Some(all) = results.runs.first().wait_causes.as_ref().filter(|all| !all.causes.is_empty()) else {
        return Ok(None);
    };
    let rows = all
        .causes
        .iter()
        .take(MOST_CHARTED_CAUSES)
        .map(|row| Bars { label: causes::label(row.of), values: vec![exactly(row.share)] });
    let note = format!(
        "What each job was seen to wait on, for every second from eligible to start{}. A rule can also cause waits that are seen as a lack of \
        free cards, so the answer above comes from a run without the rules. \
        causes.csv has each job, and gresim explain tells the story of one.",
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
    let note = format!(
        "Busy comes from a job's class or from sacct's gpuutil, which Slurm never has for MIG. A stranded card is unallocated on a node \
        without the cores or memory for a usual GPU job. {}",
        causes::gpu_memory(results).unwrap_or_default()
    );
    let chart = charts::bars(&rows, 0.01, "share of installed card time (%)")?;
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
        "a card or MIG instance".into()
    };
    let note = format!(
        "A row is {row}, and a cell {}{}. Partly means from a quarter to three quarters of it.",
        duration(timeline.bin.0 as f64),
        in_first_run(results)
    );
    let legend = device_map::LEGEND.map(|(colour, name)| (colour.into(), name)).into();
    Ok(Some(Section {
        legend,
        ..Section::of_chart("Each device", note, device_map::draw(&timeline, &run.site.cluster)?)
    }))
}

fn means_over(results: Results, timeline: &Timeline) -> String {
    format!("Means over {}{}.", duration(timeline.bin.0 as f64), in_first_run(results))
}

fn in_use(results: Results, timeline: &Timeline) -> Built<Section> {
    let hardware = &results.runs.first().hardware;
    let mut note = format!("{} The line is what is installed.", means_over(results, timeline));
    if hardware.types.is_empty() {
        let chart = charts::over_time(&timeline.cpus, timeline.bin, Some(hardware.cpus as f64), "CPUs")?;
        return Ok(Section {
            title: "CPUs in use",
            note,
            legend: Vec::new(),
            charts: vec![(String::new(), chart)],
            table: None,
            paragraphs: Vec::new(),
        });
    }
    note += " A MIG instance is one device, and a shard counts as its part of one. Allocated does not mean busy.";
    if hardware.card_hours_in_steps > 0.0 {
        note += &format!(
            " Job steps held {:.2} of the {:.2} card-hours that jobs were allocated.",
            hardware.card_hours_in_steps, hardware.card_hours_allocated
        );
    }
    let mut charts = Vec::new();
    for (kind, means) in hardware.types.iter().zip(&timeline.devices).take(MOST_CHARTED_TYPES) {
        let caption = format!("{}: {}", kind.name, counted(kind.devices as u64, "device"));
        charts.push((caption, charts::over_time(means, timeline.bin, Some(kind.devices as f64), "in use")?));
    }
    Ok(Section {
        title: "GPUs in use, by type",
        note,
        legend: Vec::new(),
        charts,
        table: Some(tables::gpu_types(results)),
        paragraphs: Vec::new(),
    })
}

fn queue(results: Results, timeline: &Timeline) -> Built<Section> {
    Ok(Section {
        title: "Queue length",
        note: format!("Jobs that were eligible and had not started. {}", means_over(results, timeline)),
        legend: Vec::new(),
        charts: vec![(String::new(), charts::over_time(&timeline.queue, timeline.bin, None, "jobs waiting")?)],
        table: None,
        paragraphs: Vec::new(),
    })
}

const WAIT_FIGURES: [fn(&Waits) -> Option<f64>; 3] = [|waits| waits.p50, |waits| waits.mean, |waits| waits.p95];

fn wait_section(title: &'static str, note: String, rows: &[Bars], table: Table) -> Built<Section> {
    let (scale, unit) = time_unit(Bars::largest(rows));
    let chart = charts::bars(rows, scale, &format!("wait ({unit})"))?;
    Ok(Section {
        title,
        note,
        legend: charts::legend(&["median", "mean", "95th percentile"]),
        charts: vec![(String::new(), chart)],
        table: Some(table),
        paragraphs: Vec::new(),
    })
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
    wait_section("Waits by job size", "By what each job was allocated.".into(), &rows, tables::sizes(results))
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
            "Promised follows the nominal quotas of the queues that had work. Kueue bills nothing, so shares are of cards."
        }
        None => {
            "Promised follows the shares of the accounts that submitted work. Fair-share can act only while jobs wait, and \
            an account that asks for less than its share receives less."
        }
    };
    Ok(Section {
        title: "Share promised and received",
        note: format!("{note}{}", which_accounts(results)),
        legend: charts::legend(&["promised", "received over the whole run", "received while jobs waited"]),
        charts: vec![(String::new(), charts::bars(&rows, 0.01, "share of billing (%)")?)],
        table: None,
        paragraphs: Vec::new(),
    })
}
