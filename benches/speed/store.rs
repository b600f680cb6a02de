//! What the archive asks of its store, counted at an S3 that takes 40 ms a request, and what reads cost in memory.

use std::time::{Duration, Instant};

use fuelcast::internals::{SimChain, Traffic};
use fuelcast::records::{Id, Log, Output, Transaction};
use fuelcast::{Client, Filter};
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::Value;

use crate::chains::{self, Shape};
use crate::processes::memory_mib;
use crate::report::{Target, fact, number, row};
use crate::stage::Stage;
use crate::support::api::Served;
use crate::support::large_archive::uploads;
use crate::support::process::Process;
use crate::support::s3::TestS3;
use crate::support::{number_in, until_true};

const LATENCY: Duration = Duration::from_millis(40);
const ABSENT_OWNERS: u32 = 256;
const ABSENT_READERS: u32 = 40;
const LOG_BYTES: usize = 2 << 20;
const WALLET_PAGES: u32 = 1_700;
/// Of mainnet's largest stream.
const FILES: u32 = 15_000;
/// Two rounds of merges.
const CUTS: usize = 8;

/// Some streams with their archive.
struct ArchivedStreams {
    stage: Stage,
    streams: &'static str,
    env: Vec<(&'static str, String)>,
}

impl ArchivedStreams {
    async fn new(
        streams: &'static str,
        mut chain: SimChain,
        env: &[(&'static str, String)],
    ) -> Self {
        let stage = Stage::new(1).await;
        stage.swap(&mut chain);
        // The lease carries the status, so a short one shows sooner that a stream has settled.
        let usual =
            [("STREAMS", streams), ("AUDIT_BLOCKS_PER_MINUTE", "0"), ("LEASE_SECONDS", "3")];
        let usual = usual.map(|(name, value)| (name, value.to_owned()));
        Self { stage, streams, env: [&usual, env].concat() }
    }

    /// All but the last blocks of `chain`, which are empty, are on S3, and no publisher runs.
    async fn on_s3(streams: &'static str, mut chain: SimChain) -> (Self, TestS3) {
        chain.grow(15, Shape::Empty.traffic());
        let s3 = TestS3::start();
        let env = [&s3.env()[..], &[("RETENTION_BLOCKS", "10".into())]].concat();
        let archived = Self::new(streams, chain, &env).await;
        archived.publisher().await.stop().await;
        *s3.bucket.latency.lock() = LATENCY;
        s3.take_requests();
        (archived, s3)
    }

    fn start(&self, args: &[&str]) -> Process {
        self.stage.start(args, &Vec::from_iter(self.env.iter().map(|(name, it)| (*name, &**it))))
    }

    async fn publisher(&self) -> Process {
        let publisher = self.start(&["run"]);
        self.settled().await;
        publisher
    }

    /// Waits until each stream is at the tip, and has nothing left to archive.
    async fn settled(&self) {
        let (buckets, tip) = (&self.stage.buckets, self.stage.node.with_chain(|chain| chain.tip()));
        for stream in self.streams.split(',') {
            loop {
                let (at, lease) = (buckets.checkpoint(stream).await, buckets.lease(stream).await);
                let (archive, status) = (&at["archive"], &lease["status"]);
                let held = &archive["contents"]["held"][0];
                if status["block_number"] == tip
                    && status["archive"]["window_percent"].as_u64().is_some_and(|full| full < 140)
                    && held["from"] == archive["start"]
                    && held["to"].as_u64().map(|to| to + 1) == at["first_block"].as_u64()
                {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }

    /// A new process with nothing in its caches, and a client of it.
    async fn cold_service(&self) -> (Served, Client) {
        let served = Served::of(self.start(&["serve"])).await;
        (served, Client::connect(&self.stage.servers[0].url()).await.unwrap())
    }
}

fn gets(count: usize) -> (f64, String) {
    (count as f64, format!("{count} GETs"))
}

fn gets_in(count: usize, time: Duration) -> (f64, String) {
    (count as f64, format!("{count} GETs, {} s", number(time.as_secs_f64())))
}

async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let started = Instant::now();
    (work.await, started.elapsed())
}

async fn filtered_reads() {
    let blocks = (number_in("BENCH_RECORDS").unwrap_or(400_000) / 400) as u32;
    let chain = Shape::Mainnet.chain(blocks);
    let (last, wanted) = (chain.tip(), chains::sample::<Transaction>(&chain, blocks / 2, |_| true));
    let (archived, s3) = ArchivedStreams::on_s3("transactions,outputs", chain).await;
    let replay = async |arguments: &[&str]| {
        let (_service, to) = (archived.cold_service().await, last.to_string());
        let tail = [&["tail", "--json", "--from", "0", "--to", &to], arguments].concat();
        let (ended, time) = timed(archived.stage.start(&tail, &[]).ended()).await;
        assert_eq!(ended.code, 0, "{}", ended.stderr);
        (s3.take_reads().0, time)
    };
    let [outputs, transactions] = [replay(&["outputs"]).await, replay(&["transactions"]).await];
    let (reads, time) = replay(&["outputs", "--with-transactions"]).await;
    row(
        "`outputs` `--with-transactions`, beside reading both streams",
        gets_in(reads, time),
        gets_in(outputs.0 + transactions.0, outputs.1 + transactions.1),
        Target::AtMost(3.0),
    );

    let absent = async |client: &Client, reader: u32| {
        let owner = |number: u32| format!("0x{reader:032x}{number:032x}").parse::<Id>().unwrap();
        let filter = Filter::<Output>::all().owner_in((1..=ABSENT_OWNERS).map(owner));
        assert_eq!(client.read(filter, 0..=last).await.unwrap(), []);
    };
    let (service, client) = archived.cold_service().await;
    let (time, (reads, ranges)) = (timed(absent(&client, 1)).await.1, s3.take_reads());
    row(
        &format!("{ABSENT_OWNERS} owners that never appear, beside their distinct ranges"),
        gets_in(reads, time),
        gets(ranges),
        Target::AtMost(1.0),
    );
    let time = timed(absent(&client, 1)).await.1;
    fact("the same again", gets_in(s3.take_reads().0, time).1);
    drop(service);

    let lookup = async |client: &Client| {
        let filter = Filter::<Output>::all().tx_id(wanted.tx_id);
        let (found, time) = timed(client.read(filter, 0..=last)).await;
        assert_eq!(found.unwrap().len(), wanted.outputs_count as usize);
        let ms = time.as_secs_f64() * 1e3;
        (ms, format!("{} ms", number(ms)))
    };
    let (service, client) = archived.cold_service().await;
    let alone = lookup(&client).await;
    fact("one transaction's `outputs` by its id", format!("{} GETs", s3.take_reads().0));
    drop(service);
    let (_service, client) = archived.cold_service().await;
    let crowd = join_all((1..=ABSENT_READERS).map(|reader| absent(&client, reader)));
    let ((_, time), beside) = tokio::join!(timed(crowd), async {
        tokio::time::sleep(LATENCY).await;
        lookup(&client).await
    });
    let (reads, ranges) = s3.take_reads();
    row(
        &format!("{ABSENT_READERS} readers of such owners at once, beside their distinct ranges"),
        gets_in(reads, time),
        gets(ranges),
        Target::AtMost(1.0),
    );
    row("that transaction's `outputs` meanwhile, beside alone", beside, alone, Target::None);
}

async fn huge_blocks() {
    for logs in [16, 48] {
        let mut chain = chains::opening();
        chain.grow(1, Traffic::Logs(logs, LOG_BYTES));
        let height = chain.tip();
        let (archived, s3) = ArchivedStreams::on_s3("logs", chain).await;
        let (_service, client) = archived.cold_service().await;
        let (found, time) = timed(client.read(Filter::<Log>::all(), height..=height)).await;
        assert_eq!(found.unwrap().len(), usize::from(logs));
        let (reads, ranges) = s3.take_reads();
        row(
            &format!("a block with {logs} logs of 2 MiB, beside its distinct ranges"),
            gets_in(reads, time),
            gets(ranges),
            Target::AtMost(1.0),
        );
    }
}

/// The archive is in a folder, whose reads block threads.
pub async fn memory_under_wallet_pages() {
    let (folder, mut chain) = (tempfile::tempdir().unwrap(), chains::opening());
    chain.grow(200, Traffic::Trades(10));
    let url = folder.path().to_str().unwrap().to_owned();
    let env = [("ARCHIVE_URL", url), ("RETENTION_BLOCKS", "10".into())];
    let archived = ArchivedStreams::new("transactions,inputs,outputs", chain, &env).await;
    archived.publisher().await.stop().await;
    let publisher = archived.publisher().await;
    until_true("readiness", async || publisher.get("/readyz").await.0 == 200).await;
    let client = &Client::connect(&archived.stage.servers[0].url()).await.unwrap();
    let peak_after = async |pages: u32| {
        let page = async |number: u32| {
            let page = client.activity_page(SimChain::trader(1 + number % 50), .., 20, None).await;
            page.unwrap().records.len()
        };
        let rows = stream::iter(0..pages).map(page).buffer_unordered(16);
        assert!(rows.collect::<Vec<_>>().await.iter().sum::<usize>() >= pages as usize);
        let mib = memory_mib(publisher.id(), "VmHWM").unwrap();
        (mib, format!("{mib:.0} MiB"))
    };
    let (idle, tenth) = (peak_after(0).await, peak_after(WALLET_PAGES / 10).await);
    row(
        &format!("the peak memory of `run` after {WALLET_PAGES} wallet pages, beside a tenth"),
        peak_after(WALLET_PAGES - WALLET_PAGES / 10).await,
        tenth,
        Target::AtMost(1.2),
    );
    fact("before the first", idle.1);
}

/// With the usual window. All that is uploaded counts as a list, but for Parquet files and the index.
pub async fn lists() {
    let (s3, mut chain) = (TestS3::start(), Shape::Empty.chain(FILES - 1));
    chain.grow(210, Shape::Mainnet.traffic());
    chain.serve_from(FILES);
    let archived = ArchivedStreams::new("receipts", chain, &s3.env()).await;
    let publisher = archived.publisher().await;
    s3.has_head_of(&archived.stage.buckets, "receipts").await;
    publisher.stop().await;
    s3.put_files_below("fuel_receipts_0_1", FILES);
    let (stage, _publisher) = (&archived.stage, archived.start(&["run"]));
    stage.buckets.checkpoint_where("receipts", "padded", |at| at["archive"]["start"] == 0).await;
    let number_at = |at: &Value, pointer| at.pointer(pointer).unwrap().as_u64().unwrap();
    let cut = async || {
        let first_block = number_at(&stage.buckets.checkpoint("receipts").await, "/first_block");
        loop {
            stage.node.with_chain(|chain| chain.grow(6, Shape::Mainnet.traffic()));
            archived.settled().await;
            let at = stage.buckets.checkpoint("receipts").await;
            if number_at(&at, "/first_block") > first_block {
                return ["serial", "bytes"]
                    .map(|name| at["archive"]["contents"][name].as_f64().unwrap());
            }
        }
    };
    // The first commits split the catalog.
    cut().await;
    let [first_serial, first_bytes] = cut().await;
    s3.take_requests();
    let mut now = [first_serial, first_bytes];
    for _ in 0..CUTS {
        now = cut().await;
    }
    let (requests, commits, added) =
        (s3.take_requests(), now[0] - first_serial, now[1] - first_bytes);
    let bytes = |part| uploads(&requests, part).1 as f64;
    let (data, cuts) = (bytes("/data/") + bytes("/index/"), CUTS as f64);
    let megabytes = |bytes: f64| (bytes, format!("{} MB", number(bytes / 1e6)));
    let lists = megabytes((bytes("/") - data) / cuts);
    row(
        "lists uploaded for each cut of `receipts` at 15,000 files, beside the data that it adds",
        lists.clone(),
        megabytes(added / cuts),
        Target::AtMost(1.0),
    );
    row(
        "the same, beside the data uploaded, merges included",
        lists,
        megabytes(data / cuts),
        Target::AtMost(1.0),
    );
    fact("of those lists, the manifest", megabytes(bytes("/manifest") / cuts).1);
    fact(
        "the catalog, for each commit",
        format!(
            "{} MB, at {} commits a cut",
            number(bytes("/catalogs/") / commits / 1e6),
            number(commits / cuts)
        ),
    );
}

pub async fn reads() {
    filtered_reads().await;
    huge_blocks().await;
}
