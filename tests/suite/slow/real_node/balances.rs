//! The `balances` example, held to what the real node says that owners have.

use std::collections::BTreeSet;

use fuel_types::Address;

use super::node::RealNode;
use super::{reach, traffic};
use crate::support::process::Process;
use crate::support::rig::Rig;

/// A line for each owner and asset: "OWNER ASSET AMOUNT".
pub async fn balances(node: &RealNode, owners: &[Address]) -> BTreeSet<String> {
    let mut expected = BTreeSet::new();
    for owner in owners {
        let query = format!(
            r#"{{ balances(filter: {{ owner: "0x{owner}" }}, first: 10) {{ nodes {{ assetId amount }} }} }}"#
        );
        for balance in node.query(&query).await["balances"]["nodes"].as_array().unwrap() {
            let (asset, amount) =
                (balance["assetId"].as_str().unwrap(), balance["amount"].as_str().unwrap());
            expected.extend((amount != "0").then(|| format!("0x{owner} {asset} {amount}")));
        }
    }
    expected
}

/// Returns what the example logged.
async fn assert_balances(rig: &Rig, node: &RealNode, owners: &[Address], count: usize) -> String {
    reach(rig, node).await;
    let (file, tip) = (rig.folder.path().join("balances.json"), node.tip().await.to_string());
    let example = Process::example(
        "balances",
        &[file.to_str().unwrap(), &tip],
        &[("NATS_URL", &rig.servers[0].url())],
    );
    let ended = example.ended().await;

    let expected = balances(node, owners).await;
    let is_theirs =
        |line: &&str| owners.iter().any(|owner| line.starts_with(&format!("0x{owner}")));
    assert_eq!(
        ended.stdout.lines().filter(is_theirs).map(str::to_owned).collect::<BTreeSet<_>>(),
        expected,
        "{}",
        ended.stderr
    );
    assert_eq!(expected.len(), count);
    ended.stderr
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn they_are_the_nodes_before_and_after_a_reorg() {
    let (first, second) =
        (RealNode::start(&traffic::genesis()), RealNode::start(&traffic::genesis()));
    let (rig, owners) =
        (Rig::new(0, &["utxos"]).await, [traffic::payee(), Address::new([0x0e; 32])]);
    traffic::send(&first).await;
    traffic::give(&second, &[(owners[0], 5), (owners[1], 60), (owners[1], 7)]).await;
    let _publisher = rig.run(&[("FUEL_NODE_URL", &format!("{},{}", first.url, second.url))]);
    assert_balances(&rig, &first, &owners, 1).await;

    drop(first);
    assert!(assert_balances(&rig, &second, &owners, 2).await.contains("taking back 1 to"));
}
