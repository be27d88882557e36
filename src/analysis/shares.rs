//! Each account's waits, and the share that it was promised beside the share that it received.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::waits::Waits;
use crate::base::{AssociationId, IdVec, Seconds, SimTime};
use crate::model::{Accounts, Run};

#[derive(Clone, Debug, Serialize)]
pub struct AccountFigures {
    pub account: String,
    pub jobs: u64,
    pub never_ran: u64,
    pub wait_seconds: Waits,
    /// By its shares, among the accounts that submitted work.
    pub share_promised: Option<f64>,
    /// Of all billing.
    pub share_received: Option<f64>,
    /// Of the billing while some job had been waiting for over a minute.
    pub share_received_while_contested: Option<f64>,
}

#[derive(Default)]
struct Totals<'a> {
    name: &'a str,
    jobs: u64,
    never_ran: u64,
    waits: Vec<Seconds>,
    promised: Option<f64>,
    billing: f64,
    contested_billing: f64,
}

/// The stretches in which some job had been waiting for over a minute, each with the length of all before it.
struct Contention(Vec<(SimTime, SimTime, Seconds)>);

impl Contention {
    fn of(run: Run) -> Self {
        // Attempts are in order of start, so each wait can only join the last stretches.
        let mut stretches: Vec<(SimTime, SimTime, Seconds)> = Vec::new();
        for attempt in run.ledger.attempts.iter().filter(|attempt| attempt.wait() > Seconds::MINUTE) {
            let mut from = attempt.eligible + Seconds::MINUTE;
            while let Some((earlier, ..)) = stretches.pop_if(|(_, until, _)| *until >= from) {
                from = from.min(earlier);
            }
            let before = stretches.last().map_or(Seconds::ZERO, |&(from, until, before)| before + (until - from));
            stretches.push((from, attempt.start, before));
        }
        Self(stretches)
    }

    /// `begun` counts the stretches that begin before an earlier time, and is moved on to this one, which is mostly near.
    #[inline(always)]
    fn total_until(&self, time: SimTime, begun: &mut usize) -> Seconds {
        let (later, mut reach) = (&self.0[*begun..], 0);
        while later.get(reach).is_some_and(|&(from, ..)| from < time) {
            reach = 2 * reach + 1;
        }
        *begun += later[..reach.min(later.len())].partition_point(|&(from, ..)| from < time);
        self.0[..*begun].last().map_or(Seconds::ZERO, |&(from, until, before)| before + (until.min(time) - from))
    }
}

/// Each active user's part of the cluster, going down the tree by shares among active siblings.
fn promised(accounts: &Accounts, mut active: IdVec<AssociationId, bool>) -> IdVec<AssociationId, f64> {
    let all = &accounts.associations;
    let weight = |id: AssociationId| f64::from(all[id].shares.unwrap_or(all[id].user.is_some().into()));
    let (mut sibling_weights, mut parts) = (all.map(|_| 0.0), all.map(|_| 1.0));
    for id in all.ids().rev() {
        if let Some(parent) = accounts.share_parent(id).filter(|_| active[id]) {
            active[parent] = true;
            sibling_weights[parent] += weight(id);
        }
    }
    for id in all.ids() {
        if let Some(parent) = accounts.share_parent(id) {
            parts[id] =
                if active[id] && weight(id) > 0.0 { parts[parent] * weight(id) / sibling_weights[parent] } else { 0.0 };
        }
    }
    parts
}

pub(super) fn by_account(run: Run, window: &Range<SimTime>, all_waits: Waits) -> Vec<AccountFigures> {
    let (accounts, ledger) = (&run.site.accounts, run.ledger);
    let (mut totals, mut places) = (Vec::<Totals>::new(), FxHashMap::default());
    let mut active = accounts.associations.map(|_| false);
    let (mut place_of_job, mut place_of_ids) = (ledger.jobs.map(|_| 0u32), FxHashMap::default());
    let (counted, mut last) = (run.trace.submitted_within(window), None);
    for (job, fate) in ledger.jobs.entries() {
        let association = fate.charged_to.and_then(|charged_to| charged_to.association);
        let is_by_name = association.is_none() && !run.trace.accounts.is_empty();
        let key = (association, is_by_name.then(|| run.trace.jobs[job].ask.account).flatten());
        let as_the_last = last.filter(|&(known, _)| known == key).map(|(_, place)| place);
        place_of_job[job] = as_the_last.or_else(|| place_of_ids.get(&key).copied()).unwrap_or_else(|| {
            let place = *places.entry(run.account_of(job)).or_insert_with_key(|&name| {
                totals.push(Totals { name, ..Totals::default() });
                totals.len() as u32 - 1
            });
            *place_of_ids.entry(key).or_insert(place)
        });
        last = Some((key, place_of_job[job]));
        let of_account = &mut totals[place_of_job[job] as usize];
        if counted.contains(&job) {
            of_account.jobs += 1;
            of_account.never_ran += u64::from(fate.never_ran());
        }
        association.inspect(|&association| active[association] = true);
    }
    let (contention, mut begun) = (Contention::of(run), 0);
    let is_sole = totals.len() == 1;
    for (id, attempt) in ledger.attempts.entries() {
        ledger.attempts.prefetch_after(id);
        let of_account = &mut totals[place_of_job[attempt.job] as usize];
        if !is_sole && counted.contains(&attempt.job) && ledger.jobs[attempt.job].attempt == Some(id) {
            of_account.waits.push(attempt.wait());
        }
        let [start, end] = [attempt.start, attempt.end].map(|time| time.clamp(window.start, window.end));
        of_account.billing += attempt.billing * (end - start).0 as f64;
        let before = contention.total_until(start, &mut begun);
        of_account.contested_billing +=
            attempt.billing * (contention.total_until(end, &mut { begun }) - before).0 as f64;
    }
    for (id, part) in promised(accounts, active.clone()).entries().filter(|&(id, _)| active[id]) {
        *totals[places[accounts.associations[id].account.as_str()] as usize].promised.get_or_insert(0.0) += part;
    }
    totals.sort_by(|a, b| b.billing.total_cmp(&a.billing).then(a.name.cmp(b.name)));
    let (billing, contested) = totals.iter().fold((0.0, 0.0), |(all, contested), of_account| {
        (all + of_account.billing, contested + of_account.contested_billing)
    });
    let figures = |of_account: Totals| AccountFigures {
        account: of_account.name.into(),
        jobs: of_account.jobs,
        never_ran: of_account.never_ran,
        wait_seconds: if is_sole { all_waits } else { Waits::of(of_account.waits) },
        share_promised: of_account.promised,
        share_received: (billing > 0.0).then(|| of_account.billing / billing),
        share_received_while_contested: (contested > 0.0).then(|| of_account.contested_billing / contested),
    };
    totals.into_iter().map(figures).collect()
}
