//! `sacctmgr dump` is only for administrators, so its file is made from the tables that anyone can list.

use rustc_hash::FxHashMap;

use super::{Pseudonyms, Rows};
use crate::formats::table::fold;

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

pub fn dump(mut associations: Rows, mut users: Rows, pseudonyms: Option<&Pseudonyms>) -> String {
    pseudonyms.inspect(|pseudonyms| {
        [&mut associations, &mut users].into_iter().for_each(|table| pseudonyms.replace_in(table))
    });
    let defaults: FxHashMap<_, _> =
        users.rows.iter().map(|row| (users.cell(row, "user"), users.cell(row, "defacct"))).collect();
    let parent_column = if associations.column("parname").is_some() { "parname" } else { "parentname" };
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
