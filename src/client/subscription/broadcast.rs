//! Follows a stream once for all of its subscribers in this process.
//!
//! The follower's cursor counts every height as delivered, so it is told of every correction. It reads only the newest
//! blocks. Once it has those that a view makes readable, it sends the view, the blocks and the corrections. A
//! subscriber that has seen one of the last few views then needs no request at all. One that wants older blocks reads
//! and confirms those itself.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::follower::{Fetched, Follower};
use super::start::{Start, first_cursor};
use crate::batches::{Broadcast, Recent, Source, Sources, View, ViewChange};
use crate::client::{Correction, Error, RawRecord};
use crate::layout::height_of;
use crate::reader::{Kind, Message};
use crate::util::Retry;
use crate::values::{Height, HeightRange, Ranges};

/// The most blocks that are kept, and the most views that a subscriber may be behind.
const MAX_KEPT: usize = 64;
/// About ten of mainnet's blocks, in its largest stream.
const MAX_BYTES: usize = 16 << 20;

/// Sends the views of `source` from the first subscriber on. Runs until it is dropped.
pub async fn follow_for_all(source: Source, broadcast: Arc<Broadcast>) {
    let mut retry = Retry::up_to(Duration::from_secs(1));
    loop {
        broadcast.wanted().await;
        // The error, such as a damaged value, may concern only some subscribers. Those meet it by themselves.
        let Err(error) = follow(source.clone().into(), &broadcast).await;
        tracing::debug!("the shared follower of {} starts anew: {error}", source.stream);
        broadcast.send(None);
        retry.wait().await;
    }
}

async fn follow(sources: Sources, broadcast: &Broadcast) -> Result<Infallible, Error> {
    let mut cursor = first_cursor(&sources, Start::Tip).await?;
    let mut kept = KeptBlocks::from(std::mem::take(&mut cursor.start));
    let (mut sent, mut corrections) = (None, Vec::new());
    let mut follower = Follower::new(sources, false);
    // While it waited, subscribers would go on by its last view, and never learn of the loss.
    follower.fails_at_an_outage = true;
    loop {
        let fetched = follower.next(cursor.clone(), Height::MAX).await?;
        let Some(view) = follower.views().first() else { continue };
        match fetched {
            Fetched::Cursor { cursor: newer, missed } => {
                cursor = *newer;
                let expired = missed.map(|it| Correction::new(it.from, it.to, String::new()));
                for wrong in cursor.owed.drain(..).chain(expired) {
                    kept.remove(HeightRange::new(wrong.from, wrong.to));
                    corrections.push(wrong);
                }
                // A fork can make the stream shorter before its job has settled the heights that it took. Subscribers
                // still hold those.
                let in_job = view.published().running_job().map_or(0, |job| job.work.to);
                cursor.next = view.kept.to.max(in_job).saturating_add(1);
            }
            Fetched::Records { records, to } => {
                kept.add(HeightRange::new(cursor.wanted().from, to), records);
            }
            Fetched::End => {}
        }
        cursor.replay = kept.lacking(view);
        if !cursor.replay.is_empty() || sent.as_ref() == Some(&cursor.seen) {
            continue;
        }
        let corrections = std::mem::take(&mut corrections);
        if let Some(from) = sent.replace(cursor.seen.clone()) {
            kept.note(ViewChange { from, to: cursor.seen.clone(), corrections });
        }
        broadcast.send(Some(View { recent: Some(Arc::new(kept.recent.clone())), ..view.clone() }));
    }
}

/// The newest blocks, within the limits.
struct KeptBlocks {
    recent: Recent,
    /// No block below this is kept.
    lowest: Height,
}

impl From<Height> for KeptBlocks {
    fn from(lowest: Height) -> Self {
        Self { recent: Recent { is_confirmed: true, ..Recent::default() }, lowest }
    }
}

impl KeptBlocks {
    fn remove(&mut self, heights: HeightRange) {
        self.recent.heights.remove(heights);
        self.recent.blocks.retain(|height, _| !heights.contains(*height));
    }

    fn raise_lowest(&mut self, lowest: Height) {
        if lowest > self.lowest {
            self.remove(HeightRange::new(0, lowest - 1));
            self.lowest = lowest;
        }
    }

    fn add(&mut self, heights: HeightRange, records: Vec<(usize, RawRecord)>) {
        // A value shares its memory with all that arrived beside it, which would be kept too.
        let own_copy = |(_, record): &(usize, RawRecord)| Message {
            sequence: 0,
            kind: Kind::Record,
            name: record.key.clone(),
            value: Bytes::copy_from_slice(&record.value),
        };
        for block in records.chunk_by(|one, next| height_of(&one.1.key) == height_of(&next.1.key)) {
            let height = height_of(&block[0].1.key);
            self.recent.blocks.insert(height, block.iter().map(own_copy).collect());
        }
        self.recent.heights.add(heights);

        // The newest block stays whatever its size, or every subscriber would fetch it.
        let mut bytes = 0;
        let too_old = self.recent.blocks.iter().rev().find(|(_, records)| {
            let is_full = bytes > MAX_BYTES;
            bytes += records.iter().map(|it| it.name.len() + it.value.len()).sum::<usize>();
            is_full
        });
        self.raise_lowest(too_old.map_or(0, |(height, _)| height + 1));
    }

    fn note(&mut self, change: ViewChange) {
        if self.recent.changes.len() == MAX_KEPT {
            self.recent.changes.pop_front();
        }
        self.recent.changes.push_back(Arc::new(change));
    }

    /// Drops the blocks that `view` has left behind, and returns the newest heights that it has yet to be read for.
    fn lacking(&mut self, view: &View) -> Vec<HeightRange> {
        let next = view.kept.to.saturating_add(1);
        // A reorg may have made the chain shorter.
        self.lowest = self.lowest.min(next);
        self.raise_lowest(view.kept.from.max(next.saturating_sub(MAX_KEPT as Height)));
        let mut lacking = Ranges::default();
        for height in (self.lowest..next).filter(|height| !self.recent.heights.contains(*height)) {
            if view.first_blocked(HeightRange::single(height)).is_none() {
                lacking.add(HeightRange::single(height));
            }
        }
        lacking.as_slice().to_vec()
    }
}
