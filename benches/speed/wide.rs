//! Reads history of unusual shapes through each interface, beside the least that the work could cost.
//!
//! That least is decoding the matching records from the archive's files in this process, parsing each once, and what
//! the interface takes to read one empty block.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use fuelcast::internals::{
    ArchiveQuery, ArchivedBlocks, Deployment, DirectReader, Pattern, SimChain, Traffic, streams,
};
use fuelcast::records::{Id, Log, Output};
use fuelcast::{Client, Event, Filter, HeightRange, Query, Start};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::chains::{Shape, opening};
use crate::growing::{trader, whole};
use crate::processes::{cpu_seconds, own_cpu_seconds};
use crate::report::{Samples, Target, number, row, runs};
use crate::stage::Stage;
use crate::support::api::Served;
use crate::support::number_in;
use crate::support::s3::TestS3;

const STREAMS: [&str; 3] = ["transactions", "outputs", "logs"];
const OUTPUTS_A_BLOCK: u64 = 400;
const QUIET_BLOCKS_A_BUSY_ONE: u32 = 100;
const CONTRACTS: u32 = 2_000;
const HUGE_LOGS: u32 = 16;
const LOG_BYTES: usize = 2 << 20;
const S3_LATENCY: Duration = Duration::from_millis(40);
/// The catalog, the index's list of pages, a page of it, a file's directory and a row group each need the one before.
const LEAST_ROUND_TRIPS: u32 = 5;

#[derive(Clone)]
struct Work {
    name: &'static str,
    stream: &'static str,
    /// With none, all records are wanted. They are owners of outputs, or contracts of logs.
    ids: Vec<Id>,
    heights: RangeInclusive<u32>,
    with_transactions: bool,
}

impl Work {
    fn token(&self) -> &'static str {
        if self.stream == "logs" { "contract_id" } else { "owner" }
    }

    fn id_list(&self) -> String {
        Vec::from_iter(self.ids.iter().map(Id::to_string)).join(",")
    }

    /// The typed query, and its first stream's pattern.
    fn query(&self) -> (Query, String) {
        let (logs, outputs, ids) =
            (Filter::<Log>::all(), Filter::<Output>::all(), self.ids.clone());
        let (logs, outputs) = match ids.is_empty() {
            true => (logs, outputs),
            false => (logs.contract_in(ids.clone()), outputs.owner_in(ids)),
        };
        let (pattern, query) = match self.stream {
            "logs" => (logs.pattern(), Query::new().stream(logs)),
            _ => (outputs.pattern(), Query::new().stream(outputs)),
        };
        let query = if self.with_transactions { query.with_transactions() } else { query };
        (query.heights(self.heights.clone()), pattern)
    }
}

#[derive(Clone, Copy)]
enum Interface {
    Tail,
    Rust,
    /// Server-sent events as a browser gets them, which are only counted.
    Events,
    TypeScript,
}

fn contract(number: u32) -> Id {
    trader(2_000_000 + number)
}

/// The chain, and the works that read it.
fn chain(busy_blocks: u32) -> (SimChain, Vec<Work>) {
    let mut chain = opening();
    chain.compress();
    let mut add = |grow: &dyn Fn(&mut SimChain)| {
        let from = chain.tip() + 1;
        grow(&mut chain);
        from..=chain.tip()
    };
    let quiet = add(&|it| it.grow(busy_blocks * QUIET_BLOCKS_A_BUSY_ONE, Shape::Empty.traffic()));
    let busy = add(&|it| it.grow(busy_blocks, Shape::Mainnet.traffic()));
    let logs = vec![(1, vec![7; 100]); 20];
    let many = add(&|it| (0..CONTRACTS).for_each(|at| it.grow_with_logs(contract(at), &logs)));
    let huge = add(&|it| it.grow(HUGE_LOGS, Traffic::Log(LOG_BYTES)));
    add(&|it| it.grow(15, Shape::Empty.traffic()));

    let work = |name, stream, ids: &[Id], heights: &RangeInclusive<u32>, with_transactions| Work {
        name,
        stream,
        ids: ids.into(),
        heights: heights.clone(),
        with_transactions,
    };
    let (all, half) = (0..=*huge.end(), Vec::from_iter((0..CONTRACTS).step_by(2).map(contract)));
    let works = vec![
        work("one empty block", "logs", &[], &(*quiet.start()..=*quiet.start()), false),
        work("all outputs of busy blocks", "outputs", &[], &busy, false),
        work("the busiest address", "outputs", &[trader(1)], &all, false),
        work("the busiest address with transactions", "outputs", &[trader(1)], &all, true),
        work("a rare address with transactions", "outputs", &[trader(500)], &all, true),
        work("the logs of a quiet stretch", "logs", &[], &quiet, false),
        work("1,000 of 2,000 contracts", "logs", &half, &many, false),
        work("logs of 2 MiB", "logs", &[], &huge, false),
    ];
    (chain, works)
}

