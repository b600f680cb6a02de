//! An address's activity, held to the real node's own lists.

use std::collections::BTreeMap;

use serde_json::Value;

use super::node::RealNode;
use super::{reach, traffic};
use crate::servers::serve::{all_pages, serve};
use crate::support::rig::Rig;

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn it_lists_the_owners_transactions_and_sums_to_a_new_wallets_balance() {
    let node = RealNode::start(&traffic::genesis());
    let rig = Rig::new(0, &["transactions", "inputs", "outputs"]).await;
    traffic::send(&node).await;
    let _publisher = rig.run(&[("FUEL_NODE_URL", &node.url)]);
    reach(&rig, &node).await;
    let served = serve(&rig, &[]).await;

    for (owner, has_genesis_coins) in [(traffic::payee(), false), (traffic::payer(), true)] {
        let items =
            all_pages(&served, &format!("/addresses/{owner}/activity?limit=3"), "items").await;
        let query = format!(
            r#"{{ transactionsByOwner(owner: "0x{owner}", first: 100) {{ nodes {{ id }} }}
                  balances(filter: {{ owner: "0x{owner}" }}, first: 10) {{ nodes {{ assetId amount }} }} }}"#
        );
        let known = node.query(&query).await;
        let listed: Vec<&Value> = known["transactionsByOwner"]["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tx| &tx["id"])
            .collect();
        assert!(!listed.is_empty());
        assert_eq!(
            items.iter().rev().map(|item| &item["transaction"]["tx_id"]).collect::<Vec<_>>(),
            listed
        );

        let sums = |amounts: Vec<&Value>, asset: &str| {
            let mut sums = BTreeMap::<String, i128>::new();
            for amount in amounts {
                *sums.entry(amount[asset].to_string()).or_default() +=
                    amount["amount"].as_str().unwrap().parse::<i128>().unwrap();
            }
            sums.retain(|_, sum| *sum != 0);
            sums
        };
        let changes = sums(
            items.iter().flat_map(|item| item["changes"].as_array().unwrap()).collect(),
            "asset_id",
        );
        let balances =
            sums(known["balances"]["nodes"].as_array().unwrap().iter().collect(), "assetId");
        assert_eq!(changes == balances, !has_genesis_coins, "{changes:?} {balances:?}");
    }
}
