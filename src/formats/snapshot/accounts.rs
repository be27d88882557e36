//! `sacctmgr dump` is only for administrators, so its file is made from the tables that anyone can list.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Rows;
use super::fields::Part;
use super::pseudonyms::Pseudonyms;
use crate::io::table::fold;
use crate::settings::values;

/// The titles of `sacctmgr show association` that a dump spells otherwise.
const SPELLINGS: [(&str, &str); 7] = [
    ("share", "Fairshare"),
    ("defqos", "DefaultQOS"),
    ("grpsubmit", "GrpSubmitJobs"),
    ("maxsubmit", "MaxSubmitJobs"),
    ("maxwall", "MaxWallDurationPerJob"),
    ("maxtres", "MaxTRESPerJob"),
    ("maxtresmins", "MaxTRESMinsPerJob"),
];

/// Without inherited limits, sacctmgr shows the list `+a,-b` as plain `a`. Where that is not all that the association
/// may use, its list is written again as a difference from its parent's.
fn restore_relative_qos(associations: &mut Rows, in_effect: &Rows, parent_column: &str) {
    let Some(column) = associations.column("qos") else { return };
    let identity =
        |table: &Rows, row: &[String]| ["account", "user", "partition"].map(|name| table.cell(row, name).to_owned());
    let allowed: FxHashMap<_, BTreeSet<_>> = in_effect
        .rows
        .iter()
        .map(|row| (identity(in_effect, row), values::list(in_effect.cell(row, "qos")).collect()))
        .collect();
    let relative = |row: &Vec<String>| {
        let is_user = !associations.cell(row, "user").is_empty();
        let parent = associations.cell(row, if is_user { "account" } else { parent_column });
        let (actual, inherited) =
            (allowed.get(&identity(associations, row))?, allowed.get(&[parent, "", ""].map(String::from))?);
        let shown: BTreeSet<_> = values::list(associations.cell(row, "qos")).collect();
        let added = actual
            .iter()
            .filter(|name| shown.contains(*name) || !inherited.contains(*name))
            .map(|name| format!("+{name}"));
        let changes: Vec<_> = added.chain(inherited.difference(actual).map(|name| format!("-{name}"))).collect();
        (shown != *actual).then(|| changes.join(","))
    };
    let lists: Vec<_> = associations.rows.iter().map(relative).collect();
    for (row, list) in associations.rows.iter_mut().zip(lists) {
        row.get_mut(column).into_iter().zip(list).for_each(|(cell, list)| *cell = list);
    }
}

/// `qos_in_effect` lists the associations again, each with all QOS that it may use.
pub fn dump(mut associations: Rows, qos_in_effect: &Rows, users: &Rows, pseudonyms: Option<&Pseudonyms>) -> String {
    let parent_column = if associations.column("parname").is_some() { "parname" } else { "parentname" };
    restore_relative_qos(&mut associations, qos_in_effect, parent_column);
    let [associations, users] = [&associations, users].map(|table| table.kept(Part::Associations, pseudonyms));
    let defaults: FxHashMap<_, _> =
        users.rows.iter().map(|row| (users.cell(row, "user"), users.cell(row, "defacct"))).collect();
    let mut below = FxHashMap::<_, Vec<_>>::default();
    for row in &associations.rows {
        let is_user = !associations.cell(row, "user").is_empty();
        below.entry(associations.cell(row, if is_user { "account" } else { parent_column })).or_default().push(row);
    }
    let (mut text, mut parents) = (String::new(), vec![""]);
    while let Some(parent) = parents.pop() {
        let rows = below.remove(parent).unwrap_or_default();
        text.extend((!parent.is_empty() && !rows.is_empty()).then(|| format!("Parent - '{parent}'\n")));
        for row in rows {
            let [cluster, account, user] = ["cluster", "account", "user"].map(|name| associations.cell(row, name));
            text += &match (parent, user) {
                ("", _) => format!("Cluster - '{cluster}'"),
                (_, "") => format!("Account - '{account}'"),
                _ => format!("User - '{user}'"),
            };
            parents.extend(user.is_empty().then_some(account));
            text.extend(
                defaults
                    .get(user)
                    .filter(|account| !account.is_empty())
                    .map(|account| format!(":DefaultAccount='{account}'")),
            );
            for (title, cell) in associations.titles.iter().zip(row).filter(|(_, cell)| !cell.is_empty()) {
                let name = fold(title);
                if !["cluster", "account", "user", parent_column].contains(&name.as_str()) {
                    let key = SPELLINGS.iter().find(|(shown, _)| *shown == name).map_or(title.as_str(), |(_, key)| key);
                    text += &format!(":{key}='{cell}'");
                }
            }
            text.push('\n');
        }
    }
    text
}
