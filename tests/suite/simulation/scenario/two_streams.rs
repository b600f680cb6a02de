//! Two streams of one chain, each with troubles of its own, and a consumer that follows both under one cursor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fuelcast::internals::{RawSubscription, Source, Sources, Window, height_of};
use fuelcast::{Cursor, Event, Start};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{ArchiveHazard, Hazards, STEPS, World};
use crate::simulation::chain::{FIRST, STREAM, records};
use crate::simulation::store::MemoryStore;

const NAMES: [&str; 2] = ["one", "other"];

#[derive(Default)]
struct Given {
    /// Each stream's keys and values. Both streams make the same of a block.
    blocks: BTreeMap<u32, [Vec<(String, Bytes)>; 2]>,
    progress: Option<u32>,
    complaint: Option<String>,
}

impl Given {
    fn apply(
        &mut self,
        event: Event<fuelcast::RawRecord>,
        has_archive: bool,
    ) -> Result<(), String> {
        match event {
            Event::Record(record) => {
                let (block, place) = (
                    self.blocks.entry(height_of(&record.key)).or_default(),
                    usize::from(&*record.stream == NAMES[1]),
                );
                if place == 0 && !block[1].is_empty() {
                    return Err(format!("{} comes after the next stream's", record.key));
                }
                block[place].push((record.key, record.value));
            }
            Event::Progress(height) => {
                // Archived blocks have no ids for a client, and these windows are shorter than a fork.
                let mut whole = self.blocks.range(..=height).filter(|_| !has_archive);
                if let Some((height, _)) = whole.find(|(_, [one, other])| one != other) {
                    return Err(format!("{height} is not the same block in both streams"));
                }
                self.progress = Some(height);
            }
            Event::Correction(wrong) => {
                self.blocks.retain(|height, _| !(wrong.from..=wrong.to).contains(height))
            }
            _ => unreachable!(),
        }
        Ok(())
    }
}

/// It is restarted from its cursor after every few events.
async fn consume(
    stores: [MemoryStore; 2],
    mut rng: fastrand::Rng,
    given: Arc<Mutex<Given>>,
    has_archive: bool,
) {
    let mut start = Start::Height(FIRST);
    loop {
        let source = |(store, name): (&MemoryStore, &str)| {
            let mut source =
                Source::new(Arc::new(store.clone()), name.into(), "*.*.*".into(), STREAM.order);
            source.stream = name.into();
            source
        };
        let sources = Sources::new(stores.iter().zip(NAMES).map(source).collect()).unwrap();
        if let Ok(mut events) = RawSubscription::open(sources, start.clone()).await {
            for _ in 0..rng.u32(1..60) {
                let applied = match timeout(Duration::from_secs(3), events.next()).await {
                    Ok(Some(Ok(event))) => given.lock().apply(event, has_archive),
                    Ok(other) => Err(format!("the subscription ends with {other:?}")),
                    Err(_) => break,
                };
                if let Err(complaint) = applied {
                    return given.lock().complaint =
                        Some(format!("the consumer of two streams: {complaint}"));
                }
            }
            let saved = serde_json::to_string(events.cursor()).unwrap();
            start = serde_json::from_str::<Cursor>(&saved).unwrap().into();
        }
        sleep(Duration::from_millis(rng.u64(1..200))).await;
    }
}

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
    let (mut worlds, given) = ([one, other], Arc::<Mutex<Given>>::default());
    let stores = worlds.each_ref().map(|world| world.store("consumer"));
    let _consumer = AbortOnDropHandle::new(tokio::spawn(consume(
        stores,
        rng.fork(),
        given.clone(),
        has_archive,
    )));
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
    sleep(Duration::from_secs(10)).await;

    let (given, chain) = (given.lock(), worlds[0].node.chain.lock());
    given.complaint.clone().map_or(Ok(()), Err)?;
    let block = |height| {
        let whole: Vec<_> = records(height, chain.id(height))
            .into_iter()
            .map(|record| record.into_whole())
            .collect();
        (!whole.is_empty()).then(|| (height, [whole.clone(), whole]))
    };
    if given.progress != Some(chain.tip())
        || given.blocks != (FIRST..=chain.tip()).filter_map(block).collect()
    {
        return Err(format!(
            "the consumer of two streams ends at {:?}, without the chain's records",
            given.progress
        ));
    }
    Ok(std::hash::Hasher::finish(&worlds[0].promise.lock().digest))
}
