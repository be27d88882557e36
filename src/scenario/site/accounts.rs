//! The account tree and the QOS table, with sacctmgr's keys and inheritance.

use rustc_hash::{FxHashMap, FxHashSet};

use super::limits::{TresNames, limits};
use super::policy::preempt_mode;
use crate::base::{AssociationId, IdVec, Origin, ParseError, Parsed, PartitionId, QosId, Result, Seconds};
use crate::model::{Accounts, Association, Enforce, Partition, Qos, QosFlags, Trace};
use crate::settings::spellings;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, count, is_unlimited, real, slurm_time};

const DEEPEST_TREE: usize = 64;
/// How `sacctmgr dump` writes `Fairshare=parent`.
const PARENT_SHARES: u32 = 2_147_483_647;

/// A user that a workload brings.
pub struct Member {
    pub user: String,
    pub account: Option<String>,
    /// A generated user is always given an association, and so is one whose jobs Slurm really charged to the account.
    /// Others are inferred only if the settings name no user.
    pub is_certain: bool,
}

pub(super) fn qos_id(table: &IdVec<QosId, Qos>, name: &str) -> Parsed<QosId> {
    let found = table.id_where(|qos| qos.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| ParseError::unknown("QOS", name, table.iter().map(|qos| qos.name.as_str())))
}

pub(super) fn qos_table(section: &[Setting], tres: &mut TresNames) -> Result<IdVec<QosId, Qos>> {
    let plain = Setting::table("normal", Vec::new(), &Origin::named("default"));
    let normal = section.iter().rfind(|qos| qos.is("normal")).unwrap_or(&plain);
    let settings: Vec<_> = [normal].into_iter().chain(section.iter().filter(|qos| !qos.is("normal"))).collect();
    let mut table: IdVec<_, _> = settings.iter().map(|setting| qos(setting, tres)).collect::<Result<_>>()?;
    for (id, setting) in table.ids().zip(settings) {
        let victims = Fields::of(setting)?
            .parse("Preempt", |text| values::list(text).map(|name| qos_id(&table, name)).collect())?;
        table[id].preempts = victims.unwrap_or_default();
    }
    Ok(table)
}

fn qos(setting: &Setting, tres: &mut TresNames) -> Result<Qos> {
    let mut fields = Fields::of(setting)?;
    fields.ignore(&["Description", "Preempt", "ID"]);
    let factor = |text: &str| if is_unlimited(text) { Ok(None) } else { real(text, 0.0..=1e9).map(Some) };
    // GraceTime is set in seconds and shown as a time.
    let grace = |text: &str| if text.contains(':') { slurm_time(text) } else { values::seconds(text) };
    let (mode, preempt_flags) = preempt_mode(fields.get("PreemptMode"))?;
    let qos = Qos {
        name: setting.key.clone(),
        priority: fields.parse("Priority", |text| count(text, 0..=u32::MAX))?.unwrap_or(0),
        usage_factor: fields.parse("UsageFactor", factor)?.flatten().unwrap_or(1.0),
        usage_threshold: fields.parse_any(spellings::USAGE_THRESHOLD, factor)?.flatten(),
        limit_factor: fields.parse("LimitFactor", factor)?.flatten().filter(|&factor| factor > 0.0),
        min_priority_to_reserve: fields
            .parse_any(spellings::MIN_PRIORITY, |text| count(text, 0..=u32::MAX))?
            .unwrap_or(0),
        preempts: Vec::new(),
        preempt_mode: mode,
        preempt_flags,
        preempt_exempt_time: fields.parse("PreemptExemptTime", slurm_time)?.filter(|&time| time != Seconds::UNLIMITED),
        grace_time: fields.parse("GraceTime", grace)?.unwrap_or_default(),
        flags: fields.parse("Flags", qos_flags)?.unwrap_or_default(),
        limits: limits(&mut fields, true, tres)?,
    };
    fields.finish().map(|()| qos)
}

