//! AllowGroups, as the users that each partition lets in.

use crate::base::Result;
use rustc_hash::FxHashSet;

use crate::base::quoted;
use crate::model::{Access, Site};
use crate::settings::Notes;
use crate::settings::tree::Fields;
use crate::settings::values;

type UsersOfPartition<'a> = &'a dyn Fn(&str) -> Vec<String>;

/// A group's members are those that `unix_groups` lists, or else the user of the same name. `ran_in` gives the users
/// that a recording shows in a partition, or is `None` if there is no recording.
pub fn add(top: &mut Fields, site: &mut Site, ran_in: Option<UsersOfPartition>, notes: &mut Notes) -> Result<()> {
    let listed = top.get("unix_groups");
    let users: FxHashSet<_> = site.accounts.associations.iter().filter_map(|known| known.user.as_deref()).collect();
    for partition in site.partitions.iter_mut() {
        let setting = top.table.get("partition").and_then(|section| section.get(&partition.name)?.get("AllowGroups"));
        let Some(setting) = setting else { continue };
        let groups = setting.parse(values::names)?;
        if groups.first().is_none_or(|first| first.eq_ignore_ascii_case("ALL")) {
            continue;
        }
        let (mut members, mut unknown) = (ran_in.map_or_else(Vec::new, |ran_in| ran_in(&partition.name)), None);
        for group in groups {
            match listed.and_then(|listed| listed.get(&group)) {
                Some(list) => members.extend(list.parse(values::names)?),
                None if users.contains(group.as_str()) || group == "root" => {}
                None => unknown = Some(group.clone()),
            }
            members.push(group);
        }
        match unknown.filter(|_| ran_in.is_none()) {
            None => partition.users = Access::Only(members),
            Some(group) => notes.warn(setting.origin.problem(
                format!("the members of {} are not known, so every user is let in", quoted(&group)),
                "save them beside slurm.conf with: getent group > groups.txt",
            )),
        }
    }
    Ok(())
}
