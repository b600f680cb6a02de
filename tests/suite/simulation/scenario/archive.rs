//! What a seed may do to an archive, and what must be true of it in the end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fuelcast::internals::{
    ArchiveQuery, ArchivedBlocks, DirectReader, Kind, Scope, Window, request_repair,
};
use fuelcast::{Cause, HeightRange, Strategy};
use tokio::time::sleep;
use tracing::info;

use super::{Hazards, World};
use crate::simulation::chain::{FIRST, key, records};
use crate::simulation::disk::MemoryFiles;
use crate::simulation::instance::GRACE;
use crate::simulation::promise::STRANGER;
use crate::simulation::store::Bucket;

/// Beside these, the store is always away at times.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ArchiveHazard {
    None,
    DamagedFiles,
    LossOfNats,
}

impl ArchiveHazard {
    pub const ALL: [Self; 4] = [Self::None, Self::None, Self::DamagedFiles, Self::LossOfNats];
}

impl World {
    pub(super) fn trouble_archive(&mut self) {
        match (self.archive_hazard, self.rng.bool()) {
            (Some(ArchiveHazard::DamagedFiles), true) => self.damage_a_file(),
            (Some(ArchiveHazard::LossOfNats), true) => {
                if self.rng.bool() {
                    self.instances.clear();
                }
                self.lose_nats();
            }
            _ => {
                self.keeping.disk.as_ref().unwrap().lock().fault_rate =
                    [0.0, 0.0, 0.1, 1.0][self.rng.usize(..4)]
            }
        }
    }

    fn damage_a_file(&mut self) {
        let files = &mut self.keeping.disk.as_ref().unwrap().lock().files;
        // Of a catalog only one copy, since the loss of both takes an operator.
        let paths: Vec<String> = files
            .keys()
            .filter(|path| !path.contains("heads/") && !path.ends_with(".copy"))
            .cloned()
            .collect();
        let Some(path) = self.rng.choice(paths) else { return };
        info!("{path} is damaged");
        self.promise.lock().jobs.has_damaged_files = true;
        let mut bytes = files.remove(&path).unwrap().to_vec();
        if self.rng.bool() && !bytes.is_empty() {
            let at = self.rng.usize(..bytes.len());
            bytes[at] ^= 1;
            files.insert(path, bytes.into());
        }
    }

    pub(super) fn lose_nats(&mut self) {
        info!("NATS is lost altogether");
        let mut server = self.server.lock();
        server.buckets.clear();
        server.restarts += 1;
        self.backup = None;
        self.promise.lock().note_loss(Bucket::Data);
    }

    /// As the service's notices do.
    pub(super) fn pass_on_damage(&self) {
        let Some(service) = self.server.lock().archive.clone() else { return };
        for path in service.suspects() {
            service.clear_suspect(&path);
            self.instances
                .iter()
                .flat_map(|instance| &instance.archive)
                .for_each(|owner| owner.suspect(&path));
        }
    }

