//! Point reads. Each answers from whole blocks, or says why it cannot.

use std::ops::{Bound, RangeBounds};
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, maybe_done, select};
use tokio::time::timeout;

use super::{Client, Error, RawRecord, Source};
use crate::batches::{BatchReader, BatchSize, Found, Needs, NotRead};
use crate::layout::{MAX_KEY_BYTES, height_of, is_token};
use crate::streams::records::{Input, Output, Receipt, Transaction};
use crate::streams::{Filter, Record};
use crate::util::Retry;
use crate::util::text::excerpt;
use crate::values::{Height, HeightRange, Id, Order, Ranges};

/// How long the archive is searched for a transaction before the window is searched too.
const ARCHIVE_HEAD_START: Duration = Duration::from_millis(250);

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

/// Tries a read again while a job is in its way. The pauses add up to about three seconds, which is ample for a
/// `put` to rewrite a batch.
pub(super) async fn patiently<T, F>(attempt: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, NotRead>>,
{
    const MAX_TRIES: u32 = 8;
    let mut retry = Retry::up_to(Duration::from_secs(1));
    for _ in 1..MAX_TRIES {
        match attempt().await {
            Err(NotRead::Yet(_)) => retry.wait().await,
            done => return Ok(done?),
        }
    }
    Ok(attempt().await?)
}

/// All of the reader's records within `bounds`. It passes over the heights in `skipped`.
async fn collect(
    reader: BatchReader,
    bounds: Bounds,
    skipped: &Ranges,
) -> Result<Vec<RawRecord>, NotRead> {
    if let Some(from) = bounds.0.and_then(|from| Height::try_from(from).ok()) {
        reader.check_kept(from)?;
    }
    let mut reader = reader.skipping_expired(!bounds.has_start());
    let (mut left, mut blocks) = (bounds.within(reader.held()), Vec::new());
    // A long read is not begun if it cannot be finished.
    if let Some(absent) = left.and_then(|left| {
        let absent = reader.views()[0].absent();
        absent.within(left).find(|absent| !skipped.covers(*absent))
    }) {
        left = Some(absent);
    }
    while let Some(wanted) = left {
        let passed = match skipped.around(wanted.from) {
            Some(skipped) => skipped.to,
            None => {
                let batch = reader.read(wanted, BatchSize::USUAL).await?;
                blocks.extend(batch.blocks);
                batch.heights.to
            }
        };
        left = Order::OldestFirst.after(wanted, passed).and_then(|it| it.overlap(reader.held()));
    }
    // Blocks that have expired since they were read would be followed by a hole.
    let kept = blocks.into_iter().filter(|(height, _)| reader.held().contains(*height));
    Ok(kept.flat_map(|(_, records)| records).map(Found::whole).collect::<Result<_, _>>()?)
}

impl Source {
    pub async fn get(&self, key: &str) -> Result<Option<RawRecord>, Error> {
        if key.len() > MAX_KEY_BYTES || !key.split('.').all(is_token) {
            return Err(Error::invalid(format!("{} is not a record's key", excerpt(key))));
        }
        let (only_it, height) = (self.with_pattern(key.into()), height_of(key));
        Ok(only_it.read(bounds(height..=height), Needs::OneKey).await?.pop())
    }

    pub async fn read_whole(
        &self,
        heights: impl RangeBounds<Height>,
    ) -> Result<Vec<RawRecord>, Error> {
        self.read(bounds(heights), Needs::WholeBlocks).await
    }

    async fn read(&self, bounds: Bounds, needs: Needs) -> Result<Vec<RawRecord>, Error> {
        let sources = &self.clone().into();
        patiently(|| async move {
            let reader = BatchReader::open(sources).await?.needing(needs);
            collect(reader, bounds, &Ranges::default()).await
        })
        .await
    }

    /// The one record that matches, at whatever height. Withdrawn heights are an error only if no other has it.
    async fn find(&self) -> Result<Option<RawRecord>, NotRead> {
        let view = self.published_view().await?;
        let absent = view.absent();
        let search = async |heights| {
            let reader = BatchReader::at(self.clone().into(), vec![view.clone()]);
            Ok::<_, NotRead>(collect(reader, heights, &absent).await?.pop())
        };
        let has_archive = view.published().archive.is_some();
        let mut in_archive = pin!(maybe_done(async {
            if has_archive { search(bounds(..view.kept.from)).await } else { Ok(None) }
        }));
        // The archive has an index, whereas the window is read key by key. But a store that hangs or fails must not
        // hide what the window has, so the archive has only a head start.
        let _ = timeout(ARCHIVE_HEAD_START, in_archive.as_mut()).await;
        let in_archive = async {
            in_archive.as_mut().await;
            in_archive.take_output().unwrap_or(Ok(None))
        };
        let in_window = search(if has_archive { bounds(view.kept.from..) } else { bounds(..) });
        let (first, other) = match select(in_archive.boxed(), in_window.boxed()).await {
            Either::Left(ended) | Either::Right(ended) => ended,
        };
        if let Ok(Some(found)) = first {
            return Ok(Some(found));
        }
        match (other.await?, absent.as_slice().first()) {
            (Some(found), _) => Ok(Some(found)),
            (None, Some(absent)) => first.and(Err(self.republishing(&view, *absent).into())),
            (None, None) => first,
        }
    }
}

pub(super) async fn transaction(
    client: &Client,
    id: Id,
) -> Result<Option<TransactionParts>, Error> {
    let source = client.source_of(&Filter::<Transaction>::all().tx_id(id));
    let Some(found) = patiently(|| source.find()).await? else { return Ok(None) };
    let transaction: Transaction = found.parse()?;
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
    let block = source.read_whole(tx.height..=tx.height).await?;
    let parts = block.iter().filter(|record| record.key.starts_with(&prefix)).map(RawRecord::parse);
    let parts: Vec<R> = parts.collect::<Result<_, _>>()?;
    // The stream may be behind, or not have followed a reorg yet.
    if parts.len() != count as usize || parts.iter().any(|part| block_id(part) != tx.block_id) {
        return Err(Error::NotReached { bucket: source.bucket, height: tx.height });
    }
    Ok(parts)
}
