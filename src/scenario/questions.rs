//! A scenario's `[promise]` and `[shares]`.

use std::collections::BTreeSet;

use crate::base::{ParseError, Result};
use crate::model::{Group, Promise, PromiseKind, Rhythm, Site};
use crate::settings::tree::Fields;
use crate::settings::values::{share, span};

pub const USUAL_PROMISE: &str = "promise.all = { start_within = '8h' }";

pub(super) fn promises(top: &mut Fields, site: &Site, groups: &[Group]) -> Result<Vec<Promise>> {
    let mut promises = Vec::new();
    for setting in top.section("promise")? {
        let accounts = site.accounts.associations.iter().map(|association| association.account.as_str());
        let known: BTreeSet<_> =
            groups.iter().map(|group| group.name.as_str()).chain(accounts).chain([Promise::EVERYONE]).collect();
        if !known.contains(setting.key.as_str()) {
            return Err(ParseError::unknown("group or account", &setting.key, known).at(&setting.origin));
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
        let is_class =
            groups.iter().any(|group| group.name == setting.key && matches!(group.rhythm, Rhythm::Class { .. }));
        if promises.len() == before || (setting.get("all_start_within").is_some() && !is_class) {
            return Err(setting.problem(
                "this promise has no time limit",
                "give start_within or result_within, or for a course all_start_within",
            ));
        }
    }
    Ok(promises)
}