fn qos_flags(text: &str) -> Parsed<QosFlags> {
    type Flag = fn(&mut QosFlags) -> &mut bool;
    const FLAGS: [(&str, Flag); 11] = [
        ("DenyOnLimit", |flags| &mut flags.deny_on_limit),
        ("EnforceUsageThreshold", |flags| &mut flags.enforce_usage_threshold),
        ("NoDecay", |flags| &mut flags.no_decay),
        ("NoReserve", |flags| &mut flags.no_reserve),
        ("OverPartQOS", |flags| &mut flags.over_partition_qos),
        ("PartitionMaxNodes", |flags| &mut flags.partition_max_nodes),
        ("PartitionMinNodes", |flags| &mut flags.partition_min_nodes),
        ("PartitionTimeLimit", |flags| &mut flags.partition_time_limit),
        ("Relative", |flags| &mut flags.relative),
        ("RequiresReservation", |flags| &mut flags.requires_reservation),
        ("UsageFactorSafe", |flags| &mut flags.usage_factor_safe),
    ];
    let mut flags = QosFlags::default();
    // Slurm sets these itself, on a QOS that some partition has.
    let is_a_mark = |name: &str| ["PartitionQOS", "PartQOS"].iter().any(|mark| mark.eq_ignore_ascii_case(name));
    for name in values::list(text).filter(|name| !is_a_mark(name)) {
        *values::word(name, &FLAGS)?(&mut flags) = true;
    }
    Ok(flags)
}

pub struct Tree<'a> {
    accounts: Accounts,
    partitions: &'a IdVec<PartitionId, Partition>,
    tres: &'a mut TresNames,
    by_name: FxHashMap<String, AssociationId>,
    default_accounts: FxHashMap<String, String>,
}

pub(super) fn accounts(
    section: &[Setting],
    qos: IdVec<QosId, Qos>,
    partitions: &IdVec<PartitionId, Partition>,
    members: &[Member],
    tres: &mut TresNames,
    added: &mut Vec<String>,
) -> Result<Accounts> {
    let accounts = Accounts { associations: IdVec::default(), qos };
    let mut tree =
        Tree { accounts, partitions, tres, by_name: FxHashMap::default(), default_accounts: FxHashMap::default() };
    let plain = |name: &str| Setting::table(name, Vec::new(), &Origin::named("default"));
    tree.add_account(section.iter().rfind(|account| account.is("root")).unwrap_or(&plain("root")), None)?;
    let mut waiting: Vec<_> = section.iter().filter(|account| !account.is("root")).collect();
    while let Some(&first) = waiting.first() {
        let count = waiting.len();
        for account in std::mem::take(&mut waiting) {
            let parent = Fields::of(account)?.text("Parent")?.unwrap_or("root".into());
            match tree.by_name.get(&parent.to_lowercase()) {
                Some(&parent) => drop(tree.add_account(account, Some(parent))?),
                None => waiting.push(account),
            }
        }
        if waiting.len() == count {
            let blamed = first.get("Parent").unwrap_or(first);
            return Err(blamed.problem(
                "this account does not exist, or is a child of its own child",
                "name an account that leads up to root",
            ));
        }
    }
    let users = tree.accounts.associations.iter().filter_map(|known| Some((known.user.clone()?, known.parent?)));
    let mut known: FxHashSet<_> = users.collect();
    let infers = known.iter().all(|(user, _)| user == "root");
    let root_user = Member { user: "root".into(), account: None, is_certain: true };
    for member in [&root_user].into_iter().chain(members).filter(|member| member.is_certain || infers) {
        let account = member.account.as_deref().unwrap_or("root");
        let parent = match tree.by_name.get(&account.to_lowercase()) {
            Some(&parent) => parent,
            None => tree.add_account(&plain(account), Some(Accounts::root()))?,
        };
        if member.account.is_none() {
            tree.default_accounts.entry(member.user.clone()).or_insert("root".into());
        }
        if known.insert((member.user.clone(), parent)) {
            added.extend((!infers && member.account.is_some()).then(|| format!("{} in {account}", member.user)));
            tree.add_user(&plain(&member.user), &member.user, None, parent)?;
        }
    }
    for association in tree.accounts.associations.iter_mut() {
        if let Some(user) = &association.user {
            let default = tree.default_accounts.entry(user.clone()).or_insert_with(|| association.account.clone());
            association.is_default = default.eq_ignore_ascii_case(&association.account);
        }
    }
    Ok(tree.accounts)
}

/// Limits for a user in every account. They hold even where Slurm enforces none, and then no other limit does.
pub(super) fn add_caps(
    caps: &[Setting],
    accounts: &mut Accounts,
    enforce: &mut Enforce,
    tres: &mut TresNames,
) -> Result<()> {
    if !caps.is_empty() && !std::mem::replace(&mut enforce.limits, true) {
        accounts.qos.iter_mut().for_each(|qos| qos.limits.clear());
        accounts.associations.iter_mut().for_each(|association| association.limits.clear());
    }
    for cap in caps {
        let mut fields = Fields::of(cap)?;
        let user = fields.require("user", "\"alice\"", |name| Ok(name.to_owned()))?;
        let added = tres.without_warning(|tres| limits(&mut fields, false, tres))?;
        fields.finish()?;
        for association in
            accounts.associations.iter_mut().filter(|association| association.user.as_ref() == Some(&user))
        {
            association.limits.retain(|old| added.iter().all(|new| (new.kind, new.tres) != (old.kind, old.tres)));
            association.limits.extend(&added);
            association.limits.sort();
        }
    }
    Ok(())
}

