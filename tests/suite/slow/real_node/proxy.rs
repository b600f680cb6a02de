//! A compiled Sway contract's events, from the real node into a table.

use fuelcast::records::Id;

use super::node::RealNode;
use super::{reach, traffic};
use crate::support::rig::Rig;
use crate::support::sql::Sql;
use crate::support::{sdk, until_true};

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn its_events_reach_their_table_and_are_right_after_a_reorg() {
    let [first, second] = [(); 2].map(|()| RealNode::start(&traffic::genesis()));
    let rig = Rig::new(0, &["logs", "receipts", "transactions"]).await;
    let abi = rig.folder.path().join("proxy-abi.json").display().to_string();
    let ids = [1, 2, 3, 4].map(|byte| Id([byte; 32]).to_string());
    let deploy = async |node: &RealNode, targets: &[&str]| {
        sdk::run("proxy.js", &[&[&*node.url, &traffic::payer_key(), &abi], targets].concat()).await
    };
    let proxy = deploy(&first, &[&ids[0], &ids[1], &ids[2]]).await;
    assert_eq!(deploy(&second, &[&ids[3]]).await, proxy);
    let _publisher = rig.run(&[("FUEL_NODE_URL", &format!("{},{}", first.url, second.url))]);
    reach(&rig, &first).await;

    let sql = Sql(format!("sqlite://{}/proxy.db", rig.folder.path().display()));
    let decoding = ["--abi", &abi, "--contract", proxy.trim()];
    let _mirror = rig.start(&[&["mirror", &sql.0], &decoding[..]].concat(), &[]);
    let tip = first.tip().await;
    sql.reaches("events", tip).await;
    let targets =
        async || sql.query("SELECT new_target FROM proxy_target_set ORDER BY height").await;
    assert_eq!(targets().await, ids[..3]);
    assert_eq!(sql.query("SELECT new_proxy_owner FROM proxy_owner_set").await, [r#""Revoked""#]);
    let failed = ["tail", "transactions", "--filter", "status=failure", "--to", &tip.to_string()];
    let failed = rig.command(&[&failed[..], &decoding].concat()).await;
    assert!(failed.stdout.contains("reason=NotOwner"), "{}{}", failed.stdout, failed.stderr);

    drop(first);
    until_true("the other node's events", async || targets().await == ids[3..]).await;
    sql.reaches("events", second.tip().await).await;
    assert!(sql.rows("undecoded_logs").await.is_empty());
}
