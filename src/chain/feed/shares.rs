//! Says which source serves which heights, and how fast.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Feed;
use crate::chain::Origin;
use crate::chain::sources::Choice;
use crate::layout::SourceShare;
use crate::values::{HeightRange, LAST_HEIGHT, Ranges};

pub(super) const NODE: &str = "the node";

/// A rate is that of about this long, and is forgotten after a pause of the same length.
const RATE_MEMORY: Duration = Duration::from_secs(120);
/// The first blocks come in bursts, which say nothing yet.
const MIN_RATE_TIME: Duration = Duration::from_secs(1);
/// How long `plan` reads each source.
const SAMPLE_TIME: Duration = Duration::from_secs(2);

struct Count {
    since: Instant,
    blocks: u64,
    last_at: Instant,
}

/// How many blocks each source has given a feed lately, by its name.
#[derive(Default)]
pub(super) struct Rates(Mutex<BTreeMap<String, Count>>);

impl Rates {
    pub fn count(&self, source: &str, blocks: usize) {
        let (mut all, now) = (self.0.lock(), Instant::now());
        match all.get_mut(source).filter(|count| now - count.last_at < RATE_MEMORY) {
            Some(count) => {
                (count.blocks, count.last_at) = (count.blocks + blocks as u64, now);
                if now - count.since > RATE_MEMORY {
                    (count.since, count.blocks) = (now - (now - count.since) / 2, count.blocks / 2);
                }
            }
            None => drop(all.insert(source.into(), Count { since: now, blocks: 0, last_at: now })),
        }
    }

    fn blocks_per_second(&self, source: &str) -> Option<f64> {
        let all = self.0.lock();
        let count = all.get(source).filter(|count| count.last_at.elapsed() < RATE_MEMORY)?;
        let time = Some(count.since.elapsed()).filter(|time| *time > MIN_RATE_TIME)?;
        Some(count.blocks as f64 / time.as_secs_f64())
    }
}

impl Feed {
    /// Who would be asked for these heights now, lowest first.
    pub fn shares(&self, heights: &Ranges) -> Vec<SourceShare> {
        let (shared, mut left, mut shares) = (&self.0, heights.clone(), Vec::new());
        let mut take = |source: Option<String>, has: &Ranges, tied_percent| {
            let taken = left.intersection(has);
            left.remove_all(&taken);
            let rate = source.as_ref().and_then(|name| shared.rates.blocks_per_second(name));
            shares.extend(
                SourceShare::of(source, &taken)
                    .map(|share| SourceShare { tied_percent, ..share.at_rate(rate) }),
            );
        };
        for choice in [Choice::Sound, Choice::Any] {
            for origin in shared.purpose.order() {
                if *origin == Origin::Node {
                    let has = Ranges::of(HeightRange::new(shared.heard.first(), LAST_HEIGHT));
                    take(Some(NODE.into()), &has, None);
                }
                for known in shared.sources.of(*origin) {
                    take(Some(known.source.name()), &known.usable(choice), known.tied_percent());
                }
            }
        }
        take(None, heights, None);
        shares.sort_by_key(|share| share.heights.from);
        shares
    }

    /// The same for work that has not begun. Each source is read for a moment, from the middle of its share.
    pub async fn sampled_shares(&self, heights: &Ranges) -> Vec<SourceShare> {
        self.ask_sources().await;
        let mut shares = self.shares(heights);
        for share in &mut shares {
            let HeightRange { from, to } = share.heights;
            let (sampled, started) = (HeightRange::new(from.midpoint(to), to), Instant::now());
            let mut others = self.0.sources.serving(self.0.purpose);
            let blocks = match others.find(|it| Some(it.source.name()) == share.source) {
                Some(known) => known.source.sample(sampled, SAMPLE_TIME).await.unwrap_or(0),
                None if share.source.is_some() => self.of_node_alone().count_blocks(sampled).await,
                None => 0,
            };
            *share = share.clone().at_rate(Some(blocks as f64 / started.elapsed().as_secs_f64()));
        }
        shares
    }

    async fn count_blocks(&self, heights: HeightRange) -> u64 {
        let (mut reader, mut blocks) = (self.read(heights.from, heights.to), 0);
        let count = async {
            while reader.next().await.is_some() {
                blocks += 1;
            }
        };
        // A slow node's first answers take longer than the whole sample of another source.
        let _ = timeout(3 * SAMPLE_TIME, count).await;
        blocks
    }
}
