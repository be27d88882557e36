//! Any table of jobs, read through a column mapping.

use csv::StringRecord;

use super::file::{Gaps, Reading, RowCounts, TraceFile};
use super::mapping::{Mapping, Rule};
use super::native::UNIX_TIMES;
use super::odd_rows::OddRows;
use crate::base::size_limit::trace_is_full;
use crate::base::{Clock, ParseError, Parsed, Result, Seconds, SimTime, most_jobs};
use crate::formats::cards::catalogue::{built_in_cards, card_named};
use crate::io::Dates;
use crate::io::table::Source;
use crate::io::text::integer;
use crate::model::{
    Ask, Card, Cluster, GENERATED_EPOCH, GresRequest, GresScope, Memory, MiB, MigProfile, NodeRange, Outcome, Request,
    Resources, ShareKind, TraceBuilder, Work,
};
use crate::settings::Notes;
use crate::settings::tree::Fields;
use crate::settings::values::{self, count, real};

/// For a request for part of a card, where no site says how its cards are shared.
const USUAL_SHARDS: u32 = 8;
/// The years 2009 to 2036, as a spreadsheet counts days.
const SPREADSHEET_DAYS: std::ops::Range<i64> = 40_000..50_000;

fn number(rule: &Rule, row: &StringRecord, most: f64) -> Parsed<Option<f64>> {
    rule.parse(row, |text| real(text, 0.0..=most / rule.times).map(|number| number * rule.times))
}

/// Seconds, one of Slurm's times with a colon, or a span with its unit. A negative number says that it is not known.
fn length(rule: &Rule, row: &StringRecord) -> Parsed<Option<Seconds>> {
    let parsed = rule.parse(row, |text| match values::number(text) {
        Some(..0.0) => Ok(None),
        Some(_) => Ok(number(rule, row, Seconds::LONGEST.0 as f64)?.map(|seconds| Seconds(seconds.round() as i64))),
        None if values::is_unlimited(text) => Ok(None),
        None if rule.times != 1.0 && text.matches(':').count() == 1 => {
            Err(ParseError::not_a("clear: it may be hours or minutes", text, "write a number, or H:M:S"))
        }
        None => values::span(text).map(Some),
    });
    parsed.map(Option::flatten)
}

fn moment(rule: &Rule, row: &StringRecord, dates: Dates) -> Parsed<Option<SimTime>> {
    rule.parse(row, |text| match values::number(text).map(|number| number * rule.times) {
        Some(seconds @ 0.0..7e9) => Ok(SimTime(seconds as i64)),
        Some(_) => Err(ParseError::not_a(
            "a time in seconds",
            text,
            "for milliseconds, map it as { column = \"NAME\", times = 0.001 }",
        )),
        None => dates.instant(text).map(SimTime),
    })
}