struct Bench {
    stage: Stage,
    deployment: Deployment,
    served: Served,
    publisher: u32,
}

impl Bench {
    /// What `work` returns, and the milliseconds of CPU time that it takes in all processes.
    async fn cpu_of<T>(&self, work: impl Future<Output = T>) -> (T, f64) {
        let servers = [self.publisher, self.served.process.id(), self.stage.servers[0].id()];
        let now = || own_cpu_seconds() + servers.map(cpu_seconds).iter().sum::<f64>();
        let before = now();
        (work.await, (now() - before) * 1e3)
    }

    /// The keys of the records, each of which is parsed.
    async fn decoded(&self, stream: &str, keys: Pattern, work: &Work) -> Vec<String> {
        let stream = streams::named(stream).unwrap();
        let archive = self.deployment.archive(*stream).unwrap().unwrap();
        let reader = DirectReader { archive, reader: self.deployment.store(stream) };
        let heights = HeightRange { from: *work.heights.start(), to: *work.heights.end() };
        let query = ArchiveQuery::new(heights, keys);
        let (mut blocks, mut keys) =
            (ArchivedBlocks::new(std::sync::Arc::new(reader), query), vec![]);
        while let Some((_, records)) = blocks.next().await.unwrap() {
            for record in records {
                serde_json::from_slice::<Value>(&record.value).unwrap();
                keys.push(record.name);
            }
        }
        keys
    }

    /// Returns how many records the work has.
    async fn least(&self, work: &Work) -> usize {
        let keys = self.decoded(work.stream, work.query().1.into(), work).await;
        if !work.with_transactions {
            return keys.len();
        }
        let tokens = streams::named("transactions").unwrap().tokens;
        let ids: BTreeSet<_> =
            keys.iter().map(|key| key.split('.').nth(2).unwrap().into()).collect();
        let touched = Pattern::new(vec![None; tokens.len()]).narrowed(2, ids);
        keys.len() + self.decoded("transactions", touched, work).await.len()
    }

