//! A thousand TypeScript subscribers over NATS, to which `fuelcast run` pushes. The baseline is the package of
//! release 0.1.1, in which each subscriber reads the bucket through a consumer of its own.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use fuelcast::internals::{SimChain, streams};
use fuelcast::records::{Output, Record};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::chains::Shape;
use crate::processes::cpu_seconds;
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;
use crate::support::number_in;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const RELEASE: &str = "79c9cf1";
/// Mainnet's, since a pushed subscriber sends a message every few seconds and not every few blocks.
const BLOCK_INTERVAL: Duration = Duration::from_secs(1);
const WARM_UP_BLOCKS: u32 = 4;
const BLOCKS: u32 = 20;

/// What [`measure`] returns, each for one block.
const FIGURES: [(&str, &str); 6] = [
    ("a subscriber's messages to NATS", ""),
    ("from the node until all have it", " ms"),
    ("CPU time of nats-server", " ms"),
    ("CPU time of fuelcast", " ms"),
    ("CPU time of both", " ms"),
    ("CPU time of Node.js", " ms"),
];

/// `owners` has a wallet for each subscriber, or `*` for all.
async fn measure(stage: &Stage, package: &Path, shape: Shape, owners: &[String]) -> [f64; 6] {
    let publisher =
        stage.publisher(&[("STREAMS", Output::STREAM), ("AUDIT_BLOCKS_PER_MINUTE", "0")]).await;
    let (script, url) = (format!("{ROOT}/benches/speed/typescript.mjs"), stage.servers[0].url());
    let mut node = Command::new("node");
    node.args(["--import", "tsx", &script, &url]).args(owners).current_dir(package);
    let mut node = node.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(node.stdout.take().unwrap()).lines();
    let mut next_line = async || {
        let line = timeout(Duration::from_secs(120), lines.next_line()).await.unwrap().unwrap();
        line.expect("the subscribers have failed")
    };
    assert_eq!(next_line().await, "ready");

    let (encode, mut expected) = (streams::named(Output::STREAM).unwrap().encode, 0);
    let mut deliver = async |blocks| {
        let (mut delays_ms, mut sent) = (Samples::default(), 0);
        for _ in 0..blocks {
            let pace = sleep(BLOCK_INTERVAL);
            let block = stage.node.with_chain(|chain| {
                chain.grow(1, shape.traffic());
                chain.block(chain.tip()).unwrap()
            });
            let made = Instant::now();
            let line = next_line().await;
            delays_ms.add(made.elapsed().as_secs_f64() * 1e3);
            for record in encode(&block).unwrap() {
                let owner =
                    serde_json::from_slice::<Output>(&record.value).unwrap().owner.to_string();
                expected += owners.iter().filter(|it| *it == "*" || **it == owner).count();
            }
            let numbers: Vec<usize> = line.split(' ').map(|it| it.parse().unwrap()).collect();
            assert_eq!(numbers[1], expected, "the records up to block {}", numbers[0]);
            sent = numbers[2];
            pace.await;
        }
        (delays_ms.quantile(0.5), sent)
    };
    let (_, sent_before) = deliver(WARM_UP_BLOCKS).await;
    let processes = [stage.servers[0].id(), publisher.id(), node.id().unwrap()];
    let used = processes.map(|id| (id, cpu_seconds(id)));
    let (delay_ms, sent) = deliver(BLOCKS).await;
    let [server, own, client] =
        used.map(|(id, before)| (cpu_seconds(id) - before) * 1e3 / f64::from(BLOCKS));
    let messages = (sent - sent_before) as f64 / f64::from(BLOCKS) / owners.len() as f64;
    [messages, delay_ms, server, own, server + own, client]
}

/// The released package's sources, with the dependencies that today's has installed.
async fn released_package(folder: &Path, today: &Path) -> PathBuf {
    let unpack = format!("git archive {RELEASE} clients/typescript | tar -x -C \"$0\"");
    let unpacked = Command::new("sh").args(["-c", &unpack]).arg(folder).current_dir(ROOT).status();
    assert!(unpacked.await.unwrap().success(), "this needs a git clone with commit {RELEASE}");
    let package = folder.join("clients/typescript");
    std::os::unix::fs::symlink(today.join("node_modules"), package.join("node_modules")).unwrap();
    package
}

pub async fn all() {
    let (stage, today) = (Stage::new(1).await, Path::new(ROOT).join("clients/typescript"));
    assert!(today.join("node_modules").exists(), "run `npm ci` in clients/typescript first");
    let released = released_package(stage.folder.path(), &today).await;
    let count = number_in("BENCH_SUBSCRIBERS").unwrap_or(1_000) as u32;
    let wallets = (1..=count).map(|rank| SimChain::trader(rank).to_string()).collect();
    for (what, shape, owners) in [
        ("all `outputs`", Shape::NearlyEmpty, vec!["*".to_owned(); count as usize]),
        ("one wallet each", Shape::Mainnet, wallets),
    ] {
        let [mut own, mut baseline] = [(); 2].map(|()| FIGURES.map(|_| Samples::default()));
        for _ in 0..runs() {
            for (package, samples) in [(&released, &mut baseline), (&today, &mut own)] {
                let figures = measure(&stage, package, shape, &owners).await;
                samples.iter_mut().zip(figures).for_each(|(samples, figure)| samples.add(figure));
            }
        }
        for (((figure, unit), own), baseline) in FIGURES.iter().zip(own).zip(baseline) {
            let block = shape.name();
            let work = format!(
                "{count} TypeScript subscribers of {what}, a {block} block, beside 0.1.1's package: {figure}"
            );
            row(&work, own.shown(unit), baseline.shown(unit), Target::None);
        }
    }
}
