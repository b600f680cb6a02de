//! What a correction costs.

use std::time::{Duration, Instant};

use fuelcast::internals::streams;

use crate::chains::{self, OPENING, Shape};
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;

const STREAMS: usize = streams::ALL.len();
/// So that nothing a server still does after one job counts against the next.
const REST: Duration = Duration::from_secs(2);

pub async fn all() {
    one_wrong_record().await;
    the_last_thousand_blocks().await;
}

async fn one_wrong_record() {
    let (stage, mut chain) =
        (Stage::new(1).await, Shape::Mainnet.chain(Shape::Mainnet.usual_blocks()));
    let (records, middle) =
        (chains::count(&chains::records(&chain, OPENING + 1..=chain.tip())), chain.tip() / 2);
    let [mut publishing, mut put, mut verify] = std::array::from_fn(|_| Samples::default());
    for _ in 0..runs() {
        let publisher = stage.publisher(&[]).await;
        publishing.add_rate(records, stage.catch_up(STREAMS, &mut chain).await);
        stage.buckets.kv("blocks").await.put(middle.to_string(), "{}".into()).await.unwrap();
        publisher.logs("something else changed").await;

        let started = Instant::now();
        assert_eq!(stage.start(&["verify"], &[]).ended().await.code, 1);
        verify.add_rate(records, started.elapsed());
        put.add_rate(
            records,
            stage
                .raise(
                    &publisher,
                    STREAMS,
                    1,
                    "ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_STRATEGY=put".into(),
                )
                .await,
        );
        for stream in streams::ALL {
            assert_eq!(
                stage.buckets.finished(stream.name, 1).await["written"],
                u64::from(stream.name == "blocks")
            );
        }
        stage.swap(&mut chain);
    }
    row(
        "`put`, mainnet-shaped, which writes the 1 wrong record, beside publishing",
        put.shown("/s"),
        publishing.shown("/s"),
        Target::AtLeast(1.5),
    );
    row("`verify` of the same", verify.shown("/s"), publishing.shown("/s"), Target::AtLeast(1.5));
}

async fn the_last_thousand_blocks() {
    let mut deployments = Vec::new();
    for blocks in [50_000, 5_000] {
        let (stage, mut chain) = (Stage::new(1).await, Shape::NearlyEmpty.chain(blocks));
        let (publisher, from) = (stage.publisher(&[]).await, chain.tip() - 999);
        stage.catch_up(STREAMS, &mut chain).await;
        deployments.push((publisher, stage, from));
    }
    let mut times: [[Samples; 2]; 2] = Default::default();
    for count in 1..=2 * runs() {
        let (at, strategy) = if count % 2 == 1 { (0, "delete") } else { (1, "put") };
        for ((publisher, stage, from), times) in deployments.iter().zip(&mut times) {
            let raise = format!(
                "ALL_REPUBLISH_COUNT={count}\nALL_REPUBLISH_START_BLOCK={from}\nALL_REPUBLISH_STRATEGY={strategy}"
            );
            tokio::time::sleep(REST).await;
            times[at].add(stage.raise(publisher, STREAMS, count, raise).await.as_secs_f64() * 1e3);
        }
    }
    for (at, work) in
        ["`delete` of the last 1,000 of 50,000 blocks, beside of 5,000", "`put` of the same"]
            .into_iter()
            .enumerate()
    {
        row(work, times[0][at].shown(" ms"), times[1][at].shown(" ms"), Target::AtMost(1.3));
    }
}
