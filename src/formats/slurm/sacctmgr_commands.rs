//! Commands for sacctmgr. `tests/oracle/apply-and-undo` plays every kind of them on a real Slurm.

use crate::io::text::integer;
use crate::model::LimitKind;
use crate::settings::spellings::{self, LIMITS};
use crate::settings::values::{self, is_unlimited, write_slurm_time};

/// Stands in for a cluster's name that the settings lack. With an empty name, sacctmgr would change every cluster.
const THIS_CLUSTER: &str =
    r#"cluster="$(scontrol show config | sed -n 's/^ClusterName *= //p' | grep . || echo unknown)""#;

/// A row of the accounting database.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Qos(&'a str),
    Account(&'a str),
    /// With no partition, it is the user's association for all partitions.
    User {
        name: &'a str,
        account: &'a str,
        partition: Option<&'a str>,
    },
}

/// How sacctmgr takes a value, and how it is put back to not being set.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// As it is shown. This text stands for no value.
    Plain(&'static str),
    Minutes,
    Time,
    /// Shown as a time, and set in seconds.
    Seconds,
    Tres,
    Flags,
    Shares,
    /// A whole list, or changes to the inherited one.
    QosList,
}

/// A key that sacctmgr can set, under the spelling that it takes as an option.
#[derive(Clone, Copy)]
pub struct Key {
    pub option: &'static str,
    form: Form,
}

const OF_QOS: [(&str, Form); 10] = [
    ("Priority", Form::Plain("0")),
    ("UsageFactor", Form::Plain("1")),
    ("UsageThreshold", Form::Plain("-1")),
    ("LimitFactor", Form::Plain("-1")),
    ("MinPrioThresh", Form::Plain("-1")),
    ("Preempt", Form::Plain("")),
    ("PreemptMode", Form::Plain("cluster")),
    ("PreemptExemptTime", Form::Time),
    ("GraceTime", Form::Seconds),
    ("Flags", Form::Flags),
];
const OF_ASSOCIATION: [(&str, Form); 4] = [
    ("Fairshare", Form::Shares),
    ("Priority", Form::Plain("-1")),
    ("DefaultQOS", Form::Plain("-1")),
    ("QOS", Form::QosList),
];

impl Key {
    /// `None` for a key that is no limit or setting of such an owner.
    pub fn named(key: &str, owner: Owner) -> Option<Self> {
        let (wanted, is_qos) = (spellings::identity(key), matches!(owner, Owner::Qos(_)));
        let limits = LIMITS.iter().filter(|(_, on_association, _)| is_qos || *on_association);
        // Slurm 22.05 merges a change of this limit with the limit for each user, so no command could undo it.
        let limits = limits.filter(|(kind, ..)| *kind != LimitKind::MaxTresRunMinsPerAccount);
        let limits = limits.map(|&(kind, _, spellings)| match kind {
            LimitKind::MaxJobs if is_qos => ("MaxJobsPerUser", Form::Plain("-1")),
            LimitKind::MaxSubmitJobs if is_qos => ("MaxSubmitJobsPerUser", Form::Plain("-1")),
            LimitKind::MaxJobsAccrue if is_qos => ("MaxJobsAccruePerUser", Form::Plain("-1")),
            LimitKind::MaxTresRunMinsPerUser => ("MaxTRESRunMinsPU", Form::Tres),
            LimitKind::GrpWall | LimitKind::MaxWall => (spellings[0], Form::Minutes),
            _ if kind.is_on_tres() => (spellings[0], Form::Tres),
            _ => (spellings[0], Form::Plain("-1")),
        });
        let others = if is_qos { &OF_QOS[..] } else { &OF_ASSOCIATION };
        let mut all = limits.chain(others.iter().copied());
        all.find(|(option, _)| spellings::identity(option) == wanted).map(|(option, form)| Self { option, form })
    }

    /// What to give sacctmgr so that a key which is `present` becomes `wanted`. Empty text is a key that is not set.
    pub fn value(self, wanted: &str, present: &str) -> Option<String> {
        let wanted = wanted.trim();
        let list = |items: &mut dyn Iterator<Item = &str>| items.collect::<Vec<_>>().join(",");
        let is_unset = wanted.is_empty() || is_unlimited(wanted);
        Some(match self.form {
            Form::Tres => return tres_list(if is_unset { "" } else { wanted }, present),
            Form::Plain(unset) if is_unset => unset.into(),
            Form::Minutes | Form::Time if is_unset => "-1".into(),
            Form::Seconds if is_unset => "0".into(),
            Form::Shares if is_unset => "1".into(),
            Form::Minutes => write_slurm_time(values::slurm_minutes(wanted).ok()?),
            Form::Time => write_slurm_time(values::slurm_time(wanted).ok()?),
            Form::Seconds if wanted.contains(':') => values::slurm_time(wanted).ok()?.0.to_string(),
            // As `sacctmgr dump` writes it.
            Form::Shares if wanted == "2147483647" => "parent".into(),
            Form::Flags => {
                // Slurm sets these itself, and refuses them as options.
                let is_an_option = |flag: &&str| !["partitionqos", "partqos"].contains(&flag.to_lowercase().as_str());
                Some(list(&mut values::list(wanted).filter(is_an_option)))
                    .filter(|flags| !flags.is_empty())
                    .unwrap_or("-1".into())
            }
            _ => integer(wanted).map_or_else(|| list(&mut values::list(wanted)), |number| number.to_string()),
        })
    }
}

