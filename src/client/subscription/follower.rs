//! Fetches what a subscription gives out next.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{sleep, timeout};

use super::{Start, corrections};
use crate::client::blocks::Blocks;
use crate::client::version::Presence;
use crate::client::view::View;
use crate::client::{Error, RawRecord, Source};
use crate::layout::{Cursor, Pattern};
use crate::util::Retry;
use crate::values::{Height, HeightRange, NO_HEIGHT};

/// A batch waits for no block beyond the one that takes it past this.
const BATCH_BYTES: usize = 1 << 20;
/// It takes what has arrived already up to this, since each confirmation queues behind the next read.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// How often the stream is looked at when no commit is overheard.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum Batch {
    /// The cursor, brought up to a newer view. It may owe corrections now.
    Cursor(Box<Cursor>),
    /// All that is left of the wanted heights up to `to`.
    Records {
        records: Vec<RawRecord>,
        to: Height,
    },
    End,
}

/// The half of a subscription that talks to NATS. It never moves the cursor: it hands back a batch, and
/// the subscription moves the cursor as it gives that out.
pub(super) struct Follower {
    source: Source,
    /// The view that the cursor has been brought up to.
    view: Option<View>,
    /// A read within `view`, and the heights that it has left.
    reading: Option<(Blocks, HeightRange)>,
    /// Made before `view` was taken, so that no commit is missed.
    next_commit: Option<BoxFuture<'static, ()>>,
    /// No record at or above this height lies at or below this sequence, which saves a search per block.
    floor: Option<(Height, u64)>,
    /// The subscription starts at whichever height is the lowest when it first reads.
    starts_at_first: bool,
    _presence: Option<Presence>,
    has_read: bool,
    has_told_of_loss: bool,
    /// Its last batch was an error, which is not to be met again at once.
    has_failed: bool,
}

pub(super) async fn first_cursor(source: &Source, start: Start) -> Result<Cursor, Error> {
    if source.pattern.values().count() > Pattern::MAX_VALUES {
        return Err(Error::invalid(format!("a filter has at most {} values", Pattern::MAX_VALUES)));
    }
    let name = source.pattern.name();
    if let Start::Cursor(cursor) = start {
        return if cursor.format > Cursor::FORMAT {
            Err(Error::invalid("the cursor was saved by a newer fuelcast"))
        } else if (&cursor.bucket, &cursor.filter) != (&source.bucket, &name) {
            let (bucket, filter) = (
                crate::util::text::excerpt(&cursor.bucket),
                crate::util::text::printable(&cursor.filter),
            );
            Err(Error::invalid(format!(
                "the cursor is for {filter} in {bucket}, and not for {} in {}",
                name, source.bucket
            )))
        } else if cursor.replay.iter().any(|range| range.len() == 0) {
            Err(Error::invalid("the cursor is damaged"))
        } else {
            Ok(*cursor)
        };
    }
    let view = source.published_view().await?;
    let start = match start {
        Start::Height(height) => height,
        Start::Tip => view.published().next_block(),
        _ => view.held().from,
    };
    source.check_kept(&view, start)?;
    let seen = corrections::seen(source, &view, None).await?;
    Ok(Cursor::new(&source.bucket, &name, view.published().chain_id, start, seen))
}

impl Follower {
    pub fn new(source: Source, starts_at_first: bool) -> Self {
        Self {
            _presence: source
                .deployment
                .as_ref()
                .map(|deployment| deployment.show_presence(source.reader.stream())),
            source,
            starts_at_first,
            view: None,
            reading: None,
            next_commit: None,
            floor: None,
            has_read: false,
            has_told_of_loss: false,
            has_failed: false,
        }
    }

    /// Waits for the next batch, however long NATS is away.
    pub async fn next(&mut self, cursor: Cursor, last: Height) -> Result<Batch, Error> {
        let mut retry = Retry::up_to(POLL_INTERVAL);
        if std::mem::take(&mut self.has_failed) {
            sleep(POLL_INTERVAL).await;
        }
        loop {
            let error = match self.step(&cursor, last).await {
                Ok(Some(batch)) => return Ok(batch),
                Ok(None) => continue,
                Err(error) => error,
            };
            self.start_anew();
            if !matches!(error, Error::Unavailable { .. }) {
                self.has_failed = true;
                return Err(error);
            }
            retry.warn_and_wait(format!("{error}; the subscription waits")).await;
        }
    }

    fn start_anew(&mut self) {
        (self.view, self.reading, self.next_commit, self.floor) = (None, None, None, None);
        self.source.forget();
    }

