//! The archive's store, from the settings.

use std::sync::Arc;

use super::Settings;
use crate::archive::{Archive, Files, LocalArchives, Location};
use crate::layout::Buckets;
use crate::reader::{Registry, StoreError, StreamReader};
use crate::streams::StreamDef;

/// All streams' and versions' folders in the store that `ARCHIVE_URL` names.
#[derive(Clone)]
pub struct Archives(Arc<dyn Files>);

impl Archives {
    pub const NOT_SET: &str =
        "ARCHIVE_URL is not set. Allowed: a folder, file:///path or s3://bucket/prefix";

    /// `None` without `ARCHIVE_URL`. It contacts no server.
    pub fn open(settings: &Settings) -> Result<Option<Self>, StoreError> {
        settings.archive.as_ref().map(|location| Self::at(location, settings)).transpose()
    }

    /// Another store than `ARCHIVE_URL`, with the same login.
    pub fn at(location: &Location, settings: &Settings) -> Result<Self, StoreError> {
        let source = settings.source.clone();
        let read_again = Arc::new(move || source.read_again());
        let files = location.open(settings.archive_login, &settings.source.merged(), read_again);
        files.map(Self).map_err(StoreError::Unusable)
    }

    pub fn name(&self) -> String {
        self.0.name().to_string()
    }

    pub fn of(&self, buckets: &Buckets, stream: StreamDef) -> Arc<Archive> {
        Arc::new(Archive::new(stream, buckets.data(stream.name), self.0.clone()))
    }

    /// What reads the process's streams for DApps. Call it once, since each result has caches of its own.
    pub fn local(&self, registry: &Registry, settings: &Settings) -> LocalArchives {
        let streams = settings.streams.iter().map(|stream| {
            let reader: Arc<dyn StreamReader> =
                Arc::new(registry.reader(settings.api_version, stream.name));
            (*stream, settings.buckets().data(stream.name), reader)
        });
        LocalArchives::new(&self.0, streams)
    }
}
