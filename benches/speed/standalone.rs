//! `fuelcast standalone` with only `logs`, beside all eight streams.

use fuelcast::internals::streams;

use crate::chains::Shape;
use crate::growing::whole;
use crate::processes::{cpu_seconds, memory_mib};
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;
use crate::support::buckets::Buckets;
use crate::support::{nats, number_in, until};

/// The CPU time of fuelcast and its nats-server together, and their peak memory.
async fn costs(blocks: u32, names: &[&str], is_history: bool) -> [f64; 2] {
    let (stage, mut chain) = (Stage::new(1).await, Shape::Mainnet.chain(blocks));
    let (tip, home) = (chain.tip(), stage.folder.path().join("home"));
    if is_history {
        stage.swap(&mut chain);
    }
    let (program, path) = (nats::program(), std::env::var("PATH").unwrap());
    // With this small a window, history goes straight into the archive, as nearly all of a long chain's does.
    let window = if is_history { "10" } else { "" };
    let env = [
        ("STREAMS", &*names.join(",")),
        ("NATS_SERVER_BIN", &program),
        ("PATH", &path),
        ("RETENTION_BLOCKS", window),
    ];
    let standalone = stage.start(&["standalone", home.to_str().unwrap(), "--nats-port", "0"], &env);
    let url = async || {
        standalone.output().lines().find_map(|it| Some(it.strip_prefix("NATS_URL=")?.to_owned()))
    };
    let buckets = Buckets::connect(&until("its address", url).await).await;
    if !is_history {
        standalone.logs("is live").await;
        stage.swap(&mut chain);
    }
    for name in names {
        whole(&buckets, name, tip).await;
    }
    let both = [
        standalone.id(),
        std::fs::read_to_string(home.join("nats/nats.pid")).unwrap().parse().unwrap(),
    ];
    let costs = [both.map(cpu_seconds), both.map(|it| memory_mib(it, "VmHWM").unwrap())];
    standalone.stop().await;
    costs.map(|each| each.iter().sum())
}

pub async fn all() {
    let blocks = number_in("BENCH_RECORDS")
        .map_or(400, |it| it / crate::chains::mainnet_block_records()) as u32;
    let all: Vec<&str> = streams::ALL.iter().map(|stream| stream.name).collect();
    for (is_history, work) in [(true, "history"), (false, "new blocks")] {
        let mut samples: [[Samples; 2]; 2] = Default::default();
        for _ in 0..runs() {
            for (names, samples) in [&["logs"][..], &all].into_iter().zip(&mut samples) {
                let costs = costs(blocks, names, is_history).await;
                samples.iter_mut().zip(costs).for_each(|(samples, cost)| samples.add(cost));
            }
        }
        let [[cpu, memory], [all_cpu, all_memory]] = samples;
        let work = format!("{work}: the CPU time with `STREAMS=logs`, beside all streams");
        row(&work, cpu.shown(" s"), all_cpu.shown(" s"), Target::None);
        row("the peak memory", memory.shown(" MiB"), all_memory.shown(" MiB"), Target::None);
    }
}
