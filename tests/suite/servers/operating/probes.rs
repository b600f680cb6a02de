//! `/healthz`, `/readyz` and `fuelcast health`.

use crate::support::nats::free_port;
use crate::support::process::Process;
use crate::support::rig::{LONG_LEASE, Rig};
use crate::support::until_true;

async fn readiness_says(publisher: &Process, code: u16, words: &str) {
    let says = async || matches!(publisher.get("/readyz").await, (found, text) if found == code && text.contains(words));
    until_true(&format!("/readyz to be {code} {words}"), says).await;
    assert_eq!(publisher.get("/healthz").await.0, 200);
}

#[tokio::test]
async fn it_is_alive_without_nats_or_the_node_and_ready_only_with_both() {
    let mut rig = Rig::new(5, &["blocks"]).await;
    rig.nats().stop();
    rig.node.go_down();
    let publisher = rig.run(&[]);
    readiness_says(&publisher, 503, "not connected to NATS").await;
    assert!(publisher.get("/status").await.1.contains("not connected"));
    assert_eq!(
        (publisher.get("/").await.0, publisher.metric("nats_connected", &[]).await),
        (200, Some(0.0))
    );

    rig.nats().resume().await;
    readiness_says(&publisher, 503, "HTTP 503").await;
    rig.node.behave();
    readiness_says(&publisher, 200, "ready").await;
    rig.nats().kill();
    readiness_says(&publisher, 503, "not connected to NATS").await;
}

#[tokio::test]
async fn a_standby_is_ready_and_leaves_the_streams_gauges_to_the_owner() {
    let rig = Rig::new(5, &["blocks"]).await;
    let old = rig.running(&[LONG_LEASE]).await;
    let new = rig.run(&[("STUCK_SECONDS", "1")]);
    readiness_says(&new, 200, "ready").await;
    let gauges = async |of: &Process| {
        [of.metric("lease_held", &[]).await, of.metric("block_height", &[]).await]
    };
    assert_eq!(
        [gauges(&old).await, gauges(&new).await],
        [[Some(1.0), Some(5.0)], [Some(0.0), None]]
    );
    assert_eq!(new.metric("stream_state", &["standby"]).await, Some(1.0));
    assert!(new.get("/status").await.1.contains(r#""block_number":5"#));
    old.stop().await;
    new.metric_reaches("block_height", &[], 5.0).await;
}

#[tokio::test]
async fn a_stream_is_stuck_when_the_node_answers_and_makes_no_block() {
    let rig = Rig::new(5, &["blocks"]).await;
    let publisher = rig.running(&[("STUCK_SECONDS", "2")]).await;
    readiness_says(&publisher, 503, "blocks is stuck: the node answers, but has made no block")
        .await;
    assert_eq!(publisher.metric("stream_state", &["stuck"]).await, Some(1.0));
    until_true("status to say so", async || {
        rig.json(&["status"]).await["streams"][0]["state"] == "stuck"
    })
    .await;

    let moves = async || {
        rig.node.grow(1);
        publisher.get("/readyz").await.0 == 200
    };
    until_true("it to be ready again", moves).await;
}

#[tokio::test]
async fn an_address_that_is_set_must_be_free_and_health_asks_there() {
    let rig = Rig::new(1, &["blocks"]).await;
    let address = format!("127.0.0.1:{}", free_port());
    let env = [("HTTP_ADDR", address.as_str())];
    assert_eq!(rig.start(&["health"], &env).ended().await.code, 1);
    let _publisher = rig.running(&env).await;
    rig.run(&env).ended().await.assert_refused(&["HTTP_ADDR", &address]);
    rig.write_env_file("a broken file");
    assert_eq!(rig.start(&["health"], &env).ended().await.code, 0);
}

#[tokio::test]
async fn half_sent_requests_neither_stay_nor_keep_a_probe_out() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let rig = Rig::new(1, &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    let log = publisher.log();
    let address = log.split_once("its status is at http://").unwrap().1.split_once('/').unwrap().0;
    let mut hanging = Vec::new();
    for _ in 0..100 {
        let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
        socket.write_all(b"GET /healthz HTTP/1.1\r\nHost").await.unwrap();
        hanging.push(socket);
    }
    assert_eq!(publisher.get("/healthz").await.0, 200);
    for mut socket in hanging {
        let ended =
            tokio::time::timeout(std::time::Duration::from_secs(60), socket.read_u8()).await;
        assert!(ended.unwrap().is_err());
    }
}