    pub(super) async fn check_archive(&mut self) -> Result<(), String> {
        let Some(disk) = self.keeping.disk.clone() else { return Ok(()) };
        let archive = MemoryFiles::never_frozen(&disk);
        // As `archive check` and `verify --repair` would have it.
        let has_damaged_files = self.promise.lock().jobs.has_damaged_files;
        if has_damaged_files {
            let paths: Vec<String> =
                disk.lock().files.keys().map(|path| path["test/".len()..].to_owned()).collect();
            paths.iter().for_each(|path| self.instances[0].archive.as_ref().unwrap().suspect(path));
        }
        // Until nothing is left to merge, mend or remove.
        let mut before = None;
        while let now = Some(self.checkpoint().archive.map(|archive| archive.contents))
            && now != before
        {
            before = now;
            sleep(GRACE * 3).await;
            self.settle().await?;
        }

        let at = self.checkpoint();
        let state = at.archive.as_ref().ok_or("the stream has no archive")?;
        let catalog = archive.catalog(&state.contents).await.map_err(|error| error.to_string())?;
        let used: BTreeSet<String> =
            catalog.stored().map(|(path, ..)| format!("test/{path}")).collect();
        let is_stored =
            |path: &&String| path.starts_with("test/data/") || path.starts_with("test/index/");
        let stored: BTreeSet<String> =
            disk.lock().files.keys().filter(is_stored).cloned().collect();
        let manifest = disk.lock().files["test/manifest.jsonl"].clone();
        let listed =
            serde_json::Deserializer::from_slice(&manifest).into_iter::<serde_json::Value>();
        let is_listed = listed
            .map(|line| line.unwrap()["path"].clone())
            .filter(|path| path != "empty.parquet")
            .eq(catalog.files.iter().map(|file| serde_json::json!(file.path)));
        if stored != used || !is_listed || state.start > self.highest_node_start {
            return Err(format!(
                "the archive's folder has {stored:?} and {manifest:?}, for {state:?}"
            ));
        }
        let is_rebuild = |entry: &fuelcast::ChangelogEntry| {
            entry.reason.as_ref().is_some_and(|reason| reason.contains("damaged or missing"))
        };
        if !has_damaged_files && self.promise.lock().entries.values().any(is_rebuild) {
            return Err("a file that was in use was removed".into());
        }

        let reader = Arc::new(DirectReader { archive, reader: Arc::new(self.store("test")) });
        let heights = HeightRange { from: state.start, to: at.first_block - 1 };
        for (filter, ending) in [("*.*.*.*", ""), ("*.*.*.1", ".1")] {
            let query = ArchiveQuery::new(heights, filter.into());
            let (mut blocks, mut read) = (ArchivedBlocks::new(reader.clone(), query), Vec::new());
            while let Some((height, found)) =
                blocks.next().await.map_err(|error| error.to_string())?
            {
                read.extend(found.into_iter().map(|record| (height, (record.name, record.value))));
            }
            let (promise, chain) = (self.promise.lock(), self.node.chain.lock());
            read.retain(|(height, _)| !promise.tampered.contains(height));
            let untouched =
                (heights.from..=heights.to).filter(|height| !promise.tampered.contains(height));
            let truth = untouched
                .flat_map(|height| records(height, chain.id(height)))
                .map(|record| record.into_whole());
            if !read
                .into_iter()
                .map(|(_, record)| record)
                .eq(truth.filter(|(key, _)| key.ends_with(ending)))
            {
                return Err(format!("in the end, {filter} in the archive is not the chain's"));
            }
        }
        Ok(())
    }

    /// A stream of over 60 blocks, of which NATS keeps the last few, and a consumer that has them all.
    pub(super) async fn archived() -> Self {
        let window = Window { blocks: Some(5), records: None };
        let hazards = Hazards { window, archive: Some(ArchiveHazard::None), ..Hazards::default() };
        let mut world = Self::new(fastrand::Rng::with_seed(1), hazards);
        world.settle().await.unwrap();
        world.node.change(|chain| chain.grow(60));
        world.assert_all_is_right().await;
        world
    }
}

#[tokio::test(start_paused = true)]
async fn after_the_loss_of_nats_a_consumer_is_corrected_only_for_the_window() {
    let mut world = World::archived().await;
    let first_block = world.checkpoint().first_block;
    world.instances.clear();
    world.lose_nats();
    world.node.change(|chain| chain.grow(30));
    world.start_instance(0, 1);
    world.assert_all_is_right().await;
    assert_eq!(world.consumer.totals().lowest_corrected, Some(first_block));
}

