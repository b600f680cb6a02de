//! The archive's store and its threads, from the settings.

use std::sync::{Arc, OnceLock};

use tokio::runtime::{Handle, Runtime};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::Settings;
use crate::archive::{self, Archive, DirectReader, Files};
use crate::layout::Buckets;
use crate::reader::{Registry, StoreError};
use crate::streams::StreamDef;
use crate::util::Failure;

/// As `nice` counts. A thread at this level gets about a tenth of a core that a usual one also wants.
const NICENESS: i32 = 10;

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

/// Threads that give way to publishing. They are started when they are first needed.
pub fn background() -> Result<Handle, StoreError> {
    static RUNTIME: OnceLock<Result<Runtime, Failure>> = OnceLock::new();
    let start = || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        // Elsewhere a priority is the whole process's.
        if cfg!(target_os = "linux") {
            builder.on_thread_start(|| {
                // It fails only for a process whose priority is lower already.
                let _ = rustix::process::setpriority_process(None, NICENESS);
            });
        }
        builder.thread_name("archive").enable_all().build().map_err(Failure::of)
    };
    RUNTIME
        .get_or_init(start)
        .as_ref()
        .map(|runtime| runtime.handle().clone())
        .map_err(|failure| StoreError::Unusable(failure.clone()))
}
