//! Real processes and a real three-node cluster under random blows, ending in a clean `verify`.
//!
//! `SOAK_BLOWS` and `SOAK_SEED` set the course. Unlike the simulation's, it is not exactly repeatable.

use std::time::Duration;

use fuelcast::internals::Traffic;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::servers::archive::Archived;
use crate::support::nats::Nats;
use crate::support::rig::{Rig, all_streams};
use crate::support::{node, number_in};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: scripts/soak"]
async fn the_buckets_end_up_exact() {
    let (blows, seed) =
        (number_in("SOAK_BLOWS").unwrap_or(20), number_in("SOAK_SEED").unwrap_or(1));
    println!("{blows} blows, SOAK_SEED={seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let rig = Rig::with(Nats::cluster().await, node::chain(seed, 50), &all_streams()).await;
    let mut rig =
        Archived::over(rig, &[("RETENTION_BLOCKS", "20"), ("ARCHIVE_GRACE_SECONDS", "5")]);
    let mut publishers = [rig.run(&[]), rig.run(&[])];
    rig.caught_up().await;
    let (mut raises, mut highest) = (0, 0);

    for blow in 1..=blows {
        rig.node.grow(rng.u32(1..4));
        if rng.u32(..20) == 0 {
            rig.node.sim.with_chain(|chain| chain.grow(1, Traffic::Log(400 << 10)));
        }
        let (publisher, server, tip) = (rng.usize(..2), rng.usize(..3), rig.node.tip());
        highest = highest.max(tip);
        let pause = Duration::from_millis(rng.u64(300..3_500));
        let what = match rng.u32(..12) {
            0..3 => {
                assert!(publishers[publisher].is_running(), "a publisher gave up");
                publishers[publisher] = rig.run(&[]);
                "kill a publisher"
            }
            3 => {
                std::mem::replace(&mut publishers[publisher], rig.run(&[])).stop().await;
                "stop a publisher"
            }
            4 | 5 => {
                publishers[publisher].signal(Signal::SIGSTOP);
                sleep(pause).await;
                publishers[publisher].signal(Signal::SIGCONT);
                "freeze a publisher"
            }
            6 => {
                rig.servers[server].kill();
                sleep(pause).await;
                rig.servers[server].resume().await;
                "kill a server"
            }
            7 => {
                rig.servers[server].signal(Signal::SIGSTOP);
                sleep(pause).await;
                rig.servers[server].signal(Signal::SIGCONT);
                "freeze a server"
            }
            8 => {
                let depth = if rng.bool() { rng.u32(..5) } else { 30 };
                rig.node.fork(tip - depth, depth + rng.u32(1..4));
                "fork the chain"
            }
            _ => {
                raises += 1;
                let (strategy, start) = (["put", "delete"][rng.usize(..2)], tip - rng.u32(..50));
                let end = if rng.bool() { (start + 10).to_string() } else { String::new() };
                rig.write_env_file(&format!(
                    "ALL_REPUBLISH_COUNT={raises}\nALL_REPUBLISH_STRATEGY={strategy}\nALL_REPUBLISH_START_BLOCK={start}\nALL_REPUBLISH_END_BLOCK={end}"
                ));
                "raise the counter"
            }
        };
        let heights = futures::future::join_all(
            rig.streams.iter().map(|stream| rig.buckets.checkpoint(stream)),
        )
        .await;
        let slowest =
            heights.iter().map(|at| at["block_number"].as_i64().unwrap_or(-1)).min().unwrap();
        println!("{blow:>4} {what:<20} tip {tip}, slowest stream at {slowest}");
        sleep(Duration::from_millis(rng.u64(..2_000))).await;
    }

    rig.node.grow(highest.saturating_sub(rig.node.tip()) + 1);
    for stream in &rig.streams {
        rig.buckets
            .checkpoint_where(stream, "with every raise carried out", |at| {
                at["republish_count"] == raises
            })
            .await;
    }
    rig.settled().await;
    rig.assert_served().await;
    let verified = rig.verify(&[]).await;
    println!("{}{}", verified.stdout, verified.stderr);
    assert_eq!(verified.code, 0);
    rig.assert_exact().await;
    for stream in &rig.streams {
        let entries = rig.buckets.changelog(stream).await;
        let count = |cause: &str| {
            entries
                .iter()
                .filter(|entry| entry["cause"] == cause && entry["in_archive"].is_null())
                .count()
        };
        println!(
            "{stream}: {} republishes, {} reorgs, {} repairs",
            count("republish"),
            count("reorg"),
            count("repair")
        );
        assert!(
            count("republish") <= raises
                && entries.iter().all(|entry| entry["state"] == "finished")
        );
    }
}
