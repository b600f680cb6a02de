//! Point reads. Each answers from whole blocks, or says why it cannot.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use super::view::View;
use super::{Client, Error, RawRecord, Source};
use crate::layout::{MAX_KEY_BYTES, height_of};
use crate::reader::Kind;
use crate::streams::records::{Input, Output, Receipt, Transaction};
use crate::streams::{Filter, Record};
use crate::util::Retry;
use crate::util::text::excerpt;
use crate::values::{Height, HeightRange, Id, Ranges};

/// With pauses between them, about three seconds: ample for `put` to rewrite a batch.
pub(super) const MAX_TRIES: u32 = 8;
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(1);

/// A transaction and its parts, all from the same block.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct TransactionParts {
    /// The transaction.
    pub transaction: Transaction,
    /// Its inputs, in order.
    pub inputs: Vec<Input>,
    /// Its outputs, in order.
    pub outputs: Vec<Output>,
    /// Its receipts, in order.
    pub receipts: Vec<Receipt>,
}

/// The first and last height. `None` stands for the stream's own.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bounds(Option<u64>, Option<i64>);

pub(super) fn bounds(heights: impl RangeBounds<Height>) -> Bounds {
    let from = match heights.start_bound() {
        Bound::Included(from) => Some(u64::from(*from)),
        Bound::Excluded(below) => Some(u64::from(*below) + 1),
        Bound::Unbounded => None,
    };
    let to = match heights.end_bound() {
        Bound::Included(to) => Some(i64::from(*to)),
        Bound::Excluded(above) => Some(i64::from(*above) - 1),
        Bound::Unbounded => None,
    };
    Bounds(from, to)
}

impl Bounds {
    pub fn has_start(self) -> bool {
        self.0.is_some()
    }

    pub fn within(self, kept: HeightRange) -> Option<HeightRange> {
        let from = self.0.map_or(Ok(0), Height::try_from).ok()?;
        let to = self.1.map_or(Ok(Height::MAX), Height::try_from).ok()?;
        HeightRange::new(from, to).overlap(kept)
    }
}

