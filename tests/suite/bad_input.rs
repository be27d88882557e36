//! Bad input gets exit code 1 with its file, line, cause and fix, and never a panic.

use crate::support::{Desk, repository};

fn examples() -> Desk {
    let desk = Desk::new();
    desk.copy(&repository().join("scenarios"), ".")
        .copy(&repository().join("traces/site"), ".")
        .copy(&repository().join("traces"), ".");
    desk
}

#[test]
fn one_unreadable_date_is_named_and_left_out_and_many_stop_the_run() {
    let (desk, command) = (examples(), "run --slurm . --trace sacct.txt --out out");
    let text = desk.read("sacct.txt");
    let warnings =
        desk.write("sacct.txt", text.replacen("2026-12-25T10:59:49", "01/02/2026 10:59", 1)).succeed(command).1;
    assert!(warnings.contains("sacct.txt:2: ") && warnings.contains("day and month"), "{warnings}");
    let message = desk.write("sacct.txt", text.replace("2026-12-25T", "01/02/2026 ")).refuse(command);
    assert!(message.contains("sacct.txt:2: ") && message.contains("day and month"), "{message}");
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_fix() {
    const LAB: &str = "run lab.toml";
    const SITE: &str = "run --slurm . --trace sacct.txt";
    for (command, file, good, bad, advice) in [
        (LAB, "lab.toml", "PriorityDecayHalfLife", "PriorityDecayHalfLive", "did you mean `PriorityDecayHalfLife`"),
        (LAB, "lab.toml", "cores = 128", "coers = 128", "did you mean `cores`"),
        (LAB, "lab.toml", "[partition]", "[partitions]", "did you mean `partition`"),
        (LAB, "lab.toml", "pause =", "pasue =", "did you mean `pause`"),
        (LAB, "lab.toml", "\"26w\"", "26w", "need quotes"),
        (LAB, "lab.toml", "format = 1", "format = 2", "newer gresim"),
        (LAB, "lab.toml", "\"1g.18gb\" = 7", "\"3g.71gb\" = 2, \"1g.18gb\" = 1", "9 of 8 memory slots"),
        (LAB, "lab.toml", "\"1g.18gb\" = 7", "\"1g.24gb\" = 4", "no such MIG profile"),
        (LAB, "lab.toml", "\"h200_nvl\", count = 1", "\"l40s\", count = 1", "the L40S has no MIG"),
        (LAB, "lab.toml", "Nodes = \"small\"", "Nodes = \"smal\"", "did you mean `small`"),
        (SITE, "slurm.conf", "RealMemory=512000", "RealMemory=512G", "memory is in MiB"),
        (SITE, "slurm.conf", "NodeName=r[1-3]", "NodeName=r[1-999999999]", "at most 100000"),
        (SITE, "slurm.conf", "GresTypes=gpu", "Include slurm.conf", "circle"),
        (SITE, "accounts.cfg", "Fairshare=3", "Fairshare=lots", "whole number"),
        (SITE, "qos.txt", "00:04:00", "soon", "D-H:M:S"),
        (SITE, "sacct.txt", "|Submit|", "|Sent|", "export with: sacct"),
        ("run --slurm . --trace jobs.txt", "jobs.txt", "--gres=gpu:4", "--gress=gpu:4", "did you mean `gres`"),
        ("run --trace small.swf", "small.swf", "\n3 ", "\n3 noon ", "field 2"),
    ] {
        let desk = examples();
        let text = desk.read(file);
        let line = text[..text.find(good).unwrap() + 1].matches('\n').count() + 1;
        let message = desk.write(file, text.replacen(good, bad, 1)).refuse(command);
        assert!(message.contains(&format!("{file}:{line}: ")) && message.contains(advice), "{bad}: {message}");
        assert!(!desk.path("results").exists());
    }
}

#[test]
fn a_bad_flag_is_wrong_usage_and_a_bad_setting_is_wrong_input() {
    let desk = examples();
    for usage in
        ["run", "run lab.toml --policy lottery", "run lab.toml --slurm-version 23.05", "run lab.toml --set seed"]
    {
        assert_eq!(desk.gresim(usage).status.code(), Some(2), "{usage}");
    }
    assert!(desk.refuse("run lab.toml --set partition.rxt.MaxTime=60").contains("did you mean `rtx`"));
    assert!(desk.refuse("run absent.toml").contains("absent.toml"));
    assert!(desk.write("empty.txt", "# nothing\n").refuse("run --slurm . --trace empty.txt").contains("no usable job"));
}
