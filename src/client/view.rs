//! Reads a stream without a lock: take a view, read, and check that no job got in between.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use memchr::memmem::Finder;
use serde::de::DeserializeOwned;

use super::Error;
use super::version::Deployment;
use crate::layout::{LastPublished, Overflow, Runs, StreamState, height_of, matches};
use crate::reader::{
    ByHeight, Detail, Message, Migrator, Snapshot, StoreError, StreamReader, stored,
};
use crate::streams::ChainOrder;
use crate::util::text::{excerpt, printable};
use crate::values::{Height, HeightRange, Id};

/// A value that points to the object store is never longer.
const MAX_POINTER_BYTES: usize = 2048;

/// A search tells its progress after about this many keys that do not match.
const MAX_SKIPPED: usize = 50_000;

static POINTER_FIELD: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(b"\"overflow\""));

/// A record as it is stored, in whichever schema revision it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawRecord {
    /// Its key.
    pub key: String,
    /// Its JSON; the whole of it, also if it is oversized.
    pub value: Bytes,
}

impl RawRecord {
    /// A record like one that a raw subscription gives, for testing a [`Mirror`](crate::Mirror).
    pub fn new(key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        Self { key: key.into(), value: value.into() }
    }

    /// Reads the value as any type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let unreadable = |error: serde_json::Error| Error::NotARecord {
            key: printable(&self.key),
            reason: excerpt(&error.to_string()),
        };
        serde_json::from_slice(&self.value).map_err(unreadable)
    }
}

/// A stream at one moment. A read goes by one view, and counts only if a later state confirms that no
/// job has touched its heights meanwhile.
pub struct View {
    /// Its runs cover every record up to `sequence`, committed or not.
    pub state: StreamState,
    pub sequence: u64,
    pub kept: HeightRange,
}

impl View {
    pub fn published(&self) -> &LastPublished {
        self.state.published()
    }

    /// The lowest of these heights that cannot be read now, as a range.
    pub fn first_blocked(&self, heights: HeightRange) -> Option<HeightRange> {
        let job = self.published().running_job()?;
        let left = HeightRange::new(job.work.next_block, job.work.to);
        let rewritten = job.changed.within(left);
        let blocked = self
            .state
            .absent()
            .into_iter()
            .chain(rewritten)
            .filter(|blocked| blocked.overlap(heights).is_some());
        blocked.min_by_key(|blocked| blocked.from)
    }

    /// The start of `wanted`, as far as it can be read now.
    pub fn readable(&self, wanted: HeightRange) -> Option<HeightRange> {
        let heights = wanted.overlap(HeightRange::new(0, self.kept.to))?;
        match self.first_blocked(heights) {
            Some(blocked) => heights.without(blocked).find(|part| part.from == heights.from),
            None => Some(heights),
        }
    }

    /// Whether no job has touched these heights between this view and the state `later`.
    fn outlasts(&self, later: &LastPublished, heights: HeightRange) -> bool {
        let before = self.published();
        let is_same_history = (&before.generation, before.changelog)
            == (&later.generation, later.changelog)
            && before.serial <= later.serial;
        is_same_history
            && match (before.running_job(), &later.republish) {
                (None, _) => true,
                // The job has ended, and only the changelog knows what else it changed.
                (Some(_), None) => false,
                (Some(before), Some(later)) => {
                    let passed =
                        HeightRange::new(before.work.next_block, before.work.to).overlap(heights);
                    let touches = |passed| later.changed.within(passed).next().is_some();
                    before.pass == later.pass && !passed.is_some_and(touches)
                }
            }
    }
}

/// One stream, and the keys that are wanted of it.
#[derive(Clone)]
pub struct Source {
    pub reader: Arc<dyn StreamReader>,
    pub bucket: String,
    pub pattern: String,
    pub order: ChainOrder,
    matching: Arc<dyn StreamReader>,
    /// Without one, records come as they are stored.
    pub(super) migrator: Option<Arc<Migrator>>,
    pub(super) deployment: Option<Deployment>,
}

impl Source {
    pub fn new(
        reader: Arc<dyn StreamReader>,
        bucket: String,
        pattern: String,
        order: ChainOrder,
    ) -> Self {
        Self {
            matching: reader.filtered(&pattern),
            reader,
            bucket,
            pattern,
            order,
            migrator: None,
            deployment: None,
        }
    }

    /// Drops what is cached of the bucket's sequences.
    pub(super) fn forget(&mut self) {
        self.matching = self.reader.filtered(&self.pattern);
    }

    /// `None` while the stream has no block, or has lost data that its publisher has yet to notice.
    pub(crate) async fn view(&self) -> Result<Option<View>, StoreError> {
        let committed = match stored::state(&*self.reader).await {
            Ok((_, None)) | Err(StoreError::NoBucket(_)) => return Ok(None),
            committed => committed?,
        };
        let Snapshot { state, span, lost_from, .. } =
            Snapshot::after(&*self.reader, committed, None).await?;
        let kept = state.published().kept().filter(|_| lost_from.is_none());
        Ok(kept.map(|kept| View { state, sequence: span.last, kept }))
    }

    pub(super) async fn published_view(&self) -> Result<View, Error> {
        match self.view().await? {
            Some(view) => Ok(view),
            None => Err(self.absence().await),
        }
    }

