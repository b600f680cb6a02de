//! Makes old records wrong on purpose in `fuelcast dev`, so that a DApp can be tested against their correction.

use std::time::Duration;

use serde_json::Value;

use super::{Deployment, Settings};
use crate::client::{Client, Query, RawRecord};
use crate::simulator::exchange::spoiled_swap;
use crate::store::request_repair;
use crate::streams::StreamDef;
use crate::values::{Height, HeightRange};

/// What a wrong record's `amount` is too high by.
const EXCESS: u64 = 1_000_000;
/// The streams that have amounts.
const SPOILABLE: [&str; 5] = ["logs", "receipts", "inputs", "outputs", "utxos"];
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Spoiling {
    /// At this height, until the user corrects it.
    Once(Height),
    /// At a random old height every so many blocks. It is corrected after half as many.
    Every { blocks: u32, seed: u64 },
}

struct Spoiler {
    deployment: Deployment,
    client: Client,
    /// A connection of its own, which writes to the buckets as a stranger would.
    stranger: async_nats::Client,
    streams: Vec<StreamDef>,
}

/// `nats_url` must be that of `dev`'s own server.
pub async fn spoil(settings: Settings, nats_url: &str, wanted: Spoiling) -> anyhow::Result<()> {
    let has_amounts = |stream: &StreamDef| SPOILABLE.contains(&stream.name);
    let streams: Vec<_> = settings.streams.iter().copied().filter(has_amounts).collect();
    anyhow::ensure!(!streams.is_empty(), "STREAMS has none of {}", SPOILABLE.join(", "));
    let deployment = Deployment::open(settings).await?;
    let client = loop {
        match deployment.client(deployment.settings.api_version).await {
            Ok(client) => break client,
            Err(_) => tokio::time::sleep(LOOK_INTERVAL).await,
        }
    };
    let stranger = async_nats::connect(nats_url).await?;
    let spoiler = Spoiler { deployment, client, stranger, streams };
    match wanted {
        Spoiling::Once(height) => {
            spoiler.reach(height).await;
            spoiler.spoil_from(height).await.map(drop)
        }
        Spoiling::Every { blocks, seed } => spoiler.keep_spoiling(blocks, seed).await,
    }
}

impl Spoiler {
    async fn keep_spoiling(&self, blocks: u32, seed: u64) -> anyhow::Result<()> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut window = self.reach(0).await;
        loop {
            window = self.reach(window.to.saturating_add(blocks / 2)).await;
            // The middle of the window is old, and yet far from moving into the archive.
            let quarter = (window.to - window.from) / 4;
            let height = rng.u32(window.from + quarter..=window.to - quarter);
            let spoiled = self.spoil_from(height).await.unwrap_or_else(|error| {
                tracing::warn!("block {height} is not spoiled: {error}");
                Vec::new()
            });
            window = self.reach(window.to.saturating_add(blocks.div_ceil(2))).await;
            for (stream, height) in spoiled {
                let store = self.deployment.store(&stream);
                request_repair(&*store, HeightRange::new(height, height)).await?;
            }
        }
    }

    /// Waits until every stream is live and has this height. Returns the heights that all have in NATS.
    async fn reach(&self, height: Height) -> HeightRange {
        loop {
            if let Some(window) = self.window().await.filter(|window| window.to >= height) {
                return window;
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    async fn window(&self) -> Option<HeightRange> {
        let mut window = HeightRange::new(0, Height::MAX);
        for stream in &self.streams {
            let store = self.deployment.store(stream);
            let published = crate::reader::stored::checkpoint(&*store).await.ok()??;
            if published.catching_up {
                return None;
            }
            window =
                window.overlap(HeightRange::new(published.first_block, published.block_number?))?;
        }
        Some(window)
    }

    /// In each stream, spoils the first record from this height on that has an amount. Returns their heights.
    async fn spoil_from(&self, height: Height) -> anyhow::Result<Vec<(StreamDef, Height)>> {
        let (mut spoiled, window) = (Vec::new(), self.reach(height).await);
        anyhow::ensure!(
            height >= window.from,
            "NATS holds only the blocks from {} on",
            window.from
        );
        for stream in &self.streams {
            let pattern = vec!["*"; stream.tokens.len()].join(".");
            let query =
                Query::new().raw_stream(stream.name, &pattern).heights(height..).limit(1000);
            let records = self.client.page_raw(&query).await?.records;
            let Some((key, value)) = records.iter().find_map(|it| Some((&it.key, wrong(it)?)))
            else {
                continue;
            };
            let bucket = self.deployment.settings.buckets().data(stream.name);
            self.stranger.request(format!("$KV.{bucket}.{key}"), value.to_string().into()).await?;
            let height = crate::layout::height_of(key);
            tracing::info!("spoiled {} at block {height}", stream.name);
            spoiled.push((*stream, height));
        }
        Ok(spoiled)
    }
}

/// The record with too high an amount, if it has one.
fn wrong(record: &RawRecord) -> Option<Value> {
    let mut value: Value = record.parse().ok().filter(|it: &Value| it["status"] == "success")?;
    if &*record.stream == "logs" {
        let (log_id, data) = (value["log_id"].as_str()?.parse().ok()?, value["data"].as_str()?);
        let data = spoiled_swap(log_id, const_hex::decode(data).ok()?, EXCESS)?;
        value["data"] = const_hex::encode_prefixed(data).into();
    } else {
        let amount: u64 = value["amount"].as_str()?.parse().ok()?;
        value["amount"] = amount.checked_add(EXCESS)?.to_string().into();
    }
    Some(value)
}
