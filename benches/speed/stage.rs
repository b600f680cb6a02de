//! NATS and a simulated node, for the publisher or a baseline to run between.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::serve::ListenerExt;
use fuelcast::internals::{Deployment, Settings, SimChain, SimNode, streams};
use futures::StreamExt;
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::chains::{self, OPENING};
use crate::processes::memory_mib;
use crate::support::api::Served;
use crate::support::buckets::Buckets;
use crate::support::nats::Nats;
use crate::support::process::{Env, Process};
use crate::support::{until, until_true};

/// Only a page's query is this long.
const PAGE_QUERY_BYTES: usize = 500;

pub struct Stage {
    pub servers: Vec<Nats>,
    pub buckets: Buckets,
    pub node: SimNode,
    pub node_url: String,
    pub node_delay_ms: Arc<AtomicU64>,
    pub page_requests: Arc<AtomicU64>,
    pub folder: tempfile::TempDir,
    /// The `fuelcast` that it starts: `FUELCAST_BIN`, or else the one that was built with the benchmark.
    pub program: PathBuf,
    _node_server: AbortOnDropHandle<()>,
}

impl Stage {
    pub async fn new(replicas: usize) -> Self {
        let servers = if replicas == 1 { vec![Nats::start().await] } else { Nats::cluster().await };
        let (node, node_delay_ms, page_requests) = (
            SimNode::new(chains::opening()),
            Arc::<AtomicU64>::default(),
            Arc::<AtomicU64>::default(),
        );
        let shared = (node_delay_ms.clone(), page_requests.clone());
        let distance = move |request: Request, next: Next| {
            let (delay_ms, pages) = shared.clone();
            async move {
                let length: usize =
                    request.headers()["content-length"].to_str().unwrap().parse().unwrap();
                pages.fetch_add((length > PAGE_QUERY_BYTES).into(), Relaxed);
                if let delay_ms @ 1.. = delay_ms.load(Relaxed) {
                    tokio::time::sleep(Duration::from_millis(delay_ms)).await;
                }
                next.run(request).await
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (node_url, router) = (
            format!("http://{}/v1/graphql", listener.local_addr().unwrap()),
            node.router().layer(from_fn(distance)),
        );
        let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
        let server = AbortOnDropHandle::new(tokio::spawn(async {
            axum::serve(listener, router).await.unwrap()
        }));
        let (buckets, folder) =
            (Buckets::connect(&servers[0].url()).await, tempfile::tempdir().unwrap());
        std::fs::write(folder.path().join("env"), "").unwrap();
        Self {
            servers,
            buckets,
            node,
            node_url,
            node_delay_ms,
            page_requests,
            folder,
            program: std::env::var_os("FUELCAST_BIN")
                .unwrap_or(env!("CARGO_BIN_EXE_fuelcast").into())
                .into(),
            _node_server: server,
        }
    }

    fn variables(&self, env: Env) -> Vec<(String, String)> {
        let usual = [
            ("FUEL_NODE_URL", self.node_url.clone()),
            ("NATS_URL", self.servers[0].url()),
            ("NATS_REPLICAS", self.servers.len().to_string()),
            ("ENV_FILE", self.folder.path().join("env").display().to_string()),
            ("HTTP_ADDR", "127.0.0.1:0".into()),
            ("SERVE_ADDR", "127.0.0.1:0".into()),
        ];
        let given = env.iter().map(|(name, value)| (*name, value.to_string()));
        usual.into_iter().chain(given).map(|(name, value)| (name.into(), value)).collect()
    }

    pub fn start(&self, args: &[&str], env: Env) -> Process {
        self.start_program(&self.program, args, env)
    }

    /// With no output, which would take a third of the time to store.
    pub fn start_silenced(&self, args: &[&str]) -> Process {
        let shell = ["-c", r#"exec "$0" "$@" >/dev/null"#, self.program.to_str().unwrap()];
        self.start_program("/bin/sh".as_ref(), &[&shell, args].concat(), &[])
    }

    fn start_program(&self, program: &Path, args: &[&str], env: Env) -> Process {
        let variables = self.variables(env);
        let variables = Vec::from_iter(variables.iter().map(|(name, value)| (&**name, &**value)));
        Process::of(program, args, &variables)
    }

    /// A command's time, and its peak memory in MiB.
    pub async fn measure(&self, args: &[&str], env: Env<'_>) -> (Duration, f64) {
        let (started, mut peak) = (Instant::now(), 0.0);
        let mut process = self.start(args, env);
        until_true("the command", async || {
            peak = memory_mib(process.id(), "VmHWM").unwrap_or(peak);
            !process.is_running()
        })
        .await;
        let (time, ended) = (started.elapsed(), process.ended().await);
        assert_eq!(ended.code, 0, "{}", ended.stderr);
        (time, peak)
    }

    pub async fn deployment(&self, env: Env<'_>) -> Deployment {
        let settings = Settings::load(self.variables(env).into_iter().collect()).unwrap();
        Deployment::open(settings).await.unwrap()
    }

    /// Leaves the publisher's buckets, empty, and the node at the opening.
    pub async fn reset(&self) {
        std::fs::write(self.folder.path().join("env"), "").unwrap();
        self.node.with_chain(|chain| *chain = chains::opening());
        let deployment = self.deployment(&[]).await;
        until_true("JetStream", async || {
            self.buckets.jetstream.stream_names().next().await.is_none_or(|name| name.is_ok())
        })
        .await;
        for stream in self.buckets.nats_streams().await {
            self.buckets.jetstream.delete_stream(stream).await.unwrap();
        }
        for stream in streams::ALL {
            until("the buckets", async || deployment.store(stream).prepare().await.ok()).await;
        }
    }

    /// Lends `chain` to the node, or takes it back.
    pub fn swap(&self, chain: &mut SimChain) {
        self.node.with_chain(|served| std::mem::swap(served, chain));
    }

    /// The time from `begin` until that many streams have written a checkpoint that `is_done`.
    pub async fn time(
        &self,
        streams: usize,
        begin: impl FnOnce(),
        is_done: impl Fn(&Value) -> bool,
    ) -> Duration {
        let mut checkpoints = self
            .buckets
            .client
            .subscribe("$KV.fuel_checkpoints_0_1.last_published.*")
            .await
            .unwrap();
        self.buckets.client.request("$JS.API.INFO", "".into()).await.unwrap();
        let (mut done, started) = (BTreeSet::new(), Instant::now());
        begin();
        while done.len() < streams {
            let written = tokio::time::timeout(Duration::from_secs(120), checkpoints.next())
                .await
                .expect("no checkpoint came")
                .unwrap();
            if is_done(&serde_json::from_slice(&written.payload).unwrap()) {
                done.insert(written.subject.to_string());
            }
        }
        started.elapsed()
    }

    /// A publisher that waits at the opening, with its start behind it.
    pub async fn publisher(&self, env: Env<'_>) -> Process {
        self.reset().await;
        let publisher = self.start(&["run"], env);
        publisher.logs("is live").await;
        assert_eq!(self.buckets.checkpoint("outputs").await["block_number"], OPENING);
        publisher
    }

    /// Lends `chain` to the node, and returns how long that many streams take to have all of it.
    pub async fn catch_up(&self, streams: usize, chain: &mut SimChain) -> Duration {
        let tip = chain.tip();
        self.time(streams, || self.swap(chain), |checkpoint| checkpoint["block_number"] == tip)
            .await
    }

    /// Publishes the `logs` of `chain` with nearly all of them in an archive. Returns the publisher and a service.
    pub async fn archive_logs(&self, chain: &mut SimChain) -> (Process, Served) {
        self.swap(chain);
        let archive = self.folder.path().join("archive");
        let env = [
            ("STREAMS", "logs"),
            ("ARCHIVE_URL", archive.to_str().unwrap()),
            ("RETENTION_BLOCKS", "20"),
            ("AUDIT_BLOCKS_PER_MINUTE", "0"),
        ];
        let publisher = self.start(&["run"], &env);
        publisher.logs("is live").await;
        let is_whole = |at: Value| {
            let held = &at["archive"]["contents"]["held"][0];
            held["from"] == 0 && held["to"].as_u64().map(|to| to + 1) >= at["first_block"].as_u64()
        };
        while !is_whole(self.buckets.checkpoint("logs").await) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        (publisher, Served::of(self.start(&["serve"], &env)).await)
    }

    /// The time from a raise to `count` until its job is done on that many streams.
    pub async fn raise(
        &self,
        publisher: &Process,
        streams: usize,
        count: u64,
        settings: String,
    ) -> Duration {
        std::fs::write(self.folder.path().join("env"), settings).unwrap();
        self.time(
            streams,
            || publisher.signal(Signal::SIGHUP),
            |checkpoint| checkpoint["republish_count"] == count,
        )
        .await
    }
}