    /// Why there is no view.
    pub(super) async fn absence(&self) -> Error {
        let absence = match &self.deployment {
            Some(deployment) => deployment.absence(self.bucket.clone()).await,
            None => Error::not_published(self.bucket.clone()),
        };
        // A checkpoint is written only after a state that has blocks.
        let had_blocks = async { stored::checkpoint(&*self.reader).await.ok()??.kept() };
        match absence {
            Error::NotPublished { bucket, .. }
                if had_blocks.await.is_some() && matches!(self.view().await, Ok(None)) =>
            {
                Error::DataLost { bucket }
            }
            absence => absence,
        }
    }

    /// Whether what was read of these heights since `view` was taken is whole. A job commits before it
    /// writes, so one that has disturbed the read shows in the state.
    pub(crate) async fn confirms(
        &self,
        view: &View,
        heights: HeightRange,
    ) -> Result<bool, StoreError> {
        Ok(self
            .confirms_from(view, heights)
            .await?
            .is_some_and(|first_block| first_block <= heights.from))
    }

    /// The same for those of them that have not expired meanwhile, which start at the returned height.
    pub(super) async fn confirms_from(
        &self,
        view: &View,
        heights: HeightRange,
    ) -> Result<Option<Height>, StoreError> {
        let ((_, state), span) =
            tokio::try_join!(stored::state(&*self.reader), self.reader.span())?;
        let confirming = state
            .filter(|state| !span.shows_purge(state) && view.outlasts(state.published(), heights));
        Ok(confirming.map(|state| state.published().first_block))
    }

    pub(super) fn check_kept(&self, view: &View, height: Height) -> Result<(), Error> {
        if height >= view.kept.from {
            return Ok(());
        }
        Err(Error::BelowFirstBlock {
            bucket: self.bucket.clone(),
            height,
            first_block: view.kept.from,
        })
    }

    pub(crate) fn blocks(&self, runs: &Runs, heights: HeightRange, detail: Detail) -> Blocks {
        Blocks {
            stored: ByHeight::new(&self.matching, runs, heights, detail),
            pattern: Some(self.pattern.clone())
                .filter(|pattern| pattern.split('.').any(|token| token != "*")),
            order: self.order,
            gathered: Vec::new(),
            reached: None,
            skipped: 0,
        }
    }

    /// The record with its whole value, migrated to the schema revision that is wanted.
    pub(crate) async fn whole(&self, message: Message) -> Result<RawRecord, Error> {
        let mut record = self.as_stored(message).await?;
        if let Some(migrator) = &self.migrator {
            record.value = migrator.migrate(record.value).await?;
        }
        Ok(record)
    }

    /// An oversized value is fetched and checked.
    async fn as_stored(&self, message: Message) -> Result<RawRecord, Error> {
        let Message { name: key, value, .. } = message;
        let may_point = value.len() <= MAX_POINTER_BYTES && POINTER_FIELD.find(&value).is_some();
        let Some(overflow) = may_point.then(|| Overflow::in_value(&value)).flatten() else {
            return Ok(RawRecord { key, value });
        };
        match self.reader.object(&overflow.object).await? {
            Some(value) if Id::sha256(&[&value]) == overflow.sha256 => Ok(RawRecord { key, value }),
            _ => Err(Error::DamagedValue { key: printable(&key) }),
        }
    }
}

/// The matching records of a range, a height at a time.
pub(crate) struct Blocks {
    stored: ByHeight,
    /// `None` if it lets every key through.
    pattern: Option<String>,
    order: ChainOrder,
    /// The records so far of the height that comes next.
    gathered: Vec<Message>,
    /// The height of the last key that was read.
    reached: Option<Height>,
    /// How many keys have not matched since a height without records was given.
    skipped: usize,
}

impl Blocks {
    /// The next height that has any, and its records in chain order. A long search now and then gives a
    /// height with none, up to which it is done. Cancel safe.
    pub async fn next(&mut self) -> Result<Option<(Height, Vec<Message>)>, StoreError> {
        let (height, mut records) = loop {
            let gathering = self.gathered.first().map(|first| height_of(&first.name));
            let Some(message) = self.stored.next_up_to(Height::MAX).await? else {
                let Some(height) = gathering else { return Ok(None) };
                break (height, std::mem::take(&mut self.gathered));
            };
            let found = height_of(&message.name);
            let whole = gathering
                .filter(|height| *height != found)
                .map(|height| (height, std::mem::take(&mut self.gathered)));
            let is_new_height = self.reached.replace(found).is_some_and(|before| before < found);
            if self.pattern.as_ref().is_none_or(|pattern| matches(pattern, &message.name)) {
                self.gathered.push(message);
            } else {
                self.skipped += 1;
            }
            match whole {
                Some(whole) => break whole,
                None if is_new_height && self.skipped >= MAX_SKIPPED => {
                    self.skipped = 0;
                    return Ok(Some((found - 1, Vec::new())));
                }
                None => {}
            }
        };
        if records
            .iter()
            .map(|record| self.order.place_of(&record.name))
            .is_sorted_by(|one, next| one < next)
        {
            return Ok(Some((height, records)));
        }
        records.sort_by(|one, other| {
            self.order
                .place_of(&one.name)
                .cmp(&self.order.place_of(&other.name))
                .then(other.sequence.cmp(&one.sequence))
        });
        records.dedup_by(|older, newer| older.name == newer.name);
        Ok(Some((height, records)))
    }
}