/// sacctmgr keeps the TRES that a list does not name, and clears those that it sets to -1. Memory is in MiB.
fn tres_list(wanted: &str, present: &str) -> Option<String> {
    let items = |list| values::list(list).filter_map(|item: &str| item.split_once('='));
    let mut written = Vec::<(String, String)>::new();
    for (name, amount) in items(present).map(|(name, _)| (name, "-1")).chain(items(wanted)) {
        let (name, amount) = (name.trim().to_lowercase(), amount.trim());
        let amount = match name.as_str() {
            _ if is_unlimited(amount) => "-1".into(),
            "mem" | "gres/gpumem" => values::memory(amount).ok()?.0.to_string(),
            _ => values::gres_count(amount).ok()?.to_string(),
        };
        written.retain(|(earlier, _)| *earlier != name);
        written.push((name, amount));
    }
    let items: Vec<_> = written.iter().map(|(name, amount)| format!("{name}={amount}")).collect();
    // An empty list is refused.
    Some(if items.is_empty() { "cpu=-1".into() } else { items.join(",") })
}

/// sacctmgr reads a comma as two names, drops or changes quotes, and takes an empty name for all. A name in the
/// database therefore has none of these, and a command for such a name would change some other row.
fn can_be_named(name: &str) -> bool {
    !name.is_empty()
        && name.trim() == name
        && !name.contains(|character: char| ",'\"".contains(character) || character.is_control())
}

/// A name by itself, unless sacctmgr would take it for an option.
fn as_condition(name: &str) -> String {
    let is_like_a_keyword =
        ["set", "where", "with", "wo", "only"].iter().any(|start| name.to_lowercase().starts_with(start));
    let is_plain = name.starts_with(char::is_alphanumeric) && !name.contains('=') && !is_like_a_keyword;
    if is_plain { name.into() } else { format!("name={name}") }
}

/// One word for a shell, with no quotes where it needs none.
fn shell_word(word: &str) -> String {
    let is_safe = |character: char| character.is_ascii_alphanumeric() || "=,.:/+-_".contains(character);
    if word.chars().all(is_safe) { word.into() } else { shlex::try_quote(word).unwrap_or_default().into() }
}

/// A shell command that changes this one row. A QOS belongs to all clusters of a database, and an association to one.
/// `None` if sacctmgr cannot be told which row is meant.
pub fn modify(owner: Owner, cluster: Option<&str>, key: Key, value: &str) -> Option<String> {
    let (entity, name, mut conditions) = match owner {
        Owner::Qos(name) => ("qos", name, Vec::new()),
        Owner::Account(name) => ("account", name, Vec::new()),
        Owner::User { name, account, partition } => {
            [account].into_iter().chain(partition).all(can_be_named).then_some(())?;
            // Without a partition, even an empty one, the user's associations for each partition would change too.
            let conditions = [format!("account={account}"), format!("partition={}", partition.unwrap_or_default())];
            ("user", name, conditions.map(|condition| shell_word(&condition)).into())
        }
    };
    (can_be_named(name) && cluster.is_none_or(can_be_named) && !value.contains(char::is_control)).then_some(())?;
    if entity != "qos" {
        let of_cluster =
            cluster.map_or(THIS_CLUSTER.into(), |name| shell_word(&format!("cluster={}", name.to_lowercase())));
        conditions.splice(..0, ["where".into(), of_cluster]);
    }
    conditions.insert(0, shell_word(&as_condition(name)));
    let set = |value: &str| {
        format!(
            "sacctmgr -i modify {entity} {} set {}",
            conditions.join(" "),
            shell_word(&format!("{}={value}", key.option))
        )
    };
    // Changes to an inherited list are added to what the association has, so that is cleared first.
    let is_relative = key.form == Form::QosList && value.starts_with(['+', '-']);
    Some(if is_relative { format!("{}; {}", set(""), set(value)) } else { set(value) })
}

/// The command that makes a QOS, and the one that deletes it.
pub fn add_qos(name: &str) -> Option<[String; 2]> {
    let named = shell_word(&format!("name={name}"));
    can_be_named(name).then(|| ["add", "delete"].map(|verb| format!("sacctmgr -i {verb} qos {named}")))
}
