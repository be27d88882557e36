//! The shipped scenarios, built in so that an installed gresim needs no checkout.

macro_rules! shipped {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../../scenarios/", $name)))),+] };
}

pub struct Example {
    pub name: &'static str,
    /// The commands that it is meant for.
    pub commands: &'static [&'static str],
    /// Names and texts. The scenario comes first, and then what it needs beside it.
    pub files: &'static [(&'static str, &'static str)],
}

pub const EXAMPLES: [Example; 8] = [
    Example { name: "cluster", commands: &["run", "size", "tune"], files: shipped!("cluster.toml") },
    Example { name: "lab", commands: &["run", "check"], files: shipped!("lab.toml") },
    Example { name: "course", commands: &["run"], files: shipped!("course.toml") },
    Example { name: "facility", commands: &["run", "shares"], files: shipped!("facility.toml") },
    Example { name: "purchase", commands: &["size"], files: shipped!("purchase.toml", "lab.toml") },
    Example {
        name: "tuning",
        commands: &["check", "tune"],
        files: shipped!("tuning.toml", "tuning-site/slurm.conf", "tuning-site/gres.conf", "tuning-site/accounts.cfg"),
    },
    Example {
        name: "twin",
        commands: &["check", "validate", "forecast", "tune"],
        files: shipped!("twin.toml", "twin-site/slurm.conf", "twin-site/accounts.cfg", "twin-site/sacct.txt"),
    },
    Example {
        name: "kueue",
        commands: &["run", "check"],
        files: shipped!("kueue.toml", "lab.toml", "lab-queues.yaml"),
    },
];