impl Tree<'_> {
    fn add_account(&mut self, setting: &Setting, parent: Option<AssociationId>) -> Result<AssociationId> {
        if parent.is_some_and(|parent| self.accounts.lineage(parent).count() > DEEPEST_TREE) {
            return Err(
                setting.problem(format!("accounts are nested more than {DEEPEST_TREE} deep"), "flatten the tree")
            );
        }
        let mut fields = Fields::of(setting)?;
        fields.ignore(&["Parent", "Organization", "Classification", "Flags"]);
        let association = self.association(&mut fields, &setting.key, parent)?;
        let id = self.accounts.associations.push(association);
        self.by_name.insert(setting.key.to_lowercase(), id);
        for user in fields.section("user")? {
            let (name, partition) =
                user.key.split_once(':').map_or((user.key.as_str(), None), |(name, partition)| (name, Some(partition)));
            // The database keeps associations for partitions that slurm.conf has dropped. No job can use them.
            match partition.map(|name| self.partitions.id_where(|known| known.name.eq_ignore_ascii_case(name))) {
                Some(None) => {}
                partition => self.add_user(user, name, partition.flatten(), id)?,
            }
        }
        fields.finish().map(|()| id)
    }

    fn add_user(
        &mut self,
        setting: &Setting,
        name: &str,
        partition: Option<PartitionId>,
        parent: AssociationId,
    ) -> Result<()> {
        let mut fields = Fields::of(setting)?;
        fields.ignore(&["AdminLevel", "Coordinator", "DefaultWCKey", "WCKeys"]);
        self.default_accounts.extend(fields.text("DefaultAccount")?.map(|account| (name.into(), account)));
        let account = self.accounts.associations[parent].account.clone();
        let association = Association {
            user: Some(name.into()),
            partition,
            ..self.association(&mut fields, &account, Some(parent))?
        };
        self.accounts.associations.push(association);
        fields.finish()
    }

    fn association(
        &mut self,
        fields: &mut Fields,
        account: &str,
        parent: Option<AssociationId>,
    ) -> Result<Association> {
        fields.ignore(&["Description", "Comment"]);
        let (table, above) = (&self.accounts.qos, parent.map(|parent| &self.accounts.associations[parent]));
        let inherited = above.map_or_else(|| table.ids().collect(), |above| above.allowed_qos.clone());
        let allowed = fields.parse_any(spellings::QOS_LIST, |text| {
            let is_relative = values::list(text).all(|item| item.starts_with(['+', '-']));
            let mut allowed = if is_relative { inherited.clone() } else { Vec::new() };
            for item in values::list(text) {
                let id = qos_id(table, item.trim_start_matches(['+', '-']))?;
                allowed.retain(|&other| other != id);
                allowed.extend((!item.starts_with('-')).then_some(id));
            }
            Ok(allowed)
        })?;
        let shares = |text: &str| {
            if text.eq_ignore_ascii_case("parent") { Ok(PARENT_SHARES) } else { count(text, 0..=u32::MAX) }
        };
        Ok(Association {
            account: account.into(),
            user: None,
            partition: None,
            parent,
            shares: Some(fields.parse_any(spellings::FAIRSHARE, shares)?.unwrap_or(1))
                .filter(|&shares| shares != PARENT_SHARES),
            priority: fields
                .parse("Priority", |text| count(text, 0..=u32::MAX))?
                .or(above.map(|above| above.priority))
                .unwrap_or(0),
            default_qos: fields
                .parse("DefaultQOS", |name| qos_id(table, name))?
                .or(above.and_then(|above| above.default_qos)),
            allowed_qos: allowed.unwrap_or(inherited),
            is_default: false,
            limits: limits(fields, false, self.tres)?,
        })
    }
}

pub fn members_of(trace: &Trace) -> Vec<Member> {
    let mut seen = FxHashSet::default();
    let earlier = trace.recording.iter().flat_map(|recording| &recording.earlier).map(|(ask, _)| ask);
    let firsts = trace
        .jobs
        .iter()
        .map(|job| &job.ask)
        .chain(earlier)
        .map(|ask| (ask.user, ask.account))
        .filter(|pair| seen.insert(*pair));
    let member = |(user, account): (_, Option<_>)| Member {
        user: trace.users[user].clone(),
        account: account.map(|account| trace.accounts[account].clone()),
        is_certain: account.is_some() && trace.recording.is_some(),
    };
    firsts.map(member).collect()
}
