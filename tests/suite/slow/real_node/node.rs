//! Starts the fuel-core that `tests/real-node` builds.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::http_client;

pub struct RealNode {
    pub url: String,
    pub producer: String,
    pub parameters: fuel_tx::ConsensusParameters,
    http: reqwest::Client,
    process: Child,
}

impl RealNode {
    pub fn start(genesis: &Value) -> Self {
        let program = std::env::var("REAL_NODE_BIN")
            .expect("REAL_NODE_BIN is not set: use scripts/test --all");
        let mut process = Command::new(program)
            .arg(genesis.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next()
            .expect("the node did not start")
            .unwrap();
        let mut words = line.splitn(3, ' ');
        Self {
            url: words.next().unwrap().into(),
            producer: words.next().unwrap().into(),
            parameters: serde_json::from_str(words.next().unwrap()).unwrap(),
            http: http_client(),
            process,
        }
    }

    pub async fn query(&self, query: &str) -> Value {
        self.ask(&json!({ "query": query })).await
    }

    pub async fn ask(&self, request: &Value) -> Value {
        let request = self.http.post(format!("{}/v1/graphql", self.url)).json(request);
        let mut reply: Value = request.send().await.unwrap().json().await.unwrap();
        assert!(reply["errors"].is_null(), "{}", reply["errors"]);
        reply["data"].take()
    }

    pub async fn tip(&self) -> u32 {
        self.query("{ chain { latestBlock { height } } }").await["chain"]["latestBlock"]["height"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Gives it a block of its own, also if the pool would refuse it.
    pub fn force(&self, tx: &fuel_tx::Transaction) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{}", json!(tx)).unwrap();
    }

    /// Makes empty blocks. Two nodes that use different times make different ones.
    pub async fn produce(&self, blocks: u32, unix_time: u64) {
        let tai64 = (1 << 62) + 10 + unix_time;
        self.query(&format!(r#"mutation {{ produceBlocks(blocksToProduce: "{blocks}", startTimestamp: "{tai64}") }}"#)).await;
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