#[tokio::test(start_paused = true)]
async fn a_deep_fork_is_not_forgotten_when_new_blocks_are_archived_above_a_damaged_file() {
    let mut world = World::archived().await;
    let disk = world.keeping.disk.clone().unwrap();
    let contents = world.checkpoint().archive.unwrap().contents;
    let catalog = MemoryFiles::never_frozen(&disk).catalog(&contents).await.unwrap();
    let newest = catalog.files.last().unwrap();
    world.instances.clear();
    world.start_instance(0, 1);
    world.settle().await.unwrap();
    world.promise.lock().jobs.has_damaged_files = true;
    disk.lock().files.remove(&format!("test/{}", newest.path)).unwrap();
    // The window follows by itself while the store is away.
    disk.lock().fault_rate = 1.0;
    world.node.change(|chain| {
        let depth = chain.tip() - newest.from + 10;
        chain.fork(depth, depth + 20);
    });
    sleep(Duration::from_secs(10)).await;
    disk.lock().fault_rate = 0.0;
    world.instances.clear();
    world.start_instance(0, 1);
    sleep(Duration::from_secs(30)).await;
    let at = world.checkpoint();
    assert!(
        at.first_block > newest.to + 1 && at.archive.as_ref().unwrap().deep_fork.is_some(),
        "{newest:?} {at:?}"
    );
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn new_blocks_reorgs_and_later_raises_do_not_wait_for_the_archives_part_of_a_job() {
    let mut world = World::archived().await;
    world.node.change(|chain| chain.withholds_below = FIRST + 20);
    world.raise("TEST", Scope { strategy: Some(Strategy::Delete), ..Scope::default() });
    sleep(Duration::from_secs(2)).await;
    world.node.change(|chain| chain.fork(1, 2));
    sleep(Duration::from_secs(2)).await;
    let tip = world.node.chain.lock().tip();
    world.raise(
        "TEST",
        Scope { strategy: Some(Strategy::Put), start_block: Some(tip), ..Scope::default() },
    );
    sleep(Duration::from_secs(2)).await;

    let at = world.checkpoint();
    let causes: Vec<Cause> =
        world.promise.lock().entries.values().map(|entry| entry.cause).collect();
    assert_eq!((at.block_number, at.counters.stream), (Some(tip), 0));
    assert_eq!(causes, [Cause::Republish, Cause::Reorg, Cause::Republish]);
    world.node.change(|chain| chain.withholds_below = 0);
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_delete_serves_the_old_files_again_with_no_node_and_no_store() {
    let mut world = World::archived().await;
    world.node.change(|chain| chain.withholds_below = FIRST + 20);
    world.raise(
        "TEST",
        Scope { end_block: Some(FIRST + 30), strategy: Some(Strategy::Delete), ..Scope::default() },
    );
    sleep(Duration::from_secs(2)).await;
    let disk = world.keeping.disk.clone().unwrap();
    assert_eq!(
        world.checkpoint().archive.unwrap().withdrawn().next(),
        Some(HeightRange { from: FIRST, to: FIRST + 30 })
    );
    disk.lock().fault_rate = 1.0;
    world.cancel().await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(
        (world.checkpoint().archive_jobs(), world.checkpoint().counters.stream),
        (&[][..], 1)
    );
    disk.lock().fault_rate = 0.0;
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn the_head_of_a_repair_names_its_heights_for_consumers_that_outlive_nats() {
    let mut world = World::archived().await;
    let (height, generation) = (world.checkpoint().first_block, world.checkpoint().generation);
    world
        .server
        .lock()
        .write(STRANGER, Bucket::Data, Kind::Record, &key(height, 9, 0), "wrong".into())
        .unwrap();
    // The node has pruned that block, so the stranger's record is archived.
    world.node.change(|chain| {
        chain.prune_below(height + 1);
        chain.grow(20);
    });
    world.assert_all_is_right().await;
    world.node.change(|chain| chain.first = FIRST);
    let heights = HeightRange { from: height, to: height };
    request_repair(&world.store("verify"), heights).await.unwrap();
    world.settle().await.unwrap();

    let archive = MemoryFiles::never_frozen(world.keeping.disk.as_ref().unwrap());
    let head = archive.newest_head().await.unwrap().unwrap();
    let changed: Vec<_> =
        head.archive.changed_since(&generation, 1, &generation).unwrap().collect();
    assert_eq!(changed, [heights]);
}
