//! The archive's store in memory: away at times, and with requests that fail or land late.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fuelcast::internals::{Archive, Failure, Files, Head, Listed};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::chain::STREAM;

pub struct Disk {
    pub files: BTreeMap<String, Bytes>,
    pub rng: fastrand::Rng,
    pub fault_rate: f32,
    /// It can be read, and stores nothing.
    pub is_full: bool,
    /// Every height that a head has ever listed.
    pub ever_archived: BTreeSet<u32>,
}

impl Disk {
    pub fn new(rng: fastrand::Rng) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            files: BTreeMap::new(),
            rng,
            fault_rate: 0.0,
            is_full: false,
            ever_archived: BTreeSet::new(),
        }))
    }
}

/// One process's way to it.
pub struct MemoryFiles {
    disk: Arc<Mutex<Disk>>,
    frozen_until: Arc<Mutex<Instant>>,
}

impl MemoryFiles {
    pub fn archive(disk: &Arc<Mutex<Disk>>, frozen_until: Arc<Mutex<Instant>>) -> Arc<Archive> {
        let files = Arc::new(Self { disk: disk.clone(), frozen_until });
        let mut archive = Archive::new(STREAM, "test".into(), files);
        archive.files_a_sublist = 2;
        Arc::new(archive)
    }

    /// For those who only read.
    pub fn never_frozen(disk: &Arc<Mutex<Disk>>) -> Arc<Archive> {
        Self::archive(disk, Arc::new(Mutex::new(Instant::now())))
    }

    /// A process that is frozen sends its request when it wakes, whatever has happened meanwhile.
    async fn request<T: 'static>(
        &self,
        act: impl FnOnce(&mut Disk) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let (fails, delay_ms, latency_ms) = {
            let disk = &mut *self.disk.lock();
            (
                disk.rng.f32() < disk.fault_rate,
                disk.rng.choice([None, Some(0), Some(2_000)]).flatten(),
                disk.rng.u64(1..6),
            )
        };
        let thaw = *self.frozen_until.lock();
        sleep_until(thaw.max(Instant::now()) + Duration::from_millis(latency_ms)).await;
        if !fails {
            return Ok(act(&mut self.disk.lock()));
        }
        if let Some(delay_ms) = delay_ms {
            let disk = self.disk.clone();
            tokio::spawn(async move {
                sleep(Duration::from_millis(delay_ms)).await;
                act(&mut disk.lock());
            });
        }
        Err("the store timed out".into())
    }
}

#[async_trait]
impl Files for MemoryFiles {
    fn name(&self) -> &str {
        "memory"
    }

    async fn put(&self, path: &str, chunks: Vec<Bytes>) -> Result<(), Failure> {
        let (path, bytes) = (path.to_owned(), Bytes::from(chunks.concat()));
        self.request(move |disk| {
            if disk.is_full {
                return Err("the store is full".into());
            }
            tracing::debug!("{path} is stored");
            if path.starts_with("test/heads/") {
                let held = serde_json::from_slice::<Head>(&bytes).unwrap().archive.contents.held;
                disk.ever_archived
                    .extend(held.as_slice().iter().flat_map(|held| held.from..=held.to));
            }
            disk.files.insert(path, bytes);
            Ok(())
        })
        .await?
    }

    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Failure> {
        let path = path.to_owned();
        let file = self.request(move |disk| disk.files.get(&path).cloned()).await?;
        Ok(file.and_then(|file| match range {
            Some(range) => {
                file.get(range.start as usize..range.end as usize).map(Bytes::copy_from_slice)
            }
            None => Some(file),
        }))
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>, Failure> {
        let folder = folder.to_owned();
        let listed = |(path, bytes): (&String, &Bytes)| Listed {
            path: path.clone(),
            bytes: bytes.len() as u64,
        };
        self.request(move |disk| {
            disk.files.iter().filter(|(path, _)| path.starts_with(&folder)).map(listed).collect()
        })
        .await
    }

    async fn copy(&self, _: &str, _: &str) -> Result<bool, Failure> {
        unreachable!("only `versions copy` does")
    }

    async fn delete(&self, path: &str) -> Result<(), Failure> {
        let path = path.to_owned();
        self.request(move |disk| {
            tracing::debug!("{path} is deleted");
            disk.files.remove(&path);
        })
        .await
    }
}
