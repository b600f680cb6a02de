//! Finds the heights of a period of time, by a binary search over a stream's own records.

use serde::Deserialize;

use crate::client::{Client, Error, Query};
use crate::layout::{Pattern, height_of};
use crate::streams;
use crate::values::period::end_of_earlier;
use crate::values::{Height, HeightRange};

/// The first and the last Unix second that are wanted.
#[derive(Clone, Copy)]
pub struct Period {
    pub since: Option<i64>,
    pub until: Option<i64>,
}

/// Where a period lies in one stream.
pub(super) struct PeriodHeights {
    /// There is none unless the stream has a record from before the period. Otherwise the period may begin before
    /// the stream does, and must not count as a start that accepts partial totals.
    pub first: Option<Height>,
    pub last: Option<Height>,
    /// It has no height at which the stream could have a record.
    pub is_empty: bool,
}

impl Period {
    pub(super) async fn heights(
        self,
        client: &Client,
        stream: &str,
        held: HeightRange,
    ) -> Result<PeriodHeights, Error> {
        let first_in = async |heights| first_record(client, stream, heights).await;
        let (mut from, mut end) = (held.from, held.to.saturating_add(1));
        if let Some(since) = self.since {
            from = end_of_earlier(held, since, first_in).await?;
        }
        if let Some(until) = self.until {
            end = end_of_earlier(held, until + 1, first_in).await?;
        }
        Ok(PeriodHeights {
            first: Some(from).filter(|from| *from > held.from),
            last: self.until.map(|_| end.saturating_sub(1)),
            is_empty: self.since.or(self.until).is_some() && from >= end,
        })
    }
}

/// The height and the time of the first record of these heights.
async fn first_record(
    client: &Client,
    stream: &str,
    heights: HeightRange,
) -> Result<Option<(Height, i64)>, Error> {
    #[derive(Deserialize)]
    struct Timed {
        time: i64,
    }
    let tokens = streams::named(stream).map_or(0, |stream| stream.tokens.len());
    let all = Pattern::new(vec![None; tokens]).to_string();
    let mut query =
        Query::new().raw_stream(stream, &all).heights(heights.from..=heights.to).limit(1);
    loop {
        let page = client.page_raw(&query).await?;
        let timed = page
            .records
            .first()
            .and_then(|record| Some((height_of(&record.key), record.parse::<Timed>().ok()?.time)));
        match page.next {
            Some(next) if timed.is_none() => query = query.page(next),
            _ => return Ok(timed),
        }
    }
}
