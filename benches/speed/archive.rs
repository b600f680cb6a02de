//! The archive of a mainnet-shaped chain, first with a tenth of its records and then with all.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use fuelcast::internals::{SimChain, streams};
use fuelcast::records::{Id, Identifier, IdentifierKind, Output, Transaction};
use fuelcast::{Client, Filter, Start};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use crate::chains::{self, OPENING, Shape};
use crate::latency::{at_mainnets_pace, p99};
use crate::processes::memory_mib;
use crate::readers::beside;
use crate::report::{Samples, Target, fact, number, row, runs};
use crate::stage::Stage;
use crate::support::number_in;
use crate::support::process::Process;
use crate::{bare, duckdb, replay, serving};

/// Enough to fill the windows of the larger streams.
const LIVE_BLOCKS: u32 = 300;
const LATENCY_BLOCKS: u32 = 200;
const LOOKUPS: u32 = 9;
/// The window of `outputs` has at least this many.
const WINDOW_RECORDS: usize = 190_000;

/// What is looked up: transactions, and addresses that are rare.
struct Wanted {
    transactions: Vec<Id>,
    addresses: Vec<Id>,
    /// The last height that is searched.
    to: u32,
}

/// What is compared between the two sizes.
struct Costs {
    transaction_ms: Samples,
    address_ms: Samples,
    /// How many records each address has.
    address_records: Samples,
    correction_ms: Samples,
    rewritten_rows: f64,
    publisher_mib: f64,
    server_mib: f64,
}

struct Bench {
    stage: Stage,
    folder: PathBuf,
    raises: u64,
}

impl Bench {
    /// Returns once the publisher is live at the tip.
    async fn publisher(&self, start: u32, window: &str) -> Process {
        let (start, tip) = (start.to_string(), self.stage.node.with_chain(|chain| chain.tip()));
        let env = [
            ("ARCHIVE_URL", self.folder.to_str().unwrap()),
            ("START_BLOCK", &start),
            ("RETENTION_RECORDS", window),
            ("AUDIT_BLOCKS_PER_MINUTE", "0"),
        ];
        let publisher = self.stage.start(&["run"], &env);
        for stream in streams::ALL {
            let is_live = |at: &Value| {
                at["block_number"] == tip && at["archive"]["start"].as_u64() == start.parse().ok()
            };
            self.stage.buckets.checkpoint_where(stream.name, "live", is_live).await;
        }
        publisher
    }

