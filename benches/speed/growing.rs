//! A list of 5,000 addresses: what it costs when none matches, and when one is added.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use fuelcast::records::Id;
use sha2::{Digest, Sha256};

use crate::chains::Shape;
use crate::report::{Samples, Target, number, row, runs};
use crate::stage::Stage;
use crate::support::api::Served;
use crate::support::buckets::Buckets;
use crate::support::number_in;
use crate::support::process::Env;
use crate::support::proxy::Proxy;

const LIST: u32 = 5_000;
/// The first rank in the list. About three of a block's hundred trades are then the list's.
const LIST_FROM: u32 = 10_000;
const OUTPUTS_A_BLOCK: u64 = 400;

/// The simulated trader of this rank, who trades about `1 / rank` as often as the first. None has a rank above a million.
pub fn trader(rank: u32) -> Id {
    Id(Sha256::new().chain_update("trader").chain_update(rank.to_be_bytes()).finalize().into())
}

/// Waits until a stream has all blocks up to `tip`, in its window and its archive.
pub async fn whole(buckets: &Buckets, stream: &str, tip: u32) {
    loop {
        let at = buckets.checkpoint(stream).await;
        let held = &at["archive"]["contents"]["held"][0];
        let is_archived =
            held["from"] == 0 && held["to"].as_u64().map(|to| to + 1) >= at["first_block"].as_u64();
        if at["block_number"] == tip && (is_archived || at["first_block"] == 0) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

struct Bench {
    stage: Stage,
    to: String,
}

impl Bench {
    fn path(&self, name: &str) -> PathBuf {
        self.stage.folder.path().join(name)
    }

    /// `--filter`'s value for a file of these traders.
    fn list(&self, ranks: impl Iterator<Item = u32>) -> String {
        let text: String = ranks.map(|rank| format!("{}\n", trader(rank))).collect();
        std::fs::write(self.path("list"), text).unwrap();
        format!("owner=@{}", self.path("list").display())
    }

    /// Milliseconds, and what it has printed.
    async fn run(&self, args: &[&str], env: Env<'_>) -> (f64, String) {
        let started = Instant::now();
        let mut process = self.stage.start(&[args, &["--to", &self.to, "--json"]].concat(), env);
        while process.is_running() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let (time, ended) = (started.elapsed(), process.ended().await);
        assert_eq!(ended.code, 0, "{}", ended.stderr);
        (time.as_secs_f64() * 1e3, ended.stdout)
    }

    /// Brings the mirror or the cursor file of this name up to date. Returns milliseconds, and how many records of `owner` it has got.
    async fn follow(
        &self,
        is_mirror: bool,
        name: &str,
        filter: &str,
        owner: Id,
        env: Env<'_>,
    ) -> (f64, usize) {
        let path = self.path(name).display().to_string();
        if is_mirror {
            let (ms, printed) = self
                .run(&["mirror", &format!("sqlite://{path}"), "outputs", "--filter", filter], env)
                .await;
            let report: serde_json::Value = serde_json::from_str(&printed).unwrap();
            return (ms, report["tables"][0]["rows_written"].as_u64().unwrap() as usize);
        }
        let (ms, printed) =
            self.run(&["tail", "outputs", "--cursor", &path, "--filter", filter], env).await;
        (ms, printed.lines().filter(|line| line.contains(&owner.to_string())).count())
    }

    async fn adding(&self, way: &str, env: Env<'_>) {
        let list = || LIST_FROM..LIST_FROM + LIST;
        for (is_mirror, what) in [(true, "a mirror"), (false, "a cursor file")] {
            let before = format!("{what} {way}");
            self.follow(is_mirror, &before, &self.list(list()), Id::default(), env).await;
            for rank in [2_000, 50] {
                let (owner, mut own, mut alone, mut found) =
                    (trader(rank), Samples::default(), Samples::default(), 0);
                for run in 0..runs() {
                    let name = format!("{before} {rank} {run}");
                    std::fs::copy(self.path(&before), self.path(&name)).unwrap();
                    let added = self
                        .follow(is_mirror, &name, &self.list(list().chain([rank])), owner, env)
                        .await;
                    let by_itself = self
                        .follow(
                            is_mirror,
                            &format!("{name} alone"),
                            &format!("owner={owner}"),
                            owner,
                            env,
                        )
                        .await;
                    assert_eq!(added.1, by_itself.1);
                    own.add(added.0);
                    alone.add(by_itself.0);
                    found = added.1;
                }
                let work = format!(
                    "adding an address with {found} outputs to the 5,000 of {what}, {way}, beside reading it alone"
                );
                row(&work, own.shown(" ms"), alone.shown(" ms"), Target::AtMost(2.0));
            }
        }
    }
}

pub async fn all() {
    let stage = Stage::new(1).await;
    let blocks = (number_in("BENCH_RECORDS").unwrap_or(1_000_000) / OUTPUTS_A_BLOCK) as u32;
    let mut chain = Shape::Mainnet.chain(blocks);
    let (tip, window) = (chain.tip(), (blocks / 50).max(1).to_string());
    stage.swap(&mut chain);
    let bench = Bench { stage, to: tip.to_string() };
    let archive = bench.path("archive").display().to_string();
    let env = [
        ("STREAMS", "outputs"),
        ("ARCHIVE_URL", &archive),
        ("RETENTION_BLOCKS", &window),
        ("AUDIT_BLOCKS_PER_MINUTE", "0"),
    ];
    let _publisher = bench.stage.start(&["run"], &env);
    whole(&bench.stage.buckets, "outputs", tip).await;
    let served = Served::of(bench.stage.start(&["serve"], &env)).await;

    let megabytes = |bytes: usize| (bytes as f64, format!("{} MB", number(bytes as f64 / 1e6)));
    let stream = bench.run(&["tail", "outputs"], &[]).await.1.len();
    let ways = [
        ("over NATS", "NATS_URL", bench.stage.servers[0].url()),
        ("over a URL", "FUELCAST_URL", served.url.clone()),
    ];
    for (way, variable, url) in ways {
        let (link, absent) =
            (Proxy::to(&url, u32::MAX).await, bench.list(2_000_000..2_000_000 + LIST));
        let printed =
            bench.run(&["tail", "outputs", "--filter", &absent], &[(variable, &link.url)]).await.1;
        assert!(printed.contains(&bench.to) && !printed.contains("record"));
        let work = format!(
            "5,000 addresses that match nothing, {way}: the client's bytes both ways, beside the stream's"
        );
        row(&work, megabytes(link.bytes()), megabytes(stream), Target::AtMost(0.1));
        bench.adding(way, &[(variable, &url)]).await;
    }
}