pub fn read(source: Source, mut mapping: Mapping, reading: &Reading, notes: &mut Notes) -> Result<TraceFile> {
    let (header, dates) = (mapping.bind(&source)?, reading.dates.as_evident_in(&source.first_lines()));
    let [
        id,
        name,
        user,
        account,
        partition,
        qos,
        submit,
        start,
        end,
        run_time,
        limit,
        gpus,
        fraction,
        kind,
        nodes,
        cpus,
        memory,
        outcome,
    ] = &mapping.0;
    let (mut builder, mut rows, mut parts) = (TraceBuilder::default(), RowCounts::default(), Vec::new());
    let mut of_parts = rustc_hash::FxHashMap::default();
    let (heading, mut has_fractions) = (source.origin.line(header.line), false);
    let mut add = |row: &StringRecord, rows: &mut RowCounts| -> Parsed<()> {
        has_fractions |= submit.times == 1.0
            && submit.text(row).and_then(values::number).is_some_and(|amount| amount.fract() != 0.0);
        let between = moment(start, row, dates)?.zip(moment(end, row, dates)?).map(|(start, end)| end - start);
        let (Some(submit), Some(ran @ Seconds(1..))) =
            (moment(submit, row, dates)?, length(run_time, row)?.or(between))
        else {
            rows.leave_out(if submit.text(row).is_none() { "with no submit time" } else { "that never ran" });
            return Ok(());
        };
        let whole = |rule| Ok(number(rule, row, 1e7)?.map(|number| number.ceil() as u32).filter(|&number| number > 0));
        let (nodes, cards) = (whole(nodes)?, number(gpus, row, 1e7)?.unwrap_or(0.0));
        let part = Some(number(fraction, row, 1.0)?.filter(|&part| part > 0.0 && cards == 1.0).unwrap_or(cards));
        let (part, cards, each) =
            (part.filter(|&part| part > 0.0 && part < 1.0), cards.ceil() as u32, nodes.unwrap_or(1));
        let is_per_node = cards == 1 || nodes.is_some_and(|nodes| cards.is_multiple_of(nodes));
        let gres = GresRequest {
            name: "gpu".into(),
            kind: kind.text(row).map(String::from),
            per: if is_per_node { GresScope::Node } else { GresScope::Job },
            count: if is_per_node { cards.div_ceil(each) } else { cards }.into(),
        };
        let mib = memory.parse(row, |text| match values::number(text) {
            Some(_) => real(text, 0.0..=1e12 / memory.times).map(|amount| (amount * memory.times).ceil() as u64),
            None => values::memory(text).map(|amount| amount.0),
        })?;
        let resources = Resources {
            nodes: nodes.map(NodeRange::exactly),
            cpus_per_task: whole(cpus)?.map(|cpus: u32| cpus.div_ceil(each)),
            memory: mib
                .filter(|&mib| mib > 0)
                .map(|mib| Memory::PerNode(MiB(mib.div_ceil(each.into()))))
                .into_iter()
                .collect(),
            gres: (cards > 0).then_some(gres).into_iter().collect(),
            ..Resources::default()
        };
        let (partitions, qos) =
            (values::names(partition.text(row).unwrap_or_default())?, qos.text(row).map(String::from));
        let request = Request { partitions, qos, resources, ..Request::default() };
        let request = match part {
            None => builder.request(&request),
            Some(part) => *of_parts.entry((request, part.to_bits())).or_insert_with_key(|(request, _)| {
                parts.push((builder.separate_request(request.clone()), part));
                parts[parts.len() - 1].0
            }),
        };
        // A data frame writes a numeric id as 12.0.
        let label = |rule: &'_ Rule| {
            rule.text(row)
                .map(|text| text.strip_suffix(".0").filter(|_| integer(text).is_some()).unwrap_or(text).to_owned())
        };
        let ask = Ask {
            user: builder.user(&label(user).unwrap_or("unknown".into())),
            account: label(account).map(|name| builder.account(&name)),
            request,
            time_limit: length(limit, row)?.filter(|&limit| limit > Seconds::ZERO),
            conditions: None,
        };
        let exit = outcome.parse(row, |text| values::word(text, &Outcome::NAMED[..=Outcome::NodeFail as usize]))?;
        let (id, work) = (label(id).unwrap_or_default(), Work::fixed(ran, exit.unwrap_or(Outcome::Completed)));
        let name = name.text(row).or(Some(id.as_str()).filter(|id| !id.is_empty())).unwrap_or("job");
        rows.used += 1;
        builder.push(&id, name, submit, ask, work).map(drop).ok_or_else(trace_is_full)
    };
    let mut odd_rows = OddRows::default();
    source.for_each_row(&header, |line, row| {
        add(row, &mut rows).unwrap_or_else(|fault| odd_rows.add(line, fault.into(), &mut rows));
        if rows.used as usize > most_jobs() { Err(trace_is_full()) } else { Ok(()) }
    })?;
    odd_rows.judge(rows.used, &heading, notes)?;
    let mut trace = builder.finish(Clock { epoch: GENERATED_EPOCH, ..Clock::default() });
    if has_fractions && !trace.jobs.is_empty() && trace.jobs.iter().all(|job| SPREADSHEET_DAYS.contains(&job.submit.0))
    {
        let cause = "the submit times look like a spreadsheet's count of days, and would be read as seconds";
        return Err(heading.problem(cause, "format those cells as dates and times before you save"));
    }
    if let Some(first) = trace.jobs.first().filter(|job| job.submit.0 >= UNIX_TIMES) {
        trace.clock = Clock { epoch: SimTime::default(), start: first.submit };
    }
    Ok(TraceFile { trace, rows, parts, gaps: Gaps::Unknown, ..TraceFile::default() })
}

/// Each request for part of a card becomes the smallest slice or the fewest shards that cover it, or else a whole card.
pub fn settle_parts(file: &mut TraceFile, top: &mut Fields, cluster: Option<&Cluster>) -> Result<()> {
    let shards = top.parse("fractions_as_shards", |text| count(text, 1..=100_000))?;
    let catalogue = cluster.map_or_else(built_in_cards, |cluster| Ok(cluster.cards.clone()))?;
    let card = top.parse("fractions_as_slices_of", |model| match &catalogue[card_named(&catalogue, model)?] {
        card if card.mig.is_empty() => Err(ParseError::new(format!("the {} has no MIG", card.title), "use shards")),
        card => Ok(card),
    })?;
    let of_site = cluster.map_or(Some(USUAL_SHARDS), |cluster| {
        let shared =
            cluster.nodes.iter().filter(|node| node.sharing.is_some_and(|sharing| sharing.kind == ShareKind::Shard));
        shared.flat_map(|node| &node.devices).map(|device| device.shares).filter(|&units| units > 0).min()
    });
    let share_of =
        |card: &Card, profile: &MigProfile| f64::from(profile.compute_slices) / f64::from(card.compute_slices());
    let installed = cluster.iter().flat_map(|cluster| cluster.gpu_types.iter());
    let slices: Vec<_> = match card {
        Some(card) => card.mig.iter().map(|profile| (&profile.name, share_of(card, profile))).collect(),
        None => installed
            .filter_map(|kind| Some((&kind.name, share_of(&catalogue[kind.card?], kind.profile.as_ref()?))))
            .collect(),
    };
    for (request, part) in file.parts.drain(..) {
        let gres = &mut file.trace.requests[request].resources.gres[0];
        let covering = slices.iter().filter(|(_, share)| (part - 1e-9..1.0).contains(share));
        match shards.or(of_site.filter(|_| card.is_none())) {
            Some(units) => {
                (gres.name, gres.count) = ("shard".into(), (part * f64::from(units) - 1e-9).ceil().max(1.0) as u64)
            }
            None => {
                gres.kind =
                    covering.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, _)| (*name).clone()).or(gres.kind.take())
            }
        }
    }
    Ok(())
}