    /// Returns how many records it has got. `url` is NATS's or a service's.
    async fn read(&self, interface: Interface, url: &str, work: &Work) -> usize {
        let [from, to] = [work.heights.start(), work.heights.end()].map(u32::to_string);
        let count = |text: &[u8]| memchr::memmem::find_iter(text, r#"{"event":"record""#).count();
        let filter = (!work.ids.is_empty()).then(|| format!("{}={}", work.token(), work.id_list()));
        match interface {
            Interface::Tail => {
                let mut args = vec!["tail", work.stream, "--json", "--from", &from, "--to", &to];
                args.extend(filter.iter().flat_map(|filter| ["--filter", filter]));
                args.extend(work.with_transactions.then_some("--with-transactions"));
                let variable = if url.starts_with("http") { "FUELCAST_URL" } else { "NATS_URL" };
                let ended = self.stage.start(&args, &[(variable, url)]).ended().await;
                assert_eq!(ended.code, 0, "{}", ended.stderr);
                count(ended.stdout.as_bytes())
            }
            Interface::Rust => {
                let client = Client::connect(url).await.unwrap();
                let events = client.follow(&work.query().0, Start::First).await.unwrap();
                let add =
                    async |sum, event| Ok(sum + usize::from(matches!(event, Event::Record(_))));
                events.try_fold(0, add).await.unwrap()
            }
            Interface::Events => {
                let form = format!(
                    "streams={}&from_block={from}&to_block={to}&with_transactions={}&{}",
                    work.stream,
                    work.with_transactions,
                    filter.unwrap_or_default()
                );
                let answer = self.served.http.post(format!("{url}/subscribe")).body(form).send();
                count(&answer.await.unwrap().error_for_status().unwrap().bytes().await.unwrap())
            }
            Interface::TypeScript => {
                let filter = filter.map_or(json!({}), |_| json!({ work.token(): work.ids }));
                let options = json!({
                    "filter": filter,
                    "from": work.heights.start(),
                    "to": work.heights.end(),
                    "withTransactions": work.with_transactions,
                });
                let mut node = tokio::process::Command::new("node");
                node.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/clients/typescript"));
                node.args(["--import", "tsx", "bench/reader.ts", url, work.stream]);
                let ran = node.arg(options.to_string()).output().await.unwrap();
                assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
                String::from_utf8_lossy(&ran.stdout).trim().parse().unwrap()
            }
        }
    }

    async fn read_a_folder(&self, works: &[Work]) {
        let (nats, url) = (self.stage.servers[0].url(), &self.served.url);
        let ways = [
            ("`tail` over NATS", Interface::Tail, &nats),
            ("`tail` over a URL", Interface::Tail, url),
            ("Rust over NATS", Interface::Rust, &nats),
            ("Rust over a URL", Interface::Rust, url),
            ("server-sent events", Interface::Events, url),
            ("TypeScript over HTTP", Interface::TypeScript, url),
            ("TypeScript over NATS", Interface::TypeScript, &nats),
        ];
        let mut starts = Vec::new();
        for (_, interface, url) in ways {
            // The first time fills caches, such as that of compiled TypeScript.
            self.read(interface, url, &works[0]).await;
            starts.push(self.cpu_of(self.read(interface, url, &works[0])).await.1);
        }
        for work in &works[1..] {
            for ((way, interface, url), start) in ways.iter().zip(&starts) {
                let (mut own, mut least, mut records) = (Samples::default(), Samples::default(), 0);
                for _ in 0..runs() {
                    let (expected, decoding) = self.cpu_of(self.least(work)).await;
                    let (found, reading) = self.cpu_of(self.read(*interface, url, work)).await;
                    assert_eq!(found, expected, "{}, by {way}", work.name);
                    least.add(decoding + start);
                    own.add(reading);
                    records = found;
                }
                let name = format!("{}, {records} records: the CPU time of {way}", work.name);
                row(&name, own.shown(" ms"), least.shown(" ms"), Target::AtMost(3.0));
            }
        }
    }

    /// Each read has a new service, whose caches are empty.
    async fn read_s3(&self, works: &[Work], folder: &[(&str, &str)]) {
        let s3 = TestS3::start();
        let settings = s3.env();
        let on_s3 = Vec::from_iter(settings.iter().map(|(name, value)| (*name, &**value)));
        let (_, target) = on_s3.iter().find(|(name, _)| *name == "ARCHIVE_URL").unwrap();
        let copy = self.stage.start(&["archive", "copy", target], &[&on_s3, folder].concat());
        let copied = copy.ended().await;
        assert_eq!(copied.code, 0, "{}", copied.stderr);
        *s3.bucket.latency.lock() = S3_LATENCY;
        let on_s3 = [folder, &on_s3].concat();
        for work in &works[1..] {
            let mut ms = Vec::new();
            for env in [folder, &on_s3] {
                let served = Served::of(self.stage.start(&["serve"], env)).await;
                let started = Instant::now();
                s3.take_requests();
                self.read(Interface::Rust, &served.url, work).await;
                ms.push(started.elapsed().as_secs_f64() * 1e3);
            }
            let least = ms[0] + (S3_LATENCY * LEAST_ROUND_TRIPS).as_secs_f64() * 1e3;
            row(
                &format!("{}: the time of Rust over a URL from S3, beside a folder", work.name),
                (ms[1], format!("{} ms, {} GETs", number(ms[1]), s3.take_reads().0)),
                (least, format!("{} ms", number(least))),
                Target::AtMost(3.0),
            );
        }
    }
}

pub async fn all() {
    let (stage, busy_blocks) =
        (Stage::new(1).await, number_in("BENCH_RECORDS").unwrap_or(400_000) / OUTPUTS_A_BLOCK);
    let (mut chain, works) = chain(busy_blocks as u32);
    let (tip, archive) = (chain.tip(), stage.folder.path().join("archive"));
    stage.swap(&mut chain);
    let env = [
        ("STREAMS", &*STREAMS.join(",")),
        ("ARCHIVE_URL", archive.to_str().unwrap()),
        ("RETENTION_BLOCKS", "10"),
        ("AUDIT_BLOCKS_PER_MINUTE", "0"),
    ];
    let publisher = stage.start(&["run"], &env);
    for stream in STREAMS {
        whole(&stage.buckets, stream, tip).await;
    }
    // The archiver goes on to merge short files, which must not count as reading.
    let is_busy = async || {
        let before = cpu_seconds(publisher.id());
        tokio::time::sleep(Duration::from_secs(2)).await;
        cpu_seconds(publisher.id()) - before > 0.05
    };
    while is_busy().await {}
    let (served, deployment) =
        (Served::of(stage.start(&["serve"], &env)).await, stage.deployment(&env).await);
    let bench = Bench { stage, deployment, served, publisher: publisher.id() };
    bench.read_a_folder(&works).await;
    bench.read_s3(&works, &env).await;
}
