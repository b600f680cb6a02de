//! Fetches what a subscription gives out next.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all, select_all, try_join_all};
use tokio::time::{Instant, sleep, timeout};

use super::Start;
use super::tip::Tip;
use crate::client::corrections::Outcome;
use crate::client::sources::{self, Block, JoinedBlocks, Sources};
use crate::client::version::Presence;
use crate::client::view::View;
use crate::client::{Error, RawRecord, Source};
use crate::layout::Cursor;
use crate::util::Retry;
use crate::util::text::{excerpt, printable};
use crate::values::{Height, HeightRange, Order};

/// A batch waits for no block beyond the one that takes it past this.
const BATCH_BYTES: usize = 1 << 20;
/// It takes what has arrived already up to this, since each confirmation queues behind the next read.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// How often the streams are looked at when no commit is overheard.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How long a subscription goes on asking, when its streams could not be pushed.
const PUSH_RETRY_PAUSE: Duration = Duration::from_secs(10);

pub(super) enum Batch {
    /// The cursor, brought up to newer views. It may owe corrections now.
    Cursor(Box<Cursor>),
    /// All that is left of the wanted heights up to `to`, each record with the place of its stream.
    Records {
        records: Vec<(usize, RawRecord)>,
        to: Height,
        /// Brought up to the views that they are of, if those are newer.
        cursor: Option<Box<Cursor>>,
    },
    End,
}

/// The half of a subscription that talks to NATS. It never moves the cursor: it hands back a batch, and
/// the subscription moves the cursor as it gives that out.
pub(super) struct Follower {
    sources: Sources,
    /// The views that the cursor has been brought up to.
    views: Option<Vec<View>>,
    /// A read within `views`, and the heights that it has left.
    reading: Option<(JoinedBlocks, HeightRange)>,
    /// Made before `views` were taken, so that no commit is missed.
    next_commits: Vec<BoxFuture<'static, ()>>,
    /// In each stream, no record at or above this height lies at or below this sequence, which saves a search per block.
    floors: Vec<(Height, u64)>,
    /// The subscription starts at whichever height is the lowest when it first reads.
    starts_at_first: bool,
    presence: Vec<Presence>,
    /// While there is one, it gives the batches.
    tip: Option<Tip>,
    next_push_try: Instant,
    has_read: bool,
    has_told_of_loss: bool,
    /// Its last batch was an error, which is not to be met again at once.
    has_failed: bool,
}

pub(super) async fn first_cursor(sources: &Sources, start: Start) -> Result<Cursor, Error> {
    if let Start::Cursor(cursor) = start {
        let (buckets, filters) = sources.names();
        return if cursor.format > Cursor::FORMAT {
            Err(Error::invalid("the cursor was saved by a newer fuelcast"))
        } else if (&cursor.bucket, &cursor.filter.name) != (&buckets, &filters) {
            let (bucket, filter) = (excerpt(&cursor.bucket), printable(&cursor.filter.name));
            Err(Error::invalid(format!(
                "the cursor is for {filter} in {bucket}, and not for {filters} in {buckets}"
            )))
        } else if !cursor.is_sound(sources.len()) {
            Err(Error::invalid("the cursor is damaged"))
        } else {
            Ok(*cursor)
        };
    }
    let views = sources.published_views().await?;
    let start = match start {
        Start::Height(height) => height,
        Start::Tip => sources::held(&views).to.saturating_add(1).max(sources::held(&views).from),
        _ => sources::held(&views).from,
    };
    sources.check_kept(&views, start)?;
    sources.cursor_at(&views, start).await
}

/// Where a subscription would stand if it were opened now.
pub struct Standing {
    /// It owes a correction for all that has changed.
    pub cursor: Cursor,
    /// Whether its next height is published, and neither withdrawn nor waiting for the backfill.
    pub can_read: bool,
}

