//! The archive, in a folder, with the real binary and a real nats-server.

mod bad_store;
mod copying;
mod correcting;
mod costs;
mod keeping;
mod lists;
mod reading;
mod restoring;
mod safety;
mod versions;
mod writing;

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

use fuelcast::internals::{Encoded, streams};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::buckets::{Contents, height};
use crate::support::process::{Env, Process};
use crate::support::rig::{Rig, assert_same};
use crate::support::{PATIENCE, until_true};

/// A rig whose processes all have `ARCHIVE_URL`.
pub struct Archived(Rig);

impl Deref for Archived {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.0
    }
}

impl DerefMut for Archived {
    fn deref_mut(&mut self) -> &mut Rig {
        &mut self.0
    }
}

/// All records of the node's chain, with oversized values whole.
pub fn whole(rig: &Rig, stream: &str) -> Contents {
    let encode = streams::named(stream).unwrap().encode;
    let blocks = (0..=rig.node.tip())
        .map(|height| rig.node.sim.with_chain(|chain| chain.block(height).unwrap()));
    let records = blocks.flat_map(|block| encode(&block).unwrap()).map(Encoded::into_whole);
    records.map(|(key, value)| (key, String::from_utf8(value.into()).unwrap())).collect()
}

impl Archived {
    /// NATS keeps ten blocks.
    pub async fn new(blocks: u32, streams: &[&'static str]) -> Self {
        Self::over(Rig::new(blocks, streams).await, &[("RETENTION_BLOCKS", "10")])
    }

    /// A later entry of `env` wins.
    pub fn over(mut rig: Rig, env: &[(&'static str, &str)]) -> Self {
        rig.env
            .push(("ARCHIVE_URL", rig.folder.path().join("archive").to_str().unwrap().to_owned()));
        rig.env.extend(env.iter().map(|(name, value)| (*name, value.to_string())));
        Self(rig)
    }

    pub fn folder_of(&self, stream: &str) -> PathBuf {
        self.folder.path().join("archive").join(self.buckets.name(stream))
    }

    pub fn manifest(&self, stream: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(self.folder_of(stream).join("manifest.jsonl"))
            .unwrap_or_default();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn file_at(&self, stream: &str, height: u32) -> PathBuf {
        let line = self
            .manifest(stream)
            .into_iter()
            .find(|line| line["to"].as_u64() >= Some(height.into()));
        self.folder_of(stream).join(line.unwrap()["path"].as_str().unwrap())
    }

    /// A publisher that has reached the tip, and archived all that is due.
    pub async fn archiving(&self) -> Process {
        self.archiving_with(&[]).await
    }

    pub async fn archiving_with(&self, env: Env<'_>) -> Process {
        let publisher = self.run(env);
        let process = format!("/{}/", publisher.id());
        for stream in &self.streams {
            let is_owner =
                async || self.buckets.lease(stream).await["owner"].to_string().contains(&process);
            until_true("the lease", is_owner).await;
        }
        self.settled().await;
        publisher
    }

    pub async fn settled(&self) {
        let tip = self.node.tip();
        for stream in &self.streams {
            until_true(&format!("the archive of {stream}"), async || {
                let (at, status) = (self.buckets.checkpoint(stream).await, self.buckets.lease(stream).await["status"].take());
                let (archive, first_block) = (&at["archive"], at["first_block"].as_u64().unwrap_or(0));
                let held = serde_json::json!([{ "from": archive["start"], "to": first_block.saturating_sub(1) }]);
                let is_in_folder = self.variables(&[])["ARCHIVE_URL"].starts_with('/');
                let is_listed = !is_in_folder || self.manifest(stream).last().is_some_and(|last| last["to"] == held[0]["to"]);
                ((archive["contents"]["held"] == held && is_listed) || archive["start"] == first_block)
                    && (at["block_number"] == tip && status["block_number"] == tip)
                    && (archive["jobs"].is_null() && at["republish"].is_null())
                    && status["archive"]["window_percent"].as_u64().is_some_and(|percent| percent < 140)
            })
            .await;
        }
    }

    /// Replaces NATS with an empty one, and gives it the archive.
    pub async fn move_to_new_nats(&mut self) {
        self.nats().lose_everything().await;
        self.json(&["archive", "adopt", "--yes"]).await;
    }

    pub async fn carried_out(&self, count: u64) {
        for stream in &self.streams {
            self.buckets
                .checkpoint_where(stream, "with its raise carried out", |at| {
                    at["republish_count"] == count
                })
                .await;
        }
    }

    /// Asserts that a DApp gets exactly the chain, key for key and byte for byte.
    pub async fn assert_served(&self) {
        let client = fuelcast::Options::default().api_version(self.buckets.suffix.parse().unwrap());
        let client = client.connect(&self.servers[0].url()).await.unwrap();
        for stream in &self.streams {
            let pattern = vec!["*"; streams::named(stream).unwrap().tokens.len()].join(".");
            let events =
                client.subscribe_raw(stream, &pattern, fuelcast::Start::First).await.unwrap();
            let mut served = Contents::new();
            let read = futures::StreamExt::for_each(events.until(self.node.tip()), |event| {
                if let fuelcast::Event::Record(record) = event.unwrap() {
                    assert!(
                        served
                            .insert(record.key, String::from_utf8(record.value.into()).unwrap())
                            .is_none()
                    );
                }
                async {}
            });
            tokio::time::timeout(PATIENCE, read).await.unwrap();
            assert_same(stream, &served, &whole(self, stream));
        }
    }

    /// Asserts that the manifest lists each height below the window once, in files that are as it says.
    pub async fn assert_listed(&self, stream: &str) {
        let first_block = self.buckets.checkpoint(stream).await["first_block"].as_u64().unwrap();
        let (mut next, mut rows) = (0, 0);
        for line in self.manifest(stream) {
            let bytes =
                std::fs::read(self.folder_of(stream).join(line["path"].as_str().unwrap())).unwrap();
            assert_eq!(
                (&line["from"], &line["sha256"]),
                (&next.into(), &format!("{:x}", Sha256::digest(bytes)).into())
            );
            (next, rows) =
                (line["to"].as_u64().unwrap() + 1, rows + line["rows"].as_u64().unwrap());
        }
        let below = whole(self, stream).into_keys().filter(|key| u64::from(height(key)) < next);
        assert!(next >= first_block && rows == below.count() as u64, "{next} {first_block} {rows}");
    }
}
