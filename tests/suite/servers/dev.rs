//! `fuelcast dev`, used as its screen says.

use crate::support::buckets::Buckets;
use crate::support::node::{self, TestNode};
use crate::support::process::Process;
use crate::support::{nats, until};

fn start(env: &[(&str, &str)]) -> Process {
    let (program, path) = (nats::program(), std::env::var("PATH").unwrap());
    Process::start(
        &["dev", "--nats-port", "0", "--websocket-port", "0"],
        &[
            &[
                ("NATS_SERVER_BIN", &*program),
                ("PATH", &*path),
                ("HTTP_ADDR", "127.0.0.1:0"),
                ("SERVE_ADDR", "127.0.0.1:0"),
            ],
            env,
        ]
        .concat(),
    )
}

async fn line(dev: &Process, start: &str) -> String {
    until(start, async || {
        dev.output().lines().find(|line| line.trim().starts_with(start)).map(str::to_owned)
    })
    .await
}

#[tokio::test]
async fn it_publishes_republishes_and_cleans_up() {
    let dev = start(&[]);
    let url = line(&dev, "NATS_URL=").await.replace("NATS_URL=", "");
    let buckets = Buckets::connect(&url).await;
    buckets
        .checkpoint_where("blocks", "past the first blocks", |at| {
            at["block_number"].as_u64() > Some(201)
        })
        .await;

    let api = line(&dev, "API: ").await.replace("API: ", "");
    let page =
        reqwest::Client::builder().no_proxy().build().unwrap().get(api).send().await.unwrap();
    assert!(
        page.json::<serde_json::Value>().await.unwrap()["records"][0]["value"]["height"].as_u64()
            > Some(201)
    );

    let raise = line(&dev, "echo").await;
    assert!(std::process::Command::new("sh").args(["-c", &raise]).status().unwrap().success());
    assert_eq!(buckets.finished("blocks", 1).await["cause"], "republish");
    dev.logs("8 streams live at block").await;

    dev.stop().await;
    assert!(
        std::net::TcpStream::connect(url.trim_start_matches("nats://")).is_err(),
        "nats-server was left running"
    );
    assert!(!std::path::Path::new(raise.split('\'').nth(1).unwrap()).exists());
}

#[tokio::test]
async fn it_reads_the_node_that_is_set() {
    let node = TestNode::serve(node::chain(5, 7)).await;
    let dev = start(&[("FUEL_NODE_URL", &node.url)]);
    let buckets = Buckets::connect(&line(&dev, "NATS_URL=").await.replace("NATS_URL=", "")).await;
    buckets
        .checkpoint_where("utxos", "at that node's tip", |at| {
            at["block_number"] == 7 && at["catching_up"] == false
        })
        .await;
    dev.stop().await;
}

#[tokio::test]
async fn it_says_how_to_get_a_missing_nats_server() {
    start(&[("NATS_SERVER_BIN", "/nowhere/nats-server")])
        .ended()
        .await
        .assert_refused(&["Install nats-server"]);
}
