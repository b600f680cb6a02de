//! Turns times into heights, by bisecting the node's blocks or else the `blocks` stream.

use std::fmt;

use anyhow::{Context, bail};
use serde::Serialize;

use crate::chain::{Feed, Need};
use crate::client::Client;
use crate::layout::ApiVersion;
use crate::reader::{Registry, stored};
use crate::streams::records::{Block, Record};
use crate::util::dates;
use crate::values::period::end_of_earlier;
use crate::values::{Height, HeightRange};

/// A bound that was not asked for is `None`.
#[derive(Clone, Copy, Serialize)]
pub struct Period {
    pub from: Option<Height>,
    pub to: Option<Height>,
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("For those times, set these and raise the counter, with ALL or a stream's name for X. The plan below has them set.")?;
        self.from.map_or(Ok(()), |from| write!(f, "\n  X_REPUBLISH_START_BLOCK={from}"))?;
        self.to.map_or(Ok(()), |to| write!(f, "\n  X_REPUBLISH_END_BLOCK={to}"))
    }
}

/// `since` and `until` are Unix seconds, both included.
pub async fn find(
    registry: &Registry,
    version: ApiVersion,
    feed: Option<&Feed>,
    since: Option<i64>,
    until: Option<i64>,
) -> anyhow::Result<Period> {
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        bail!("--since is after --until");
    }
    if let Some(feed) = feed {
        let node = feed.info().await?;
        let time_of = async |height| {
            Ok(feed.node().page(height, 1, Need::Now).await?.blocks.first().map(|block| block.time))
        };
        return within(HeightRange::new(node.first, node.tip), since, until, time_of).await;
    }
    let published = stored::checkpoint(&registry.reader(version, Block::STREAM)).await?;
    let kept = published.and_then(|published| {
        Some(HeightRange::new(published.lowest_block(), published.kept()?.to))
    });
    let kept = kept.context("times need FUEL_NODE_URL, or a published `blocks` stream")?;
    let client = Client::over(registry.api.clone(), &registry.buckets_of(version)).await?;
    within(kept, since, until, async |height| {
        Ok(client.block(height).await?.map(|block| block.time))
    })
    .await
}

async fn within(
    heights: HeightRange,
    since: Option<i64>,
    until: Option<i64>,
    time_of: impl AsyncFn(Height) -> anyhow::Result<Option<i64>>,
) -> anyhow::Result<Period> {
    let time_of = async |height: Height| {
        time_of(height).await?.with_context(|| format!("block {height} cannot be read"))
    };
    let first_in =
        async |HeightRange { from, .. }| time_of(from).await.map(|time| Some((from, time)));
    let from = end_of_earlier(heights, since.unwrap_or(i64::MIN), first_in).await?;
    let end = end_of_earlier(heights, until.map_or(i64::MAX, |until| until + 1), first_in).await?;
    if from >= end {
        let first = match time_of(heights.from).await? {
            0 if heights.len() > 1 => time_of(heights.from + 1).await?,
            time => time,
        };
        let (first, last) = (dates::shown(first), dates::shown(time_of(heights.to).await?));
        bail!("no block is from those times: blocks {heights} are from {first} to {last}");
    }
    Ok(Period { from: since.map(|_| from), to: until.map(|_| end - 1) })
}
