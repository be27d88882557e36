//! A scenario's `[promise]` and `[shares]`.

use std::collections::BTreeSet;

use super::settings::{Fields, Setting, Value};
use super::site::money;
use super::values::{real, share, span};
use super::{Base, Fault, Loaded};
use crate::model::*;

const USUAL_PROMISE: &str = "promise.all = { start_within = '8h' }";

pub(super) fn promises(top: &mut Fields, site: &Site, groups: &[Group]) -> Loaded<Vec<Promise>> {
    let mut promises = Vec::new();
    for setting in top.section("promise")? {
        let accounts = site.accounts.associations.iter().map(|own| own.account.as_str());
        let known: BTreeSet<_> =
            groups.iter().map(|own| own.name.as_str()).chain(accounts).chain([Promise::EVERYONE]).collect();
        if !known.contains(setting.key.as_str()) {
            return Err(Fault::unknown("group or account", &setting.key, known).at(&setting.origin));
        }
        let (mut fields, before) = (Fields::of(setting)?, promises.len());
        let kept = fields.parse("kept", share)?.unwrap_or(0.95);
        let kinds = [
            ("start_within", PromiseKind::Start),
            ("all_start_within", PromiseKind::AllStart),
            ("result_within", PromiseKind::Result),
        ];
        for (key, kind) in kinds {
            promises.extend(fields.parse(key, span)?.map(|within| Promise {
                to: setting.key.clone(),
                kind,
                within,
                kept,
            }));
        }
        fields.finish()?;
        let is_class = groups.iter().any(|own| own.name == setting.key && matches!(own.rhythm, Rhythm::Class { .. }));
        if promises.len() == before || (setting.get("all_start_within").is_some() && !is_class) {
            return Err(setting.problem(
                "it promises nothing that can be counted",
                "give start_within or result_within, or for a course all_start_within",
            ));
        }
    }
    Ok(promises)
}

impl Base {
    pub fn promise_something(&mut self) -> Loaded<()> {
        if self.has("promise") { Ok(()) } else { self.fill_in(USUAL_PROMISE) }
    }

    /// Makes a promise to `all` to each account in its place, so that a large account cannot hide a small one.
    pub fn promise_each_account(&mut self) -> Loaded<()> {
        let scenario = self.input(&[])?.scenario;
        let with_users =
            scenario.site.accounts.associations.iter().filter(|row| row.user.is_some() && row.account != "root");
        let accounts: BTreeSet<_> =
            with_users.map(|row| row.account.as_str()).filter(|name| !name.is_empty()).collect();
        let promises = self.tree.entries_mut().iter_mut().rfind(|table| table.is("promise"));
        if let Some(promises) = promises.filter(|_| !accounts.is_empty())
            && let Some(to_all) = promises.take(Promise::EVERYONE)
        {
            promises
                .entries_mut()
                .extend(accounts.into_iter().map(|name| Setting { key: name.into(), ..to_all.clone() }));
        }
        Ok(())
    }

    pub fn share_scheme(&self) -> Loaded<ShareScheme> {
        let nothing = Setting::new("shares", Value::Table(Vec::new()), &self.tree.origin);
        let mut fields = Fields::of(self.tree.get("shares").unwrap_or(&nothing))?;
        let scheme = ShareScheme {
            reference: fields.text("reference")?,
            sold: fields.parse("sold", |text| real(text, 1e-3..=1e9))?,
            unused_quarters: fields.parse("unused_quarters", |text| real(text, 0.0..=0.99))?.unwrap_or(0.0),
            other_costs_per_year: fields.parse("other_costs_per_year", money)?.unwrap_or(0.0),
        };
        fields.finish().map(|()| scheme)
    }
}