impl Standing {
    /// Fails where the subscription's first event would.
    pub(in crate::client) async fn of(sources: &Sources, start: Start) -> Result<Self, Error> {
        let given = first_cursor(sources, start).await?;
        let (views, mut cursor) = (sources.published_views().await?, given.clone());
        if sources.bring_up_to(&views, &mut cursor).await? == Outcome::Disturbed {
            cursor = given;
        }
        sources.check_kept(&views, cursor.wanted().from)?;
        let can_read = sources::readable(&views, cursor.wanted(), Order::OldestFirst).is_some();
        Ok(Self { cursor, can_read })
    }
}

impl Follower {
    pub fn new(sources: Sources, starts_at_first: bool) -> Self {
        let presence =
            |source: &Source| Some(source.deployment.as_ref()?.show_presence(&source.stream));
        Self {
            presence: sources
                .iter()
                .filter(|source| !source.is_shared)
                .filter_map(presence)
                .collect(),
            floors: vec![(0, 0); sources.len()],
            sources,
            starts_at_first,
            tip: None,
            next_push_try: Instant::now(),
            views: None,
            reading: None,
            next_commits: Vec::new(),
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
        (self.views, self.reading, self.tip) = (None, None, None);
        self.next_commits.clear();
        self.floors.fill((0, 0));
        self.sources.forget();
    }

    async fn step(&mut self, cursor: &Cursor, last: Height) -> Result<Option<Batch>, Error> {
        if let Some(tip) = &mut self.tip {
            let batch = tip.next(&self.sources, cursor, last).await?;
            self.tip.take_if(|_| batch.is_none());
            return Ok(batch);
        }
        let Some(views) = &self.views else { return self.look_again(cursor).await };
        let (wanted, start) = (cursor.wanted(), sources::held(views).from);
        let is_untouched = cursor.next == cursor.start && cursor.partial.is_empty();
        if self.starts_at_first && is_untouched && cursor.start < start {
            return Ok(Some(Batch::Cursor(Box::new(Cursor {
                start,
                next: start,
                ..cursor.clone()
            }))));
        }
        let Some(wanted) = wanted.overlap(HeightRange::new(0, last)) else {
            if cursor.start > last {
                self.sources.check_kept(views, last)?;
            }

            // A stranger may have replaced a record before it was read, which only a newer view shows.
            if std::mem::take(&mut self.has_read) {
                self.views = None;
                return Ok(None);
            }
            return Ok(Some(Batch::End));
        };
        self.sources.check_kept(views, wanted.from)?;
        let Some(heights) = sources::readable(views, wanted, Order::OldestFirst) else {
            if Tip::is_reached(views, cursor) && self.next_push_try <= Instant::now() {
                let shown: Vec<_> = self.presence.iter().map(Presence::show_otherwise).collect();
                if let Some(tip) = Tip::open(&self.sources, views.clone(), shown).await? {
                    self.start_anew();
                    (self.tip, self.next_push_try) = (Some(tip), Instant::now() + POLL_INTERVAL);
                    return Ok(None);
                }
                self.next_push_try = Instant::now() + PUSH_RETRY_PAUSE;
            }
            for (floor, view) in self.floors.iter_mut().zip(views) {
                let next_block = view.published().next_block();
                if next_block <= wanted.from && view.has_nothing_from(next_block) {
                    *floor = (next_block, view.committed_at);
                }
            }
            // All that lack the height have to commit before it is worth looking again.
            let lacking =
                views.iter().map(|view| view.readable(wanted, Order::OldestFirst).is_none());
            let awaited = self.next_commits.drain(..).zip(lacking).filter(|(_, lacks)| *lacks);
            let awaited = join_all(awaited.map(|(commit, _)| commit));
            (self.views, self.reading) = (None, None);
            let _ = timeout(POLL_INTERVAL, awaited).await;
            return Ok(None);
        };
        self.has_read = true;
        let batch = self.read(cursor, heights).await?;
        if batch.is_none() {
            (self.views, self.reading) = (None, None);
        }
        Ok(batch)
    }

    async fn wait_for_any_commit(&mut self) {
        if !self.next_commits.is_empty() {
            let _ = timeout(POLL_INTERVAL, select_all(self.next_commits.drain(..))).await;
        }
    }

    async fn look_again(&mut self, cursor: &Cursor) -> Result<Option<Batch>, Error> {
        self.next_commits =
            try_join_all(self.sources.iter().map(|source| source.reader.next_commit())).await?;
        let views = try_join_all(self.sources.iter().map(Source::view)).await?;
        if let Some(absent) = views.iter().position(Option::is_none) {
            match self.sources[absent].absence().await {
                retired @ Error::Retired { .. } => return Err(retired),
                lost @ Error::DataLost { .. }
                    if !std::mem::replace(&mut self.has_told_of_loss, true) =>
                {
                    tracing::warn!("{lost}; the subscription waits");
                }
                _ => {}
            }
            self.wait_for_any_commit().await;
            self.start_anew();
            return Ok(None);
        }
        let (views, mut cursor): (Vec<View>, _) =
            (views.into_iter().flatten().collect(), cursor.clone());
        match self.sources.bring_up_to(&views, &mut cursor).await? {
            Outcome::Disturbed => return Ok(None),
            Outcome::Restored => self.start_anew(),
            Outcome::Continued => {}
        }
        (self.views, self.has_told_of_loss) = (Some(views), false);
        Ok(Some(Batch::Cursor(Box::new(cursor))))
    }

    /// `None` if a job got in between, or the streams are on different forks.
    async fn read(
        &mut self,
        cursor: &Cursor,
        heights: HeightRange,
    ) -> Result<Option<Batch>, Error> {
        let Some(views) = &self.views else { return Ok(None) };
        let mut reading = match self.reading.take() {
            Some((reading, left)) if left == heights => reading,
            _ => self.sources.read(Order::OldestFirst, |place| {
                let floor = Some(self.floors[place]).filter(|(height, _)| *height <= heights.from);
                let ((height, sequence), view) = (floor.unwrap_or_default(), &views[place]);
                self.sources[place].read_blocks(
                    view,
                    &view.state.runs().above(sequence, height),
                    heights,
                )
            }),
        };
        let (mut blocks, reached) = gather(&mut reading, &self.sources).await?;
        let mut to = reached.unwrap_or(heights.to);
        self.sources.bring_along(views, &mut blocks).await?;

        let mut records = Vec::new();
        for (height, messages) in blocks {
            let given = cursor.last_given_of(height).and_then(|(place, key)| {
                Some((place, self.sources.get(place)?.order.place_of(key)))
            });
            for (place, message) in messages {
                let source = &self.sources[place];
                if given.is_none_or(|given| (place, source.order.place_of(&message.name)) > given) {
                    records
                        .push((height, source.whole(message).await.map(|record| (place, record))));
                }
            }
        }
        let agree = self.sources.agree(views, to).await?;
        if !self.sources.confirm(views, HeightRange::new(heights.from, to)).await? {
            return Ok(None);
        }
        if !agree {
            self.wait_for_any_commit().await;
            return Ok(None);
        }
        // What lies before a value that cannot be fetched is delivered first.
        match records.iter().find(|(_, record)| record.is_err()) {
            Some((height, _)) if *height > heights.from => to = height - 1,
            _ => self.reading = Order::OldestFirst.after(heights, to).map(|left| (reading, left)),
        }
        let records =
            records.into_iter().filter(|(height, _)| *height <= to).map(|(_, record)| record);
        Ok(Some(Batch::Records { records: records.collect::<Result<_, _>>()?, to, cursor: None }))
    }
}

/// A batch's blocks, and the height that it reaches unless that is the read's last.
async fn gather(
    reading: &mut JoinedBlocks,
    sources: &Sources,
) -> Result<(Vec<Block>, Option<Height>), Error> {
    let (mut blocks, mut bytes) = (Vec::new(), 0);
    let mut next = reading.next().await?;
    while let Some((height, records)) = next {
        if records.is_empty() {
            return Ok((blocks, Some(height)));
        }
        bytes += sources.weight(&records).min(MAX_BATCH_BYTES);
        blocks.push((height, records));
        let following = match bytes {
            ..BATCH_BYTES => Some(reading.next().await),
            BATCH_BYTES..MAX_BATCH_BYTES => reading.next().now_or_never(),
            _ => None,
        };
        let Some(following) = following else { return Ok((blocks, Some(height))) };
        next = following?;
    }
    Ok((blocks, None))
}
