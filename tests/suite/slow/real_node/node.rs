//! Starts the fuel-core that `tests/real-node` builds.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

pub struct RealNode {
    pub url: String,
    pub producer: String,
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
        let (url, producer) =
            line.split_once(' ').map(|(url, producer)| (url.into(), producer.into())).unwrap();
        Self {
            url,
            producer,
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            process,
        }
    }

    pub async fn query(&self, query: &str) -> Value {
        let request =
            self.http.post(format!("{}/v1/graphql", self.url)).json(&json!({ "query": query }));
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
