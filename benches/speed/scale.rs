//! Ten million records: what they cost the server, and its restart.

use std::path::Path;
use std::time::{Duration, Instant};

use fuelcast::internals::streams;

use crate::chains::{self, Shape};
use crate::processes::memory_mib;
use crate::report::{fact, number};
use crate::stage::Stage;
use crate::support::{number_in, until_true};

/// Long enough for the server to drop its caches of what was written or read.
const REST: Duration = Duration::from_secs(30);

fn disk_mib(path: &Path) -> f64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| disk_mib(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().map_or(0.0, |file| file.len() as f64 / f64::from(1 << 20)),
    }
}

pub async fn all() {
    let per_block = chains::mainnet_block_records();
    let blocks = number_in("BENCH_RECORDS").unwrap_or(10_000_000).div_ceil(per_block) as u32;
    let (mut stage, mut chain) = (Stage::new(1).await, Shape::Mainnet.chain(blocks));
    let (tip, publisher) = (chain.tip(), stage.publisher(&[]).await);

    let time = stage.catch_up(streams::ALL.len(), &mut chain).await;
    let publisher_mib = memory_mib(publisher.id(), "VmHWM").unwrap();
    publisher.stop().await;
    stage.node.with_chain(|chain| *chain = chains::opening());
    let listed = stage.start(&["versions", "list", "--json"], &[]).ended().await.json();
    let [records, bytes] =
        ["records", "bytes"].map(|field| listed["versions"][0][field].as_f64().unwrap());
    let per_million =
        |mib: f64| format!("{:.1} GiB, {:.0} MiB per million", mib / 1024.0, mib / records * 1e6);
    fact(
        &format!("publishing {records} records, in {blocks} mainnet-shaped blocks"),
        format!("{:.0} s, {}/s", time.as_secs_f64(), number(records / time.as_secs_f64())),
    );
    fact("the publisher's peak memory", format!("{publisher_mib:.0} MiB"));
    tokio::time::sleep(REST).await;
    fact(
        "the server's peak memory",
        per_million(memory_mib(stage.servers[0].id(), "VmHWM").unwrap()),
    );
    fact("its messages", per_million(bytes / f64::from(1 << 20)));
    fact("its disk", per_million(disk_mib(stage.servers[0].folder())));

    for (how, is_clean) in [("a clean stop", true), ("`kill -9`", false)] {
        if is_clean {
            stage.servers[0].stop()
        } else {
            stage.servers[0].kill()
        }
        let started = Instant::now();
        stage.servers[0].resume().await;
        until_true("a checkpoint", async || {
            stage.buckets.checkpoint("outputs").await["block_number"] == tip
        })
        .await;
        fact(
            &format!("its start after {how}"),
            format!("{:.1} s", started.elapsed().as_secs_f64()),
        );
    }
    fact("its memory then", per_million(memory_mib(stage.servers[0].id(), "VmRSS").unwrap()));
}