    /// Waits for the backfill. Returns the archive's records and bytes.
    async fn whole(&self) -> [f64; 2] {
        let mut totals = [0.0; 2];
        for stream in streams::ALL {
            let contents = loop {
                let mut archive = self.stage.buckets.checkpoint(stream.name).await;
                let (first_block, held) = (
                    archive["first_block"].as_u64().unwrap(),
                    &archive["archive"]["contents"]["held"],
                );
                if held[0]["from"] == archive["archive"]["start"]
                    && held[0]["to"].as_u64() >= Some(first_block - 1)
                {
                    break archive["archive"]["contents"].take();
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            };
            totals = [
                totals[0] + contents["records"].as_f64().unwrap(),
                totals[1] + contents["bytes"].as_f64().unwrap(),
            ];
        }
        totals
    }

    async fn fill_windows(&self, publisher: &Process) {
        let tip = self.stage.node.with_chain(|chain| {
            chain.grow(LIVE_BLOCKS, Shape::Mainnet.traffic());
            chain.tip()
        });
        for stream in streams::ALL {
            self.stage
                .buckets
                .checkpoint_where(stream.name, "at the tip", |at| at["block_number"] == tip)
                .await;
        }
        publisher.at_rest().await;
    }

    fn manifest(&self) -> Vec<String> {
        let text =
            std::fs::read_to_string(self.folder.join("fuel_outputs_0_1/manifest.jsonl")).unwrap();
        text.lines().map(str::to_owned).collect()
    }

    fn data_files(&self) -> Vec<String> {
        let files = std::fs::read_dir(self.folder.join("fuel_outputs_0_1/data")).unwrap();
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
    }

    async fn costs(&mut self, publisher: &Process, wanted: &Wanted, corrected: u32) -> Costs {
        publisher.at_rest().await;
        let client = Client::connect(&self.stage.servers[0].url()).await.unwrap();
        let [mut transaction_ms, mut address_ms, mut address_records, mut correction_ms] =
            std::array::from_fn(|_| Samples::default());
        for (transaction, address) in wanted.transactions.iter().zip(&wanted.addresses) {
            let started = Instant::now();
            assert_eq!(client.transaction(*transaction).await.unwrap().unwrap().receipts.len(), 14);
            transaction_ms.add(started.elapsed().as_secs_f64() * 1e3);
            let started = Instant::now();
            let found = client.activity(*address, ..=wanted.to).await.unwrap().len();
            address_ms.add(started.elapsed().as_secs_f64() * 1e3);
            assert!(found > 0);
            address_records.add(found as f64);
        }
        let mut rewritten_rows = 0.0;
        for _ in 0..runs() {
            self.raises += 1;
            // The manifest may be behind by a merge, so the folder says which files are not new.
            let (count, before) = (self.raises, self.data_files());
            let raise = format!(
                "OUTPUTS_REPUBLISH_COUNT={count}\nOUTPUTS_REPUBLISH_STRATEGY=delete\nOUTPUTS_REPUBLISH_START_BLOCK={corrected}\nOUTPUTS_REPUBLISH_END_BLOCK={corrected}"
            );
            correction_ms
                .add(self.stage.raise(publisher, 1, count, raise).await.as_secs_f64() * 1e3);
            publisher.at_rest().await;
            let mut new = self.manifest();
            new.retain(|line| !before.iter().any(|name| line.contains(name)));
            assert_eq!(new.len(), 1, "one file is rewritten");
            rewritten_rows =
                serde_json::from_str::<Value>(&new[0]).unwrap()["rows"].as_f64().unwrap();
        }
        let [publisher_mib, server_mib] =
            [publisher.id(), self.stage.servers[0].id()].map(|id| memory_mib(id, "VmHWM").unwrap());
        Costs {
            transaction_ms,
            address_ms,
            address_records,
            correction_ms,
            rewritten_rows,
            publisher_mib,
            server_mib,
        }
    }
}

async fn bare_writer() -> Samples {
    let (stage, chain) = (Stage::new(1).await, Shape::Mainnet.chain(Shape::Mainnet.usual_blocks()));
    let (records, mut pipelined) =
        (chains::records(&chain, OPENING + 1..=chain.tip()), Samples::default());
    for _ in 0..runs() {
        pipelined.add_rate(chains::count(&records), bare::pipelined(&stage, &records).await);
    }
    pipelined
}

pub async fn all() {
    let records = number_in("BENCH_RECORDS").unwrap_or(100_000_000);
    let pipelined = bare_writer().await;
    let (stage, mut chain) = (Stage::new(1).await, chains::mainnet(records));
    let tenth = (records / chains::mainnet_block_records() / 10) as u32;
    let (start, to) = (chain.tip() - tenth, chain.tip() - tenth / 10);
    let common: HashSet<Id> = (1..=100_000).map(SimChain::trader).collect();
    // Other ones for each size, so that no cache helps.
    let [first, second] = [1, 2].map(|offset| {
        let heights = (0..LOOKUPS).map(|step| start + offset + step * (tenth / (LOOKUPS + 2)));
        let is_rare = |touched: &Identifier| {
            touched.kind == IdentifierKind::Address && !common.contains(&touched.id)
        };
        Wanted {
            transactions: heights
                .clone()
                .map(|height| chains::sample::<Transaction>(&chain, height, |_| true).tx_id)
                .collect(),
            addresses: heights.map(|height| chains::sample(&chain, height, is_rare).id).collect(),
            to,
        }
    });
    stage.swap(&mut chain);
    let mut bench = Bench { folder: stage.folder.path().join("archive"), stage, raises: 0 };

    let publisher = bench.publisher(start, "").await;
    bench.whole().await;
    bench.fill_windows(&publisher).await;
    let archiving = at_mainnets_pace(&bench.stage, LATENCY_BLOCKS).await;
    let small = bench.costs(&publisher, &first, start + tenth / 2).await;
    let [small_records, _] = bench.whole().await;
    publisher.stop().await;

    let (publisher, started) = (bench.publisher(0, "").await, Instant::now());
    let backfilling = at_mainnets_pace(&bench.stage, LATENCY_BLOCKS).await;
    let [records, bytes] = bench.whole().await;
    let backfill = (records - small_records) / started.elapsed().as_secs_f64();
    let large = bench.costs(&publisher, &second, start + tenth / 2).await;

    let (url, mut own, mut ordered) =
        (bench.stage.servers[0].url(), Samples::default(), Samples::default());
    let replay = async move |client: &Client| {
        let events = client
            .subscribe(Filter::<Output>::all(), Start::Height(start))
            .await
            .unwrap()
            .until(to);
        events
            .try_filter(|event| std::future::ready(matches!(event, fuelcast::Event::Record(_))))
            .count()
            .await
    };
    for _ in 0..runs() {
        let (client, started) = (Client::connect(&url).await.unwrap(), Instant::now());
        own.add_rate(replay(&client).await, started.elapsed());
        ordered.add_rate(WINDOW_RECORDS, replay::bare(&bench.stage, WINDOW_RECORDS).await);
    }
    let serving = beside(
        url,
        async move |client: &Client| _ = replay(client).await,
        at_mainnets_pace(&bench.stage, LATENCY_BLOCKS),
    )
    .await;
    let by_id = ["transactions", "inputs", "outputs", "receipts"]
        .map(|stream| format!("FROM {stream} WHERE tx_id = $1"));
    let by_duckdb = [
        duckdb::time(&bench.folder, &by_id, &second.transactions),
        duckdb::time(&bench.folder, &["FROM identifiers WHERE id = $1".into()], &second.addresses),
    ];

    fact(
        "records in the archive",
        format!("{:.1} million, and first {:.1} million", records / 1e6, small_records / 1e6),
    );
    let mib = |mib: f64| (mib, format!("{mib:.0} MiB"));
    row(
        "nats-server's peak memory, beside a tenth",
        mib(large.server_mib),
        mib(small.server_mib),
        Target::AtMost(1.2),
    );
    row("the publisher's", mib(large.publisher_mib), mib(small.publisher_mib), Target::AtMost(1.2));
    row(
        "bytes a record, index included",
        (bytes / records, number(bytes / records)),
        (60.0, "60".into()),
        Target::AtMost(1.0),
    );
    row(
        "backfill, beside a bare pipelined writer",
        (backfill, format!("{}/s", number(backfill))),
        pipelined.shown("/s"),
        Target::AtLeast(1.5),
    );
    row(
        "typed replay, beside a bare ordered consumer of KV",
        own.shown("/s"),
        ordered.shown("/s"),
        Target::AtLeast(1.2),
    );
    let lookups = [
        ("a transaction with its parts by id", &large.transaction_ms, &small.transaction_ms),
        ("a rare address's archived `identifiers`", &large.address_ms, &small.address_ms),
    ];
    for ((what, large, small), duckdb) in lookups.into_iter().zip(by_duckdb) {
        row(
            &format!("{what}, beside DuckDB"),
            large.shown(" ms"),
            duckdb.shown(" ms"),
            Target::AtMost(0.1),
        );
        row(
            "the same, beside a tenth",
            large.shown(" ms"),
            small.shown(" ms"),
            Target::AtMost(1.5),
        );
    }
    let found = |costs: &Costs| costs.address_records.shown("");
    row("the records that it finds, beside a tenth", found(&large), found(&small), Target::None);
    row(
        "correcting one block, which rewrites one file, beside a tenth",
        large.correction_ms.shown(" ms"),
        small.correction_ms.shown(" ms"),
        Target::AtMost(1.3),
    );
    let rows = |costs: &Costs| (costs.rewritten_rows, number(costs.rewritten_rows));
    row("that file's rows, beside a tenth", rows(&large), rows(&small), Target::None);
    serving::wallet_pages(&bench.stage, &bench.folder, u64::from(tenth) * 1_000).await;

    // Last, since nothing may leave the window meanwhile: that would count as the subscribers' cost too.
    publisher.stop().await;
    let publisher = bench.publisher(0, "100_000_000").await;
    publisher.at_rest().await;
    let quiet = at_mainnets_pace(&bench.stage, LATENCY_BLOCKS).await;
    for (what, samples) in
        [("archiving", &archiving), ("backfilling", &backfilling), ("serving a replay", &serving)]
    {
        row(
            &format!("a new block's p99 while {what}, beside none of these"),
            p99(samples),
            p99(&quiet),
            Target::AtMost(2.0),
        );
    }
    serving::subscribers(&bench.stage).await;
}

/// Only the wallet pages of [`all`], behind windows that are full.
pub async fn wallet_pages() {
    let records = number_in("BENCH_RECORDS").unwrap_or(100_000_000);
    let (stage, mut chain) = (Stage::new(1).await, chains::mainnet(records));
    stage.swap(&mut chain);
    let bench = Bench { folder: stage.folder.path().join("archive"), stage, raises: 0 };
    let publisher = bench.publisher(0, "").await;
    bench.whole().await;
    bench.fill_windows(&publisher).await;
    let trades = records / chains::mainnet_block_records() * 100;
    serving::wallet_pages(&bench.stage, &bench.folder, trades).await;
}
