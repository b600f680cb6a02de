//! Decoding a contract's events, beside not decoding them and beside Fuel's TypeScript SDK.

use std::hint::black_box;
use std::time::Instant;

use fuelcast::internals::{EXCHANGE, Traffic};
use fuelcast::records::Log;
use fuelcast::{Abi, Client, Contracts, Event, Start};
use futures::TryStreamExt;

use crate::chains::{OPENING, opening};
use crate::replay::typed;
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;
use crate::support::sdk;

pub const ABI: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/exchange-abi.json");
const BLOCKS: u32 = 600;
const SDK_LOGS: usize = 20_000;

pub async fn all() {
    let (stage, mut chain, tip) = (Stage::new(1).await, opening(), OPENING + BLOCKS);
    let _publisher = stage.publisher(&[("STREAMS", "logs,outputs")]).await;
    chain.grow(BLOCKS, Traffic::Swaps(100));
    stage.catch_up(2, &mut chain).await;
    let contracts = Contracts::new().with(EXCHANGE, &Abi::read(ABI).unwrap());
    let client = Client::connect(&stage.servers[0].url()).await.unwrap();

    let mut logs = client.read(contracts.filter(), ..).await.unwrap();
    logs.truncate(SDK_LOGS);
    let line = |log: &Log| {
        format!("{} {}\n", log.log_id, const_hex::encode_prefixed(&log.data.as_ref().unwrap().0))
    };
    let file = stage.folder.path().join("logs");
    std::fs::write(&file, logs.iter().map(line).collect::<String>()).unwrap();

    let [mut decoded, mut undecoded, mut alone, mut theirs] =
        std::array::from_fn(|_| Samples::default());
    for _ in 0..runs() {
        let (records, time) = typed(&stage, contracts.filter(), tip).await;
        undecoded.add_rate(records, time);

        let (client, started) =
            (Client::connect(&stage.servers[0].url()).await.unwrap(), Instant::now());
        let events =
            client.subscribe_decoded(&contracts, contracts.filter(), Start::First).await.unwrap();
        let count = events.until(tip).try_fold(0, async |count, event| {
            Ok(count + usize::from(matches!(event, Event::Record(log) if log.decoded.is_ok())))
        });
        assert_eq!(count.await.unwrap(), records);
        decoded.add_rate(records, started.elapsed());

        let started = Instant::now();
        logs.iter().for_each(|log| drop(black_box(contracts.decode(log).unwrap().value())));
        alone.add_rate(logs.len(), started.elapsed());
        theirs
            .add(sdk::run("rate.js", &[ABI, file.to_str().unwrap()]).await.trim().parse().unwrap());
    }
    for (work, own, baseline, target) in [
        ("decoded replay, beside undecoded", &decoded, &undecoded, 0.8),
        ("the same, beside the SDK only decoding", &decoded, &theirs, 5.0),
        ("only decoding into values, beside the SDK", &alone, &theirs, 5.0),
    ] {
        row(work, own.shown("/s"), baseline.shown("/s"), Target::AtLeast(target));
    }
}
