//! What stands before a node: balancers, proxies and rate limits.

use std::time::{Duration, Instant};

use fuelcast::internals::{HttpNode, Need, Node, SimNode};
use serde_json::json;

use crate::support::nats::free_port;
use crate::support::node::{self, Fault, TestNode};
use crate::support::rig::Rig;

#[tokio::test]
async fn verify_passes_behind_a_balancer_whose_second_node_is_behind() {
    let rig = Rig::new(40, &["blocks", "outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let (behind, mut rng) = (SimNode::new(node::chain(1, 38)), fastrand::Rng::with_seed(1));
    rig.node.misbehave(move |asked| {
        (rng.bool() && !asked.waits).then(|| Fault::Lagging(behind.clone()))
    });
    for _ in 0..10 {
        let ended = rig.verify(&[]).await;
        assert_eq!(ended.code, 0, "{}{}", ended.stdout, ended.stderr);
    }
}

#[tokio::test]
async fn a_node_whose_pages_drip_or_hang_is_left_although_it_answers_small_queries() {
    let is_left = async |fault: Fault| {
        let (rig, sick) =
            (Rig::new(5, &["blocks"]).await, TestNode::serve(node::chain(1, 5)).await);
        let publisher =
            rig.running(&[("FUEL_NODE_URL", &format!("{},{}", sick.url, rig.node.url))]).await;
        sick.misbehave(move |asked| asked.page.map(|_| fault.clone()));
        // It is even ahead, which is otherwise a reason to turn to a node.
        sick.grow(9);
        rig.node.grow(1);
        rig.assert_exact().await;
        let log = publisher.stop().await;
        assert!(
            log.contains("its pages have stopped coming") && log.matches("switching").count() == 1,
            "{log}"
        );
    };
    tokio::join!(is_left(Fault::Drip), is_left(Fault::Slow(Duration::from_secs(600))));
}

#[tokio::test]
async fn under_a_rate_limit_pages_stay_whole_and_few_requests_are_refused() {
    let rig = Rig::new(600, &["blocks"]).await;
    let (mut tokens, mut last) = (10.0, Instant::now());
    rig.node.misbehave(move |_| {
        tokens = f64::min(
            10.0,
            tokens + std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64() * 10.0,
        );
        if tokens < 1.0 {
            return Some(Fault::Status(429, ""));
        }
        tokens -= 1.0;
        None
    });
    let _publisher = rig.run(&[]);
    rig.assert_exact().await;
    let pages: Vec<_> = rig
        .node
        .asked()
        .iter()
        .filter_map(|asked| asked.page)
        .filter(|(from, _)| *from < 600)
        .collect();
    assert!(pages.iter().all(|(_, count)| *count == 10) && pages.len() < 200, "{pages:?}");
}

#[tokio::test]
async fn replies_may_be_compressed_and_a_node_on_this_machine_needs_no_proxy() {
    let rig = Rig::new(30, &["receipts"]).await;
    rig.node.misbehave(|asked| {
        Some(if asked.accepts_gzip { Fault::Gzip } else { Fault::Status(406, "") })
    });
    let _publisher = rig.run(&[("HTTP_PROXY", &format!("http://127.0.0.1:{}", free_port()))]);
    rig.assert_exact().await;
}

#[tokio::test]
async fn the_audit_checks_what_a_pruned_node_has_and_asks_for_nothing_else() {
    let rig = Rig::new(100, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    rig.node.sim.with_chain(|chain| chain.serve_from(80));
    let publisher = rig.run(&[("AUDIT_BLOCKS_PER_MINUTE", "6000")]);
    let has_come_round = async || publisher.metric("audit_blocks_total", &[]).await > Some(60.0);
    crate::support::until_true("the audit", has_come_round).await;
    assert_eq!(publisher.metric("errors_total", &["cause=\"node\""]).await, Some(0.0));
}

#[tokio::test]
async fn a_reply_of_more_receipts_than_a_chain_could_hold_is_refused_before_it_is_parsed() {
    let node = TestNode::serve(node::chain(1, 2)).await;
    node.misbehave(|_| {
        Some(Fault::Edit(|reply| {
            let status = &mut reply["data"]["blocks"]["nodes"][0]["transactions"][0]["status"];
            status["receipts"] = vec![json!({ "receiptType": "LOG" }); 60_000].into();
        }))
    });
    let url = format!("{}/v1/graphql", node.url).parse().unwrap();
    let refusal = HttpNode::new(&[url], &Default::default(), 1)
        .unwrap()
        .page(1, 1, Need::Now)
        .await
        .unwrap_err();
    assert!(refusal.to_string().contains("more items than"), "{refusal}");
}
