//! The pages in a real browser. Their policy forbids every request, so any attempt at one shows on the console.

use std::path::Path;

use crate::support::Desk;

/// The page as chromium has built it, and its console.
fn open(desk: &Desk, page: &str) -> (String, Vec<String>) {
    let flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --disable-component-update \
        --disable-sync --enable-logging=stderr --user-data-dir=profile --dump-dom";
    let mut chromium = desk.program(Path::new("chromium"));
    let no_lookups = "--host-resolver-rules=MAP * ~NOTFOUND";
    let output = chromium.args(flags.split_whitespace()).arg(no_lookups).arg(desk.path(page)).output().unwrap();
    let console = String::from_utf8_lossy(&output.stderr)
        .lines()
        .filter(|line| line.contains("CONSOLE"))
        .map(String::from)
        .collect();
    (String::from_utf8(output.stdout).unwrap(), console)
}

#[test]
#[ignore = "needs chromium"]
fn a_page_makes_no_request_and_no_error_and_names_stay_text() {
    let row = |id, start, end| {
        format!("{id}|<script>|<script>alert({id})</script>|<img src=a{id}.png>|1000|{start}|{end}|cpu=1,gres/gpu=1\n")
    };
    let desk = Desk::new();
    desk.write("site/slurm.conf", "NodeName=<b>n CPUs=4 Gres=gpu:<i>:1\nPartitionName=<u> Nodes=ALL Default=YES\n");
    desk.write(
        "site/sacct.txt",
        format!("JobID|JobName|User|Account|Submit|Start|End|AllocTRES\n{}{}", row(1, 1000, 1600), row(2, 1600, 1900)),
    );
    for (command, text) in
        [("run", "<td>&lt;script&gt;</td>"), ("validate", "<td>&lt;script&gt;alert(2)&lt;/script&gt;</td>")]
    {
        desk.succeed(&format!("{command} --slurm site --out {command}"));
        let (page, console) = open(&desk, &format!("{command}/report.html"));
        assert!(console.is_empty(), "{console:?}");
        assert!(page.contains(text) && page.contains("<svg"), "{page}");
        assert!(["<script", "<img", "<b>", "<i>:", "<u>"].iter().all(|tag| !page.contains(tag)));
    }
    desk.write("spoilt.html", desk.read("run/report.html").replace("<h1>", "<img src=\"a.png\"><h1>"));
    assert!(open(&desk, "spoilt.html").1.iter().any(|line| line.contains("Content Security Policy")));
}
