//! A mirror and an export of a contract's events from the archive, and the mirror through a service's URL.

use std::time::Duration;

use fuelcast::internals::{EXCHANGE, Traffic};
use fuelcast::{Abi, Client, Contracts, Event, Start};
use futures::TryStreamExt;

use crate::chains::opening;
use crate::events::ABI;
use crate::replay::typed;
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;
use crate::support::distance::Distance;
use crate::support::number_in;

/// A block of a hundred swaps has about this many of the exchange's logs.
const LOGS_PER_BLOCK: u64 = 200;
const ROUND_TRIP: Duration = Duration::from_millis(50);

pub async fn all() {
    let (stage, mut chain) = (Stage::new(1).await, opening());
    let blocks = number_in("BENCH_RECORDS").unwrap_or(400_000).div_ceil(LOGS_PER_BLOCK);
    chain.compress();
    chain.grow(blocks as u32, Traffic::Swaps(100));
    let (tip, contract) = (chain.tip(), EXCHANGE.to_string());
    let (_publisher, served) = stage.archive_logs(&mut chain).await;
    let filter = Contracts::new().with(EXCHANGE, &Abi::read(ABI).unwrap()).filter();

    let client = Client::connect(&served.url).await.unwrap();
    let logs = client.subscribe_raw("logs", &filter.pattern(), Start::First).await.unwrap();
    let add = async |(count, bytes), event: Event<fuelcast::RawRecord>| match event {
        Event::Record(log) => Ok((count + 1, bytes + log.value.len())),
        _ => Ok((count, bytes)),
    };
    let (count, json_bytes) = logs.until(tip).try_fold((0, 0), add).await.unwrap();

    let far = Distance::to(&served.url, ROUND_TRIP).await;
    let run = async |command: &str, url: &str, to: u32| {
        let folder = tempfile::tempdir_in(stage.folder.path()).unwrap();
        let scheme = if command == "mirror" { "sqlite://" } else { "" };
        let (target, to) = (format!("{scheme}{}/tables", folder.path().display()), to.to_string());
        let args = [command, &target, "--abi", ABI, "--contract", &contract, "--to", &to];
        stage.measure(&args, &[("FUELCAST_URL", url)]).await
    };
    let [mut over_nats, mut near, mut away, mut wire, mut json] = Default::default();
    let [mut exported, mut replayed, mut long, mut short] =
        std::array::from_fn(|_| Samples::default());
    for _ in 0..runs() {
        for (rates, url) in [(&mut over_nats, ""), (&mut near, &served.url), (&mut away, &far.url)]
        {
            Samples::add_rate(rates, count, run("mirror", url, tip).await.0);
        }
        Samples::add(&mut wire, far.take_bytes() as f64 / 1e6);
        Samples::add(&mut json, json_bytes as f64 / 1e6);
        replayed.add_rate(count, typed(&stage, filter.clone(), tip).await.1);
        let (time, peak) = run("export", "", tip).await;
        exported.add_rate(count, time);
        long.add(peak);
        short.add(run("export", "", tip / 3).await.1);
    }
    for (work, own, baseline, unit, target) in [
        (
            "a mirror's replay over a URL, beside over NATS",
            &near,
            &over_nats,
            "/s",
            Target::AtLeast(0.9),
        ),
        ("the same with the service 50 ms away", &away, &over_nats, "/s", Target::AtLeast(0.8)),
        (
            "its bytes on the wire, beside the records' JSON",
            &wire,
            &json,
            " MB",
            Target::AtMost(0.166),
        ),
        (
            "`export` of decoded events, beside typed replay",
            &exported,
            &replayed,
            "/s",
            Target::AtLeast(0.8),
        ),
        ("its peak memory, beside a third of the chain", &long, &short, " MiB", Target::None),
    ] {
        row(work, own.shown(unit), baseline.shown(unit), target);
    }
}
