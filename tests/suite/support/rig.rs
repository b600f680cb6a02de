//! A nats-server and a simulated node, for the real binary to run between.

use std::collections::BTreeMap;

use fuelcast::internals::{SimChain, Traffic, streams};
use tempfile::TempDir;

use super::buckets::{Buckets, Contents};
use super::nats::Nats;
use super::node::{self, TestNode};
use super::process::{Ended, Env, Process};
use super::services::{Services, is_over_url};

/// For a publisher that must keep its streams through any stall of a busy machine. A clean stop still frees them.
pub const LONG_LEASE: (&str, &str) = ("LEASE_SECONDS", "60");

pub struct Rig {
    pub servers: Vec<Nats>,
    pub node: TestNode,
    pub buckets: Buckets,
    /// The streams that the publisher runs, and that are waited for.
    pub streams: Vec<&'static str>,
    pub folder: TempDir,
    /// Given to every process.
    pub env: Vec<(&'static str, String)>,
    /// Set if the client and its commands read through a service's URL.
    pub services: Option<Services>,
}

pub fn all_streams() -> Vec<&'static str> {
    streams::ALL.iter().map(|stream| stream.name).collect()
}

/// What is planted in a stream whose keys have several tokens.
pub struct Planted {
    pub wrong: String,
    pub missing: String,
    pub stray: String,
}

