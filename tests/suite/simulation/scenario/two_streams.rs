//! Two streams of one chain, each with troubles of its own, and DApps that read both as one.

use std::time::Duration;

use fuelcast::internals::Window;
use tokio::time::sleep;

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
