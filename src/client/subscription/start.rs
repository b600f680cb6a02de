//! Where a subscription starts, and where it would stand if it were opened now.

use super::lists;
use crate::batches::{NotRead, Sources, held_by_all, readable_in_all};
use crate::client::Error;
use crate::layout::Cursor;
use crate::util::text::{excerpt, printable};
use crate::values::{Height, HeightRange, Order};

/// Where a subscription starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Start {
    /// At the lowest height that the stream has.
    First,
    /// At this height, which need not exist yet.
    Height(Height),
    /// With the next block that is published.
    Tip,
    /// Just after the last event that an earlier subscription gave out.
    Cursor(Box<Cursor>),
}

impl From<Cursor> for Start {
    fn from(cursor: Cursor) -> Self {
        Self::Cursor(Box::new(cursor))
    }
}

pub(super) async fn first_cursor(sources: &Sources, start: Start) -> Result<Cursor, Error> {
    if let Start::Cursor(mut cursor) = start {
        let (buckets, filters) = sources.names();
        return if cursor.format > Cursor::FORMAT {
            Err(Error::invalid("the cursor was saved by a newer fuelcast"))
        } else if cursor.bucket != buckets {
            let (bucket, filter) = (excerpt(&cursor.bucket), printable(&cursor.filter.name));
            Err(Error::invalid(format!(
                "the cursor is for {filter} in {bucket}, and not for {filters} in {buckets}"
            )))
        } else if !cursor.is_sound(sources.len()) {
            Err(Error::invalid("the cursor is damaged"))
        } else {
            lists::change_filters(&mut cursor, sources, &filters).map(|()| *cursor)
        };
    }
    let views = sources.published_views().await?;
    let start = match start {
        Start::Height(height) => height,
        Start::Tip => held_by_all(&views).to.saturating_add(1).max(held_by_all(&views).from),
        _ => held_by_all(&views).from,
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
    /// Heights that it was given, and that a job has changed but that have expired since. They get no correction.
    pub missed: Option<HeightRange>,
}

impl Standing {
    /// Fails where the first event of a subscription that ends at `last` would.
    pub(in crate::client) async fn of(
        sources: &Sources,
        start: Start,
        last: Height,
    ) -> Result<Self, Error> {
        let given = first_cursor(sources, start).await?;
        // A shared view may be a moment late, so only a new one can say that nothing is left to give.
        let views = sources.views_for(&given, given.wanted().from <= last).await?;
        if let Some(absent) = views.iter().position(Option::is_none) {
            return Err(sources[absent].absence().await);
        }
        let (views, mut cursor) = (Vec::from_iter(views.into_iter().flatten()), given.clone());
        let unfiltered = lists::rename(&mut cursor, sources, &views);
        let (cursor, missed) = match sources.bring_up_to(&views, &mut cursor).await {
            Ok(caught_up) => (cursor, unfiltered.or(caught_up.missed)),
            Err(NotRead::Yet(_)) => (given, None),
            Err(NotRead::Failed(error)) => return Err(error),
        };
        sources.check_kept(&views, cursor.wanted().from)?;
        let can_read = readable_in_all(&views, cursor.wanted(), Order::OldestFirst).is_some();
        Ok(Self { cursor, can_read, missed })
    }
}
