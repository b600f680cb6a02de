//! What must be true once the trouble has passed.

use std::sync::Arc;
use std::time::Duration;

use fuelcast::internals::{
    ByHeight, Detail, NO_HEIGHT, Overflow, Scope, Snapshot, StreamReader, Window, height_of,
};
use fuelcast::{Cause, ChangelogEntry, EntryState, HeightRange, Strategy};
use tokio::time::sleep;

use super::World;
use crate::simulation::chain::{STREAM, records};
use crate::simulation::promise::holds;
use crate::simulation::store::Bucket;

impl World {
    fn first_block(&self) -> u32 {
        self.promise.lock().checkpoint.as_ref().unwrap().first_block
    }

    async fn check_expired(&self) -> Result<(), String> {
        // A job's subscribers are given five seconds more than the job took.
        let took = |entry: &ChangelogEntry| entry.finished_at?.checked_sub(entry.started_at);
        let longest = self.promise.lock().entries.values().filter_map(took).max();
        sleep(Duration::from_secs(8 + longest.unwrap_or(0))).await;
        let (first_block, server) = (self.first_block(), self.server.lock());
        let records =
            server.buckets[&Bucket::Data].records_starting("").map(|record| &*record.name);
        // An object that lands late, after its writer has died, is known to nobody.
        let objects = server.buckets[&Bucket::Objects]
            .records_starting("")
            .filter(|_| self.is_reliable && self.started == 1 && self.fragile.is_none());
        let mut keys =
            records.chain(objects.filter_map(|object| Overflow::key_of(STREAM.name, &object.name)));
        keys.find(|key| height_of(key) < first_block)
            .map_or(Ok(()), |key| Err(format!("{key} has not expired")))
    }

    pub(super) async fn check_outcome(&mut self) -> Result<(), String> {
        self.check_archive().await?;
        self.check_records()?;
        self.check_changelog()?;
        self.check_dapps().await?;
        if self.has_stranger {
            let strategy = Some([Strategy::Put, Strategy::Delete][self.rng.usize(..2)]);
            self.raise("ALL", Scope { strategy, ..Scope::default() });
            self.settle().await?;
            self.promise.lock().tampered.clear();
            self.check_archive().await?;
            self.check_records()?;
        }
        if self.keeping.window != Window::default() {
            self.check_expired().await?;
        }
        self.check_positions()?;
        self.check_index().await
    }

    fn check_records(&self) -> Result<(), String> {
        let first_block = self.first_block();
        let (server, promise, chain) =
            (self.server.lock(), self.promise.lock(), self.node.chain.lock());
        let untouched = |height: &u32| !promise.tampered.contains(height);
        for height in (first_block..=chain.tip()).filter(untouched) {
            let has_object = |object: fuelcast::internals::Object| {
                server.buckets[&Bucket::Objects].record(&object.name).is_some()
            };
            if !holds(&server.buckets, height, chain.id(height)) {
                return Err(format!("in the end, height {height} is not the chain's"));
            }
            if !records(height, chain.id(height))
                .into_iter()
                .filter_map(|record| record.object)
                .all(has_object)
            {
                return Err(format!("in the end, an object of height {height} is missing"));
            }
        }
        let mut heights = server.buckets[&Bucket::Data]
            .records_starting("")
            .map(|record| height_of(&record.name));
        match heights.find(|height| *height > chain.tip() && untouched(height)) {
            Some(height) => Err(format!("in the end, there is a stray at {height}")),
            None => Ok(()),
        }
    }

    fn check_changelog(&self) -> Result<(), String> {
        let promise = self.promise.lock();
        let republishes = promise
            .entries
            .values()
            .filter(|entry| entry.cause == Cause::Republish && !entry.paused && !entry.in_archive)
            .count();
        // An older release that finishes a job leaves its raise for the newer one to carry out again.
        let gated = self
            .settings
            .iter()
            .filter(|settings| settings.scopes.values().any(|scope| scope.min_release.is_some()))
            .count();
        if !promise.has_lost
            && promise.entries.values().any(|entry| entry.state != EntryState::Finished)
        {
            return Err("an entry never finished".into());
        }
        if !promise.has_lost && gated == 0 && republishes >= self.settings.len() {
            return Err(format!("{republishes} jobs ran for {} raises", self.settings.len() - 1));
        }
        Ok(())
    }

    fn check_positions(&self) -> Result<(), String> {
        let (first_block, server, tip) =
            (self.first_block(), self.server.lock(), self.node.chain.lock().tip());
        for height in
            [first_block, 1000].into_iter().filter(|height| (first_block..=tip).contains(height))
        {
            let position = server.buckets[&Bucket::Checkpoints]
                .record(&format!("position.test.{height}"))
                .ok_or("a position is missing")?;
            let sequence =
                serde_json::from_slice::<serde_json::Value>(&position.value).unwrap()["sequence"]
                    .as_u64()
                    .unwrap();
            if server.buckets[&Bucket::Data]
                .records_starting("")
                .any(|record| height_of(&record.name) >= height && record.sequence < sequence)
            {
                return Err(format!("a record lies before the position of {height}"));
            }
        }
        Ok(())
    }

    /// A reader that trusts the runs must get every record, in height order.
    async fn check_index(&self) -> Result<(), String> {
        let reader: Arc<dyn StreamReader> = Arc::new(self.store("test"));
        let state = Snapshot::take(&*reader, None).await.unwrap().state;
        let mut stored = ByHeight::new(
            &reader,
            state.runs(),
            HeightRange { from: 0, to: NO_HEIGHT },
            Detail::Values,
        );
        let mut read = Vec::new();
        while let Some(record) = stored.next_up_to(NO_HEIGHT).await.unwrap() {
            read.push((height_of(&record.name), record.name));
        }
        let is_ordered = read.is_sorted_by_key(|(height, _)| *height);
        read.sort();
        read.dedup();
        let count = self.server.lock().buckets[&Bucket::Data].records_starting("").count();
        (is_ordered && read.len() == count)
            .then_some(())
            .ok_or("the runs do not describe the bucket".into())
    }
}
