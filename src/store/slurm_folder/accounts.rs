//! The accounts and QOS of the folder: a dump for `sacctmgr load`, and the QOS as a table and as commands.

use std::collections::{BTreeMap, BTreeSet};

use super::Folder;
use crate::formats::slurm::sacctmgr_commands::{Key, Owner, modify};
use crate::model::Qos;
use crate::settings::tree::Setting;
use crate::settings::values;

impl Folder<'_> {
    /// A cap on GPUs would count a slice as a card, or miss shards. Where there are any, it becomes one on billing.
    fn cap(&self, list: &str) -> String {
        let cluster = &self.site.cluster;
        let is_divided = cluster.gpu_types.iter().any(|gpu_type| gpu_type.is_slice)
            || cluster.nodes.iter().any(|node| node.sharing.is_some());
        let cards = |item: &str| item.to_lowercase().strip_prefix("gres/gpu=")?.parse::<f64>().ok();
        let item = |item: &str| match cards(item) {
            Some(cards) if is_divided => Some(format!("billing={}", (cards * self.weights.dearest()).ceil())),
            _ => (!item.to_lowercase().starts_with("gres/shard") || is_divided).then(|| item.to_owned()),
        };
        values::list(list).filter_map(item).collect::<Vec<_>>().join(",")
    }

    /// The settings of a QOS or an association, each as sacctmgr takes it.
    fn pairs(&self, table: Option<&Setting>, owner: Owner) -> BTreeMap<String, String> {
        let pair = |entry: &Setting| {
            let (text, is_cap) = (entry.as_text().ok()?, !entry.key.to_lowercase().starts_with("min"));
            let value =
                Some(self.names.value(&if is_cap { self.cap(&text) } else { text })).filter(|text| !text.is_empty())?;
            match Key::named(&entry.key, owner) {
                Some(key) => Some((key.option.into(), key.value(&value, "")?)),
                None => (!entry.is("Parent")).then(|| (entry.key.clone(), value)),
            }
        };
        table.into_iter().flat_map(Setting::entries).filter_map(pair).collect()
    }

    fn qos_rows(&self) -> Vec<(String, BTreeMap<String, String>)> {
        let row = |qos: &Qos| {
            let table = self.input.written.section("qos").iter().rfind(|table| table.is(&qos.name));
            let mut row = self.pairs(table, Owner::Qos(&qos.name));
            let flags = row.entry("Flags".into()).or_default();
            let kept = values::list(flags).filter(|flag| *flag != "-1");
            *flags = kept.chain((!qos.flags.deny_on_limit).then_some("DenyOnLimit")).collect::<Vec<_>>().join(",");
            row.entry("Priority".into()).or_insert("0".into());
            (self.names.name(&qos.name), row)
        };
        self.site.accounts.qos.iter().map(row).collect()
    }

    /// For gresim, which reads it as `qos.txt`.
    pub(super) fn qos_table(&self) -> String {
        let rows = self.qos_rows();
        let keys: BTreeSet<_> = rows.iter().flat_map(|(_, row)| row.keys().map(String::as_str)).collect();
        let line = |first: &str, cells: Vec<&str>| format!("{first}|{}\n", cells.join("|"));
        let cells = |row| keys.iter().map(|key| BTreeMap::get(row, *key).map_or("", String::as_str)).collect();
        line("Name", keys.iter().copied().collect())
            + &rows.iter().map(|(name, row)| line(name, cells(row))).collect::<String>()
    }

    /// sacctmgr cannot load a table. Every QOS is made before any is changed, since one may preempt another.
    pub(super) fn qos_script(&self) -> String {
        let rows = self.qos_rows();
        let add = |(name, _): &(String, _)| {
            format!("[ -n \"$(sacctmgr -nP show qos name={name})\" ] || sacctmgr -i add qos name={name}")
        };
        let settings = rows.iter().flat_map(|(name, row)| {
            let owner = Owner::Qos(name);
            row.iter().filter_map(move |(key, value)| modify(owner, None, Key::named(key, owner)?, value))
        });
        let lines: String = rows.iter().map(add).chain(settings).map(|line| line + "\n").collect();
        format!(
            "#!/bin/sh\n# Written by gresim size, for a new database. A QOS belongs to every cluster in its \
             database.\nset -e\n{lines}"
        )
    }

    /// Generated users are left out.
    pub(super) fn accounts_dump(&self) -> String {
        let (associations, names) = (&self.site.accounts.associations, &self.names);
        let pairs = |table: Option<&Setting>| -> String {
            self.pairs(table, Owner::Account("")).iter().map(|(key, value)| format!(":{key}='{value}'")).collect()
        };
        let table = |account: &str| self.input.written.section("account").iter().find(|table| table.is(account));
        let mut dump = format!("Cluster - '{}'{}\n", self.cluster_name(), pairs(table("root")));
        for association in associations.iter().filter(|association| association.user.is_none()) {
            let (account, settings) = (names.name(&association.account), table(&association.account));
            if let Some(parent) = association.parent.map(|id| names.name(&associations[id].account)) {
                dump += &format!("Parent - '{parent}'\nAccount - '{account}'{}\n", pairs(settings));
            }
            for user in settings.iter().flat_map(|settings| settings.section("user")) {
                let (name, partition) = match user.key.split_once(':') {
                    Some((name, partition)) => (name, format!(":Partition='{}'", names.name(partition))),
                    None => (user.key.as_str(), String::new()),
                };
                dump +=
                    &format!("Parent - '{account}'\nUser - '{}'{partition}{}\n", names.name(name), pairs(Some(user)));
            }
        }
        dump
    }
}