impl Rig {
    pub async fn new(blocks: u32, streams: &[&'static str]) -> Self {
        Self::with(vec![Nats::start().await], node::chain(1, blocks), streams).await
    }

    /// With enough records that a test can strike in the middle of writing them. The tip is 61.
    pub async fn busy(servers: Vec<Nats>, streams: &[&'static str]) -> Self {
        let mut chain = node::chain(1, 1);
        chain.grow(60, Traffic::Transfers(40));
        Self::with(servers, chain, streams).await
    }

    pub async fn with(servers: Vec<Nats>, chain: SimChain, streams: &[&'static str]) -> Self {
        let buckets = Buckets::connect(&urls(&servers)).await;
        let rig = Self {
            servers,
            node: TestNode::serve(chain).await,
            buckets,
            streams: streams.to_vec(),
            folder: TempDir::new().unwrap(),
            env: Vec::new(),
            services: is_over_url().then(Services::default),
        };
        rig.write_env_file("");
        rig
    }

    pub fn nats(&mut self) -> &mut Nats {
        &mut self.servers[0]
    }

    pub fn env_file(&self) -> String {
        self.folder.path().join("fuelcast.env").to_str().unwrap().to_owned()
    }

    pub fn write_env_file(&self, text: &str) {
        std::fs::write(self.env_file(), text).unwrap();
    }

    /// A later entry of `env` wins.
    pub fn variables(&self, env: Env) -> BTreeMap<String, String> {
        let (nats, streams, env_file) =
            (urls(&self.servers), self.streams.join(","), self.env_file());
        let replicas = self.servers.len().to_string();
        let usual = [
            ("FUEL_NODE_URL", self.node.url.as_str()),
            ("NATS_URL", &nats),
            ("NATS_REPLICAS", &replicas),
            ("STREAMS", &streams),
            ("ENV_FILE", &env_file),
            ("LEASE_SECONDS", "2"),
            ("HTTP_ADDR", "127.0.0.1:0"),
            ("SERVE_ADDR", "127.0.0.1:0"),
            ("AUDIT_BLOCKS_PER_MINUTE", "0"),
        ];
        let own = self.env.iter().map(|(name, value)| (*name, &**value));
        usual
            .into_iter()
            .chain(own)
            .chain(env.iter().copied())
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect()
    }

    pub fn start(&self, args: &[&str], env: Env) -> Process {
        let program = env!("CARGO_BIN_EXE_fuelcast").as_ref();
        let only_reads = ["tail", "get", "mirror", "export", "changelog"].contains(&args[0]);
        match self.services.as_ref().filter(|_| only_reads) {
            Some(services) => {
                let url = services.url_for(self, env);
                let way = [("FUELCAST_URL", &*url), ("NATS_URL", "not to be used")];
                self.start_program(program, args, &[&way, env].concat())
            }
            None => self.start_program(program, args, env),
        }
    }

    /// What a client connects to.
    pub fn client_url(&self) -> String {
        self.services.as_ref().map_or_else(|| self.servers[0].url(), |it| it.url_for(self, &[]))
    }

    pub fn start_program(&self, program: &std::path::Path, args: &[&str], env: Env) -> Process {
        let variables = self.variables(env);
        Process::of(
            program,
            args,
            &variables.iter().map(|(name, value)| (&**name, &**value)).collect::<Vec<_>>(),
        )
    }

    /// Runs a module's source in Node.js as if it lay in `folder`, whose packages it then imports.
    pub fn start_script(&self, folder: &std::path::Path, source: &str, args: &[&str]) -> Process {
        let shell = r#"cd "$0" && exec node --input-type=module --eval "$@""#;
        let args = [&["-c", shell, folder.to_str().unwrap(), source, "--"], args].concat();
        self.start_program("/bin/sh".as_ref(), &args, &[("PATH", &std::env::var("PATH").unwrap())])
    }

    /// A command, run to its end.
    pub async fn command(&self, args: &[&str]) -> Ended {
        self.start(args, &[]).ended().await
    }

    /// What a command that succeeds prints with `--json`.
    pub async fn json(&self, args: &[&str]) -> serde_json::Value {
        let ended = self.command(&[args, &["--json"]].concat()).await;
        assert_eq!(ended.code, 0, "{}{}", ended.stdout, ended.stderr);
        ended.json()
    }

    pub fn run(&self, env: Env) -> Process {
        self.start(&["run"], env)
    }

    /// A publisher that has reached the tip.
    pub async fn running(&self, env: Env<'_>) -> Process {
        let publisher = self.run(env);
        self.caught_up().await;
        publisher
    }

    pub async fn verify(&self, args: &[&str]) -> Ended {
        self.start(&[&["verify"], args].concat(), &[]).ended().await
    }

    pub async fn caught_up(&self) {
        let tip = self.node.tip();
        for stream in &self.streams {
            let is_live = |at: &serde_json::Value| {
                at["block_number"] == tip
                    && at["republish"].is_null()
                    && at["paused"].is_null()
                    && at["catching_up"] == false
            };
            self.buckets.checkpoint_where(stream, &format!("at {tip}"), is_live).await;
        }
    }

    /// The records of the node's present chain.
    pub fn expected(&self, stream: &str, from: u32) -> Contents {
        let encode = streams::named(stream).unwrap().encode;
        let blocks = self.node.sim.with_chain(|chain| {
            (from..=chain.tip()).map(|height| chain.block(height).unwrap()).collect::<Vec<_>>()
        });
        let records = blocks.iter().flat_map(|block| encode(block).unwrap());
        records
            .map(|record| (record.key, String::from_utf8(record.value.into()).unwrap()))
            .collect()
    }

    /// Waits for the tip, and asserts that each bucket holds exactly the chain.
    pub async fn assert_exact(&self) {
        self.caught_up().await;
        for stream in &self.streams {
            let first_block =
                self.buckets.checkpoint(stream).await["first_block"].as_u64().unwrap();
            assert_same(
                stream,
                &self.buckets.contents(stream).await,
                &self.expected(stream, first_block as u32),
            );
        }
    }

    /// A wrong value, a missing key and a stray key, at the first heights from `heights` that have records.
    pub async fn plant(&self, stream: &str, heights: [u32; 3]) -> Planted {
        let (kv, stored) = (self.buckets.kv(stream).await, self.buckets.contents(stream).await);
        let key_from = |height| {
            let later = stored.keys().filter(|key| super::buckets::height(key) >= height);
            later.min_by_key(|key| super::buckets::height(key)).unwrap().clone()
        };
        let planted = Planted {
            wrong: key_from(heights[0]),
            missing: key_from(heights[1]),
            stray: format!("{}.stray", heights[2]),
        };
        kv.put(&planted.wrong, "{\"amount\":\"1\"}".into()).await.unwrap();
        kv.delete(&planted.missing).await.unwrap();
        kv.put(&planted.stray, "{}".into()).await.unwrap();
        planted
    }
}

fn urls(servers: &[Nats]) -> String {
    servers.iter().map(Nats::url).collect::<Vec<_>>().join(",")
}

#[track_caller]
pub fn assert_same(stream: &str, stored: &Contents, expected: &Contents) {
    let differing =
        stored.keys().chain(expected.keys()).filter(|key| stored.get(*key) != expected.get(*key));
    let shown: Vec<_> =
        differing.take(3).map(|key| (key, stored.get(key), expected.get(key))).collect();
    assert!(shown.is_empty(), "{stream} differs, as (key, stored, expected): {shown:#?}");
}
