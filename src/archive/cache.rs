//! Keeps what was read for DApps. A file never changes, so nothing here can go stale.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};

use super::index::RememberedLookups;
use super::{Error, Result};

/// For all streams of a process together.
const INDEX_BYTES: u64 = 32 << 20;
const ROW_GROUP_BYTES: u64 = 32 << 20;
/// For each stream. The largest block that gas allows fits.
const LARGE_GROUP_BYTES: u64 = 272 << 20;
/// Enough for a client to fetch the rest of a page, or the next rows.
const LARGE_GROUP_LIFETIME: Duration = Duration::from_secs(30);

/// The library splits a cache that expects more entries than this, and then keeps none that is larger than one part.
const UNSPLIT_ENTRIES: usize = 32;

/// A file's path in the store, and an offset in it.
pub(super) type FilePlace = (String, u64);

#[derive(Clone)]
struct BySize {
    /// What even the smallest entry counts for.
    least: u64,
}

impl Weighter<FilePlace, Bytes> for BySize {
    fn weight(&self, _: &FilePlace, bytes: &Bytes) -> u64 {
        self.least.max(bytes.len() as u64)
    }
}

/// Bytes that have passed their checksum, up to a total size. Callers that want the same bytes share one load.
pub(super) struct ByteCache {
    kept: Cache<FilePlace, Bytes, BySize>,
    loading: Mutex<HashMap<FilePlace, Shared<BoxFuture<'static, Result<Bytes>>>>>,
    /// Without one, an entry stays until another needs its room.
    lifetime: Option<Duration>,
}

impl ByteCache {
    /// It keeps at most `entries`, and at most `bytes`, of which `hot_share` is for those that were used more than once.
    fn new(bytes: u64, entries: u64, hot_share: f64, lifetime: Option<Duration>) -> Arc<Self> {
        let mut options = OptionsBuilder::new();
        options.estimated_items_capacity(UNSPLIT_ENTRIES).weight_capacity(bytes);
        let by_size = BySize { least: bytes / entries };
        let kept = match options.hot_allocation(hot_share).build() {
            Ok(options) => Cache::with_options(options, by_size, <_>::default(), <_>::default()),
            Err(_) => Cache::with_weighter(UNSPLIT_ENTRIES, bytes, by_size),
        };
        Arc::new(Self { kept, loading: Mutex::default(), lifetime })
    }

    /// A load that has begun runs to its end, so a caller that gives up and asks again does not start it anew. The load
    /// begins with this call, and not with the wait for it.
    pub fn get_or_load(
        self: &Arc<Self>,
        place: FilePlace,
        load: impl Future<Output = Result<Bytes>> + Send + 'static,
    ) -> BoxFuture<'static, Result<Bytes>> {
        let mut loading = self.loading.lock();
        if let Some(kept) = self.kept.get(&place) {
            return std::future::ready(Ok(kept)).boxed();
        }
        let start = |place: &FilePlace| {
            let task = tokio::spawn(self.clone().load(place.clone(), load));
            task.map(|loaded| loaded.map_err(Error::unusable)?).boxed().shared()
        };
        loading.entry(place).or_insert_with_key(start).clone().boxed()
    }

    /// Begins a load that a later caller will want. It does not count as a use of bytes that are there already.
    pub fn load_ahead(
        self: &Arc<Self>,
        place: FilePlace,
        load: impl Future<Output = Result<Bytes>> + Send + 'static,
    ) {
        if !self.kept.contains_key(&place) {
            drop(self.get_or_load(place, load));
        }
    }

    async fn load(
        self: Arc<Self>,
        place: FilePlace,
        load: impl Future<Output = Result<Bytes>>,
    ) -> Result<Bytes> {
        let loaded = load.await;
        if let Ok(bytes) = &loaded {
            self.kept.insert(place.clone(), bytes.clone());
        }
        self.loading.lock().remove(&place);
        if let Some(lifetime) = self.lifetime.filter(|_| loaded.is_ok()) {
            tokio::spawn(async move {
                tokio::time::sleep(lifetime).await;
                self.kept.remove(&place);
            });
        }
        loaded
    }
}

/// One stream's caches. The default has none, for those who must see what the store really holds.
#[derive(Default)]
pub(super) struct Caches {
    pub index: Option<Arc<ByteCache>>,
    /// As they are stored. A folder needs none, since the operating system keeps its files.
    pub row_groups: Option<Arc<ByteCache>>,
    /// Row groups too large for one answer, decoded.
    pub large_groups: Option<Arc<ByteCache>>,
    pub lookups: Option<RememberedLookups>,
}

impl Caches {
    /// Returns what makes each stream's caches.
    pub fn for_process(is_remote: bool) -> impl Fn() -> Self {
        let index = Some(ByteCache::new(INDEX_BYTES, 4_096, 0.97, None));
        // What is read ahead must stay until its first use.
        let row_groups = is_remote.then(|| ByteCache::new(ROW_GROUP_BYTES, 2_048, 0.25, None));
        move || Self {
            index: index.clone(),
            row_groups: row_groups.clone(),
            large_groups: Some(ByteCache::new(
                LARGE_GROUP_BYTES,
                8,
                0.97,
                Some(LARGE_GROUP_LIFETIME),
            )),
            lookups: Some(RememberedLookups::new()),
        }
    }
}

/// Runs `load`, unless there is a cache that has its bytes.
pub(super) async fn through(
    cache: Option<&Arc<ByteCache>>,
    place: FilePlace,
    load: impl Future<Output = Result<Bytes>> + Send + 'static,
) -> Result<Bytes> {
    match cache {
        Some(cache) => cache.get_or_load(place, load).await,
        None => load.await,
    }
}