    async fn step(&mut self, cursor: &Cursor, last: Height) -> Result<Option<Batch>, Error> {
        let Some(view) = &self.view else { return self.look_again(cursor).await };
        let wanted = cursor.wanted();
        let is_untouched = cursor.next == cursor.start && cursor.partial.is_empty();
        if self.starts_at_first && is_untouched && cursor.start < view.held().from {
            let start = view.held().from;
            return Ok(Some(Batch::Cursor(Box::new(Cursor {
                start,
                next: start,
                ..cursor.clone()
            }))));
        }
        if wanted.from > last {
            if cursor.start > last {
                self.source.check_kept(view, last)?;
            }

            // A stranger may have replaced a record before it was read, which only a newer view shows.
            if std::mem::take(&mut self.has_read) {
                self.view = None;
                return Ok(None);
            }
            return Ok(Some(Batch::End));
        }
        self.source.check_kept(view, wanted.from)?;
        let readable =
            wanted.overlap(HeightRange::new(0, last)).and_then(|wanted| view.readable(wanted));
        let Some(heights) = readable else {
            let next_block = view.published().next_block();
            if view.state.runs().touching(HeightRange::new(next_block, NO_HEIGHT)).next().is_none()
            {
                self.floor = Some((next_block, view.sequence));
            }
            self.wait().await;
            return Ok(None);
        };
        self.has_read = true;
        let batch = self.read(cursor, heights).await?;
        if batch.is_none() {
            (self.view, self.reading) = (None, None);
        }
        Ok(batch)
    }

    async fn wait(&mut self) {
        (self.view, self.reading) = (None, None);
        if let Some(next_commit) = self.next_commit.take() {
            let _ = timeout(POLL_INTERVAL, next_commit).await;
        }
    }

    async fn look_again(&mut self, cursor: &Cursor) -> Result<Option<Batch>, Error> {
        self.next_commit = Some(self.source.reader.next_commit().await?);
        let Some(view) = self.source.view().await? else {
            match self.source.absence().await {
                retired @ Error::Retired { .. } => return Err(retired),
                lost @ Error::DataLost { .. }
                    if !std::mem::replace(&mut self.has_told_of_loss, true) =>
                {
                    tracing::warn!("{lost}; the subscription waits");
                }
                _ => {}
            }
            self.wait().await;
            self.start_anew();
            return Ok(None);
        };
        let mut cursor = cursor.clone();
        match corrections::bring_up_to(&self.source, &view, &mut cursor).await? {
            corrections::Outcome::Disturbed => return Ok(None),
            corrections::Outcome::Restored => self.start_anew(),
            corrections::Outcome::Continued => {}
        }
        (self.view, self.has_told_of_loss) = (Some(view), false);
        Ok(Some(Batch::Cursor(Box::new(cursor))))
    }

    /// `None` if a job got in between.
    async fn read(
        &mut self,
        cursor: &Cursor,
        heights: HeightRange,
    ) -> Result<Option<Batch>, Error> {
        let Some(view) = &self.view else { return Ok(None) };
        let mut blocks = match self.reading.take() {
            Some((blocks, left)) if left == heights => blocks,
            _ => {
                let (height, sequence) =
                    self.floor.filter(|(height, _)| *height <= heights.from).unwrap_or_default();
                self.source.read_blocks(view, &view.state.runs().above(sequence, height), heights)
            }
        };
        let (mut records, mut bytes, mut to) = (Vec::new(), 0, heights.to);
        let mut next = blocks.next().await?;
        while let Some((height, messages)) = next {
            if messages.is_empty() {
                to = height;
                break;
            }
            let order = self.source.order;
            let given = cursor.last_key_of(height).map(|key| order.place_of(key));
            for message in messages
                .into_iter()
                .filter(|message| given.is_none_or(|given| order.place_of(&message.name) > given))
            {
                let record = self.source.whole(message).await;
                bytes += record
                    .as_ref()
                    .map_or(MAX_BATCH_BYTES, |record| record.key.len() + record.value.len());
                records.push((height, record));
            }
            let following = match bytes {
                ..BATCH_BYTES => Some(blocks.next().await),
                BATCH_BYTES..MAX_BATCH_BYTES => blocks.next().now_or_never(),
                _ => None,
            };
            let Some(following) = following else {
                to = height;
                break;
            };
            next = following?;
        }
        if !self.source.confirms(view, HeightRange::new(heights.from, to)).await? {
            return Ok(None);
        }
        // What lies before a value that cannot be fetched is delivered first.
        match records.iter().find(|(_, record)| record.is_err()) {
            Some((height, _)) if *height > heights.from => to = height - 1,
            _ => {
                self.reading =
                    (to < heights.to).then(|| (blocks, HeightRange::new(to + 1, heights.to)))
            }
        }
        let records =
            records.into_iter().filter(|(height, _)| *height <= to).map(|(_, record)| record);
        Ok(Some(Batch::Records { records: records.collect::<Result<_, _>>()?, to }))
    }
}
