//! Two streams of one chain, each with troubles of its own, and DApps that read both as one.

use std::time::Duration;

use fuelcast::internals::{BatchReader, BatchSize, NotRead, RawSubscription, Window};
use fuelcast::{HeightRange, Start};
use futures::StreamExt;
use tokio::time::{sleep, timeout};

use super::{ArchiveHazard, Hazards, STEPS, World};
use crate::simulation::question::Question;

pub(super) async fn run(mut rng: fastrand::Rng) -> Result<u64, String> {
    let has_archive = rng.u32(..3) == 0;
    let mut hazards = || Hazards {
        fault_rate: [0.0, 0.003, 0.02][rng.usize(..3)],
        window: Window { blocks: has_archive.then(|| rng.u32(1..16)), records: None },
        archive: has_archive.then_some(ArchiveHazard::None),
        ..Hazards::default()
    };
    let (first, second) = (hazards(), hazards());
    let one = World::new(rng.fork(), first);
    let other = World::beside(Some(&one), rng.fork(), second);
    let mut worlds = [one, other];
    let streams = worlds.iter().flat_map(|world| world.question.streams.clone()).collect();
    let both = Question { streams, ..worlds[0].question.clone() };
    worlds[0].start_dapps(both);
    for _ in 0..STEPS {
        worlds[rng.usize(..2)].step().await;
        let longest_ms = [10, 60, 300, 1_200][rng.usize(..4)];
        sleep(Duration::from_millis(rng.u64(..longest_ms))).await;
        worlds.iter().try_for_each(World::unbroken)?;
    }
    for world in &mut worlds {
        world.calm_down().await?;
    }
    worlds[0].settle().await?;
    sleep(Duration::from_secs(6)).await;
    worlds[0].check_dapps().await?;
    Ok(std::hash::Hasher::finish(&worlds[0].promise.lock().digest))
}

/// The id of block 999 is not in the state but in a stored page, which the reorg replaces with one that agrees.
#[tokio::test(start_paused = true)]
async fn the_services_blocks_in_memory_are_not_joined_with_those_of_a_later_fork() {
    let one = World::new(fastrand::Rng::with_seed(1), Hazards::default());
    let other = World::beside(Some(&one), fastrand::Rng::with_seed(2), Hazards::default());
    let mut worlds = [one, other];
    worlds[0].node.change(|chain| chain.fork(20, 5));
    let streams = worlds.iter().flat_map(|world| world.question.streams.clone()).collect();
    let both = Question { streams, ..worlds[0].question.clone() }.served(&mut worlds[0].followers);
    let (sources, heights) = (both.sources(), HeightRange { from: 998, to: 999 });
    sleep(Duration::from_secs(3)).await;
    let mut events = RawSubscription::open(both.sources(), Start::Height(998)).await.unwrap();
    timeout(Duration::from_secs(3), events.next()).await.unwrap_err();
    worlds[0].node.change(|chain| chain.grow(1_002 - chain.tip()));
    sleep(Duration::from_secs(3)).await;
    let shared = sources.views_for(events.cursor(), true).await.unwrap().remove(1).unwrap();
    assert!(shared.recent.as_ref().unwrap().heights.covers(heights));

    worlds[0].node.change(|chain| chain.fork(5, 6));
    sleep(Duration::from_secs(5)).await;
    let views = vec![sources[0].view().await.unwrap().unwrap(), shared];
    let read = BatchReader::at(sources, views).read(heights, BatchSize::USUAL).await;
    assert!(matches!(read, Err(NotRead::Yet(_))));
}
