//! Finds how many nodes keep the p95 wait under an hour: `cargo run --example fewest_nodes`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/cluster.toml");
    for nodes in 1..=8 {
        let summary: serde_json::Value = gresim::simulate(scenario, &[&format!("nodes.rtx.count={nodes}")])?.parse()?;
        let minutes = summary["over_runs"]["wait_p95"]["mean"].as_f64().ok_or("no job started")? / 60.0;
        println!("{nodes} nodes: p95 wait {minutes:.0} min");
        if minutes < 60.0 {
            break;
        }
    }
    Ok(())
}
