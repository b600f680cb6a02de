//! The archive's store and its threads, from the settings.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::Settings;
use crate::archive::{self, Archive, DirectReader, Files};
use crate::layout::Buckets;
use crate::reader::{Registry, StoreError};
use crate::streams::StreamDef;

/// All streams' and versions' folders in the store that `ARCHIVE_URL` names.
#[derive(Clone)]
pub struct Archives(Arc<dyn Files>);

impl Archives {
    pub const NOT_SET: &str =
        "ARCHIVE_URL is not set. Allowed: a folder, file:///path or s3://bucket/prefix";

    /// `None` without `ARCHIVE_URL`. It contacts no server.
    pub fn open(settings: &Settings) -> Result<Option<Self>, StoreError> {
        let open = |location: &archive::Location| {
            location.open(settings.archive_login, &settings.source.merged())
        };
        Ok(settings.archive.as_ref().map(open).transpose().map_err(StoreError::Unusable)?.map(Self))
    }

    pub fn of(&self, buckets: &Buckets, stream: StreamDef) -> Arc<Archive> {
        Arc::new(Archive::new(stream, buckets.data(stream.name), self.0.clone()))
    }

    /// Answers clients for these streams, on the threads of `runtime`, until it is dropped.
    pub async fn serve(&self, registry: &Registry, settings: &Settings, runtime: &Handle) {
        // Pages mostly wait for the store, and each takes a few megabytes.
        let turns = Arc::new(Semaphore::new(4 * runtime.metrics().num_workers()));
        let serve = |stream: &StreamDef| {
            let reader = Arc::new(registry.reader(settings.api_version, stream.name));
            let source = DirectReader { archive: self.of(&settings.buckets(), *stream), reader };
            AbortOnDropHandle::new(runtime.spawn(archive::serve(
                registry.api.client.clone(),
                source,
                turns.clone(),
            )))
        };
        // Any that ends has lost its connection or has panicked.
        let _ = futures::future::select_all(settings.streams.iter().map(serve)).await;
    }
}
