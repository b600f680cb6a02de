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

impl Period {
    /// The first and the last of the heights in `held` that the period has records of.
    ///
    /// There is no first unless the stream has a record from before the period. Otherwise the period may begin
    /// before the stream does, and must not count as a start that accepts partial totals.
    pub(super) async fn heights(
        self,
        client: &Client,
        stream: &str,
        held: HeightRange,
    ) -> Result<(Option<Height>, Option<Height>), Error> {
        let first_in = async |heights| first_record(client, stream, heights).await;
        let (mut first, mut last) = (None, None);
        if let Some(since) = self.since {
            first = Some(end_of_earlier(held, since, first_in).await?).filter(|it| *it > held.from);
        }
        if let Some(until) = self.until {
            last = Some(end_of_earlier(held, until + 1, first_in).await?.saturating_sub(1));
        }
        Ok((first, last))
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