pub(super) fn is_token(token: &str) -> bool {
    !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Source {
    pub(super) fn republishing(&self, view: &View, heights: HeightRange) -> Error {
        if let Some(heights) = view.published().archive_gaps().within(heights).next() {
            return Error::Backfilling { bucket: self.bucket.clone(), heights };
        }
        let after_loss = view.published().running_job().is_some_and(|job| job.work.mends_loss());
        Error::Republishing { bucket: self.bucket.clone(), heights, after_loss }
    }

    pub async fn get(&self, key: &str) -> Result<Option<RawRecord>, Error> {
        if key.len() > MAX_KEY_BYTES || !key.split('.').all(is_token) {
            return Err(Error::invalid(format!("{} is not a record's key", excerpt(key))));
        }
        let heights = HeightRange::single(height_of(key));
        for _ in 0..MAX_TRIES {
            let view = self.published_view().await?;
            self.check_kept(&view, heights.from)?;
            if let Some(absent) = view.absent().around(heights.from) {
                return Err(self.republishing(&view, absent));
            }
            if view.is_archived(heights.from) {
                let only_it = self.with_pattern(key.into());
                return Ok(only_it.read_whole(bounds(heights.from..=heights.to)).await?.pop());
            }
            if !view.kept.contains(heights.from) {
                return Ok(None);
            }
            let record =
                match self.reader.record(key).await?.filter(|message| message.kind == Kind::Record)
                {
                    Some(message) => self.whole(message).await.map(Some),
                    None => Ok(None),
                };
            // A single key is whole even while `put` rewrites its height.
            let only_put = view.first_blocked(heights).is_some()
                && self.published_view().await?.state.absent().is_none();
            if only_put || self.confirms(&view, heights).await? {
                return record;
            }
        }
        Err(self.republishing(&self.published_view().await?, heights))
    }

    pub(super) async fn read_whole(&self, bounds: Bounds) -> Result<Vec<RawRecord>, Error> {
        Ok(self.read(bounds, false).await?.0)
    }

    /// With `around_absent`, heights that are withdrawn are left out and not an error.
    async fn read(
        &self,
        bounds: Bounds,
        around_absent: bool,
    ) -> Result<(Vec<RawRecord>, View), Error> {
        let mut retry = Retry::up_to(MAX_PAUSE);
        let mut tries_left = MAX_TRIES;
        loop {
            let view = self.published_view().await?;
            bounds
                .0
                .and_then(|from| Height::try_from(from).ok())
                .map_or(Ok(()), |from| self.check_kept(&view, from))?;
            let Some(heights) = bounds.within(view.held()) else { return Ok((Vec::new(), view)) };
            let mut present = Ranges::of(heights);
            for absent in
                view.absent().as_slice().iter().filter(|absent| absent.overlap(heights).is_some())
            {
                if !around_absent {
                    return Err(self.republishing(&view, *absent));
                }
                present.remove(*absent);
            }
            // The window first, since it may move on while a long search of the archive runs.
            let archived = present.as_slice().iter().flat_map(|part| part.without(view.kept));
            let parts: Vec<HeightRange> = present.within(view.kept).chain(archived).collect();
            let skips_expired = bounds.0.is_none() && view.published().archive.is_none();
            let blocked = parts.iter().find_map(|part| view.first_blocked(*part));
            if blocked.is_none()
                && let Some(records) = self.read_parts(&view, &parts, skips_expired).await?
            {
                return Ok((records, view));
            }
            tries_left -= 1;
            if tries_left == 0 {
                return Err(self.republishing(&view, blocked.unwrap_or(heights)));
            }
            retry.wait().await;
        }
    }

    /// `None` if a job got in between. With `skips_expired`, heights that expire meanwhile are left out.
    async fn read_parts(
        &self,
        view: &View,
        parts: &[HeightRange],
        skips_expired: bool,
    ) -> Result<Option<Vec<RawRecord>>, Error> {
        let mut records = Vec::new();
        for part in parts {
            let mut blocks = self.read_blocks(view, view.state.runs(), *part);
            while let Some((height, messages)) = blocks.next().await? {
                for message in messages {
                    records.push((height, self.whole(message).await));
                }
            }
            match self.confirms_from(view, *part).await? {
                Some(first_block) if skips_expired => {
                    records.retain(|(height, _)| *height >= first_block)
                }
                Some(first_block) if first_block <= part.from || view.is_archived(part.to) => {}
                _ => return Ok(None),
            }
        }
        records.sort_by_key(|(height, _)| *height);
        records.into_iter().map(|(_, record)| record).collect::<Result<_, _>>().map(Some)
    }
}

pub(super) async fn transaction(
    client: &Client,
    id: Id,
) -> Result<Option<TransactionParts>, Error> {
    let source = client.source_of(&Filter::<Transaction>::all().tx_id(id));
    // The archive first: it has an index, and the window has to be read key by key.
    let mut view = source.published_view().await?;
    let mut found = Vec::new();
    for heights in [bounds(..view.kept.from), Bounds::default()] {
        if found.is_empty() {
            (found, view) = source.read(heights, true).await?;
        }
    }
    let Some(transaction) = found.first().map(RawRecord::parse::<Transaction>).transpose()? else {
        // It may be in a range that is absent.
        return view
            .absent()
            .as_slice()
            .first()
            .map_or(Ok(None), |absent| Err(source.republishing(&view, *absent)));
    };
    let (inputs, outputs, receipts) = tokio::try_join!(
        parts_of(client, &transaction, transaction.inputs_count, |input: &Input| input.block_id),
        parts_of(client, &transaction, transaction.outputs_count, |output: &Output| output
            .block_id),
        parts_of(client, &transaction, transaction.receipts_count, |receipt: &Receipt| receipt
            .block_id),
    )?;
    Ok(Some(TransactionParts { transaction, inputs, outputs, receipts }))
}

async fn parts_of<R: Record>(
    client: &Client,
    tx: &Transaction,
    count: u32,
    block_id: fn(&R) -> Id,
) -> Result<Vec<R>, Error> {
    if count == 0 {
        return Ok(Vec::new());
    }
    // By sequence and not by filter, which would make an old server search the rest of the stream.
    let source = client.source_of(&Filter::<R>::all());
    let prefix = format!("{}.{}.{}.", tx.height, tx.tx_index, tx.tx_id);
    let block = source.read_whole(bounds(tx.height..=tx.height)).await?;
    let parts = block.iter().filter(|record| record.key.starts_with(&prefix)).map(RawRecord::parse);
    let parts: Vec<R> = parts.collect::<Result<_, _>>()?;
    // The stream may be behind, or not have followed a reorg yet.
    if parts.len() != count as usize || parts.iter().any(|part| block_id(part) != tx.block_id) {
        return Err(Error::NotReached { bucket: source.bucket, height: tx.height });
    }
    Ok(parts)
}
