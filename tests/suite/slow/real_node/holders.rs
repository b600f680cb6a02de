//! The `holders` example of `fuelcast/entities`, held to what the real node says that owners and contracts have.

use std::collections::BTreeSet;
use std::path::Path;

use fuel_types::Address;
use serde_json::Value;

use super::balances::balances;
use super::node::RealNode;
use super::{reach, records, traffic};
use crate::support::api::Served;
use crate::support::process::Process;
use crate::support::rig::Rig;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

async fn node_js(args: &[&str], env: &[(&str, &str)]) -> String {
    let path = std::env::var("PATH").unwrap();
    let env = [env, &[("PATH", &*path)]].concat();
    let ended = Process::of(Path::new("node"), args, &env).ended().await;
    assert_eq!(ended.code, 0, "{}", ended.stderr);
    ended.stdout
}

/// Brings the example's tables to the node's tip. Returns a line for each holding, and one for each minted asset.
async fn tables(rig: &Rig, served: &Served, node: &RealNode) -> BTreeSet<String> {
    reach(rig, node).await;
    let (folder, tip) = (rig.folder.path().join("holders"), node.tip().await.to_string());
    let (folder, examples) = (folder.to_str().unwrap(), format!("{ROOT}/examples/entities"));
    node_js(
        &[
            &format!("{examples}/node_modules/tsx/dist/cli.mjs"),
            &format!("{examples}/src/holders.ts"),
        ],
        &[("FUELCAST_URL", &served.url), ("DATABASE_URL", folder), ("TO", &tip)],
    )
    .await;
    let query = "SELECT concat_ws(' ', owner, asset, balance) AS line FROM holding
        UNION SELECT concat_ws(' ', 'in contracts', id, supply - in_coins) FROM asset WHERE supply > 0";
    let command = format!("{ROOT}/clients/typescript/dist/entities/project/command.js");
    let line = |json| serde_json::from_str::<Value>(json).unwrap()["line"].as_str().unwrap().into();
    node_js(&[&command, "sql", folder, query], &[]).await.lines().map(line).collect()
}

fn starting(lines: &BTreeSet<String>, starts: &[String]) -> BTreeSet<String> {
    lines
        .iter()
        .filter(|line| starts.iter().any(|start| line.starts_with(start)))
        .cloned()
        .collect()
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn the_holders_example_has_the_nodes_balances_before_and_after_a_reorg() {
    let (first, second) =
        (RealNode::start(&traffic::genesis()), RealNode::start(&traffic::genesis()));
    let rig = Rig::new(0, &["utxos", "receipts"]).await;
    let owners = [traffic::payee(), Address::new([0x0e; 32])];
    let (theirs, in_contracts) =
        (owners.map(|owner| format!("0x{owner}")), ["in contracts".into()]);
    traffic::send(&first).await;
    traffic::give(&second, &[(owners[0], 5), (owners[1], 60), (owners[1], 7)]).await;
    let _publisher = rig.run(&[("FUEL_NODE_URL", &format!("{},{}", first.url, second.url))]);
    reach(&rig, &first).await;
    let served = Served::of(rig.start(&["serve"], &[])).await;

    let (lines, expected) = (tables(&rig, &served, &first).await, balances(&first, &owners).await);
    assert_eq!((starting(&lines, &theirs), expected.len()), (expected, 1));
    let receipts = records(&rig, "receipts").await;
    let mint = receipts.iter().find(|receipt| receipt["kind"] == "mint").unwrap();
    let (contract, asset) = (&mint["from"], mint["asset_id"].as_str().unwrap());
    let query =
        format!(r#"{{ contractBalance(contract: {contract}, asset: "{asset}") {{ amount }} }}"#);
    let held = first.query(&query).await;
    let held =
        format!("in contracts {asset} {}", held["contractBalance"]["amount"].as_str().unwrap());
    assert_eq!(starting(&lines, &in_contracts), [held].into());

    drop(first);
    let (lines, expected) =
        (tables(&rig, &served, &second).await, balances(&second, &owners).await);
    assert_eq!((starting(&lines, &theirs), expected.len()), (expected, 2));
    assert_eq!(starting(&lines, &in_contracts), [].into());
}
