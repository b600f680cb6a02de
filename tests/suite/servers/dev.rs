//! `fuelcast dev` and `fuelcast standalone`, used as their screens say.

use fuelcast::internals::Traffic;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::buckets::Buckets;
use crate::support::node::{self, Fault, TestNode};
use crate::support::process::Process;
use crate::support::{http_client, nats, until, until_true};

fn start(env: &[(&str, &str)]) -> Process {
    start_command(&["dev", "--websocket-port", "0"], env)
}

fn start_command(args: &[&str], env: &[(&str, &str)]) -> Process {
    let (program, path) = (nats::program(), std::env::var("PATH").unwrap());
    Process::start(
        &[args, &["--nats-port", "0"]].concat(),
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
    let page = http_client().get(api).send().await.unwrap();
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

/// A folder for `standalone`. Whatever nats-server is left in it is killed at the end.
struct Home(tempfile::TempDir);

impl Home {
    fn start(&self, env: &[(&str, &str)]) -> Process {
        let env = [&[("STREAMS", "logs"), ("RETENTION_BLOCKS", "10"), ("LEASE_SECONDS", "1")], env]
            .concat();
        start_command(&["standalone", self.0.path().to_str().unwrap()], &env)
    }

    fn server(&self) -> Option<Pid> {
        let lock = std::fs::File::open(self.0.path().join("nats/nats.lock")).ok()?;
        let text = std::fs::read_to_string(self.0.path().join("nats/nats.pid")).ok()?;
        text.parse().ok().filter(|_| lock.try_lock().is_err()).map(Pid::from_raw)
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = self.server().map(|server| kill(server, Signal::SIGKILL));
    }
}

/// Waits until its service has all logs of the node's chain.
async fn has_all_logs(standalone: &Process, node: &TestNode) {
    let api =
        line(standalone, "API: ").await.replace("API: ", "").replace("order=desc", "limit=1000");
    let encode = fuelcast::internals::streams::named("logs").unwrap().encode;
    let blocks =
        (0..=node.tip()).map(|height| node.sim.with_chain(|chain| chain.block(height).unwrap()));
    let keys: Vec<String> =
        blocks.flat_map(|block| encode(&block).unwrap()).map(|it| it.key).collect();
    let http = http_client();
    until("all logs", async || {
        let page: serde_json::Value = http.get(&api).send().await.ok()?.json().await.ok()?;
        page["records"].as_array()?.iter().map(|it| &it["key"]).eq(&keys).then_some(())
    })
    .await;
}

#[tokio::test]
async fn standalone_keeps_its_state_and_comes_back_after_any_kill() {
    let mut chain = node::chain(5, 1);
    chain.grow(40, Traffic::Exchange);
    let (node, home) = (TestNode::serve(chain).await, Home(tempfile::tempdir().unwrap()));
    let grow = || node.sim.with_chain(|chain| chain.grow(3, Traffic::Exchange));
    home.start(&[]).ended().await.assert_refused(&["FUEL_NODE_URL is not set"]);
    assert_eq!(std::fs::read_dir(home.0.path()).unwrap().count(), 0);

    let env = [("FUEL_NODE_URL", &*node.url)];
    let first = home.start(&env);
    has_all_logs(&first, &node).await;
    assert!(!first.output().contains("WEBSOCKET"));
    home.start(&env).ended().await.assert_refused(&["another `fuelcast standalone` is running"]);

    kill(home.server().unwrap(), Signal::SIGKILL).unwrap();
    grow();
    has_all_logs(&first, &node).await;

    first.kill();
    let left_behind = home.server().unwrap();
    grow();
    let second = home.start(&env);
    has_all_logs(&second, &node).await;
    assert_ne!(home.server().unwrap(), left_behind);
    let script = r#". "$0/env.sh" && STREAMS=logs "$1" status && test -d "$ARCHIVE_URL""#;
    let args = ["-c", script, home.0.path().to_str().unwrap(), env!("CARGO_BIN_EXE_fuelcast")];
    until_true("the status to be live", async || {
        let status = Process::of("/bin/sh".as_ref(), &args, &[]).ended().await;
        status.code == 0 && status.stdout.contains("live")
    })
    .await;
    second.stop().await;
    assert_eq!(home.server(), None);

    // What it has kept needs no node.
    node.misbehave(|_| Some(Fault::Status(500, "")));
    let third = home.start(&env);
    has_all_logs(&third, &node).await;
    third.stop().await;

    // The archive alone is a backup.
    node.behave();
    std::fs::remove_dir_all(home.0.path().join("nats")).unwrap();
    let restored = home.start(&env);
    has_all_logs(&restored, &node).await;
    restored.stop().await;
}
