//! The archive beside that of release 0.1.1, each with its own programs on both sides.

use std::time::Instant;

use fuelcast::internals::streams;
use fuelcast::records::Log;

use crate::chains::{self, Shape};
use crate::filling::Filling;
use crate::processes::cpu_seconds;
use crate::report::{Samples, Target, fact, row, runs};
use crate::stage::Stage;
use crate::support::number_in;

/// Of each archive that is filled.
const REPLAYS: usize = 3;

#[derive(Default)]
struct Costs {
    fill_cpu: Samples,
    fill_rate: Samples,
    archive_mb: Samples,
    /// For a busy contract's logs, and for a quiet one's.
    replay_rates: [Samples; 2],
    replay_cpu: [Samples; 2],
}

pub async fn all() {
    let records = number_in("BENCH_RECORDS").unwrap_or(10_000_000);
    let (mut node, mut chain) = (Stage::new(1).await, chains::opening());
    let blocks = records.div_ceil(chains::mainnet_block_records()) as u32;
    chain.grow(blocks, Shape::Mainnet.traffic());
    let mut by_count = std::collections::BTreeMap::<_, u32>::new();
    let logs = streams::ALL.iter().position(|stream| stream.name == "logs").unwrap();
    for record in &chains::records(&chain, 2..=20)[logs] {
        let log: Log = serde_json::from_slice(&record.value).unwrap();
        *by_count.entry(log.contract_id).or_default() += 1;
    }
    let contracts = [
        by_count.iter().max_by_key(|(_, count)| **count).unwrap().0,
        by_count.iter().min_by_key(|(_, count)| **count).unwrap().0,
    ];
    node.swap(&mut chain);
    let released = std::env::var("RELEASED_BIN").expect("no RELEASED_BIN: use scripts/bench");
    let programs = [node.program.clone(), released.into()];
    let names: Vec<_> = streams::ALL.iter().map(|stream| stream.name).collect();
    let ([mut own, mut old], to) = (<[Costs; 2]>::default(), blocks.to_string());

    for _ in 0..runs() {
        for (program, costs) in programs.iter().zip([&mut own, &mut old]) {
            node.program.clone_from(program);
            let filling = Filling::start(&node, &[]).await;
            costs.fill_rate.add(records as f64 / filling.filled(&names).await);
            let (stage, publisher) = (&filling.stage, filling.publisher.id());
            costs.fill_cpu.add(cpu_seconds(publisher));
            filling.publisher.at_rest().await;
            let mut bytes = 0.0;
            for name in &names {
                let checkpoint = stage.buckets.checkpoint(name).await;
                bytes += checkpoint["archive"]["contents"]["bytes"].as_f64().unwrap();
            }
            costs.archive_mb.add(bytes / 1e6);

            for (at, contract) in contracts.iter().enumerate() {
                let filter = format!("contract_id={contract}");
                let args = ["tail", "logs", "--json", "--filter", &filter, "--to", &to];
                let servers = || cpu_seconds(publisher) + cpu_seconds(stage.servers[0].id());
                let printed = stage.start(&args, &[]).ended().await.stdout;
                let count = printed.matches(r#""event":"record""#).count();
                for _ in 0..REPLAYS {
                    let (before, started) = (servers(), Instant::now());
                    let tail = stage.start_silenced(&args);
                    let tail_cpu = tail.cpu_seconds_at_end().await;
                    let (time, used) = (started.elapsed(), tail_cpu + servers() - before);
                    assert_eq!(tail.ended().await.code, 0);
                    costs.replay_rates[at].add_rate(count, time);
                    costs.replay_cpu[at].add(used * 1e6 / count as f64);
                }
            }
        }
    }

    fact("mainnet-shaped blocks", blocks);
    let both = |work: &str, samples: &dyn Fn(&Costs) -> &Samples, unit, target| {
        row(work, samples(&own).shown(unit), samples(&old).shown(unit), target);
    };
    let fill = "filling the archive of all eight streams: the publisher's CPU, beside 0.1.1";
    both(fill, &|it| &it.fill_cpu, " s", Target::AtMost(0.67));
    both("its records", &|it| &it.fill_rate, "/s", Target::None);
    both("its size", &|it| &it.archive_mb, " MB", Target::None);
    for (at, which) in ["busy", "quiet"].into_iter().enumerate() {
        let replay = format!("`tail` of a {which} contract's logs from the archive, beside 0.1.1");
        both(&replay, &|it| &it.replay_rates[at], "/s", Target::AtLeast(2.0));
        both("the CPU of all processes for a log", &|it| &it.replay_cpu[at], " µs", Target::None);
    }
}
