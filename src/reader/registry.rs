//! Reads the `fuel_versions` bucket.

use serde_json::Value;

use super::nats::{Api, Kv, NatsReader, RawMessage, Wanted};
use super::{Result, StoreError, stored};
use crate::layout::{self, ApiVersion, Buckets, Unreadable, VersionInfo, keys};

/// One deployment's versions.
#[derive(Clone)]
pub struct Registry {
    pub api: Api,
    prefix: String,
}

impl Registry {
    pub fn new(api: Api, prefix: &str) -> Self {
        Self { api, prefix: prefix.to_owned() }
    }

    pub fn bucket(&self) -> Kv {
        Kv::new(&Buckets::versions(&self.prefix))
    }

    pub fn buckets_of(&self, version: ApiVersion) -> Buckets {
        Buckets { prefix: self.prefix.clone(), version }
    }

    pub fn reader(&self, version: ApiVersion, stream: &str) -> NatsReader {
        NatsReader::new(self.api.clone(), self.buckets_of(version), stream)
    }

    /// A version's entry, and its key's KV revision.
    pub async fn get(&self, version: ApiVersion) -> Result<(u64, Option<VersionInfo>)> {
        let Kv { stream, key_prefix } = self.bucket();
        let raw =
            self.api.message(&stream, Wanted::Last(&(key_prefix + &version.suffix()))).await?;
        let Some(raw) = raw else { return Ok((0, None)) };
        match parse(version, &raw) {
            Err(Unreadable::Damaged(_)) => Ok((raw.sequence, None)),
            Err(why) => Err(stored::unusable(&format!("the entry of API version {version}"), why)),
            Ok(info) => Ok((raw.sequence, Some(info))),
        }
    }

    /// Oldest first.
    pub async fn all(&self) -> Result<Vec<VersionInfo>> {
        let entries = self.entries("").await?;
        let mut all: Vec<_> =
            entries.iter().filter_map(|(key, raw)| parse(key.parse().ok()?, raw).ok()).collect();
        // An entry that is rewritten during the read comes again, later.
        all.reverse();
        all.sort_by_key(|info| info.version);
        all.dedup_by_key(|info| info.version);
        Ok(all)
    }

    /// The streams that have a schema in this version, known to this build or not.
    pub async fn streams(&self, version: ApiVersion) -> Result<Vec<String>> {
        let entries = self.entries(&format!("{}.{}", version.suffix(), keys::schema(""))).await?;
        Ok(entries
            .into_iter()
            .map(|(name, _)| name)
            .filter(|name| Buckets::is_stream_name(name))
            .collect())
    }

    /// The entries whose key is `start` and one more token, by that token.
    async fn entries(&self, start: &str) -> Result<Vec<(String, RawMessage)>> {
        let Kv { stream, key_prefix } = self.bucket();
        let (start, mut sequence, mut entries) = (key_prefix + start, 1, Vec::new());
        let filter = &format!("{start}*");
        loop {
            let raw = match self.api.message(&stream, Wanted::Next { sequence, filter }).await {
                Ok(None) | Err(StoreError::NoBucket(_)) => return Ok(entries),
                Ok(Some(raw)) => raw,
                Err(error) => return Err(error),
            };
            sequence = raw.sequence + 1;
            if let Some(token) = raw.subject.strip_prefix(&start).filter(|_| !raw.is_marker) {
                entries.push((token.to_owned(), raw));
            }
        }
    }
}

/// The key says which version it is.
fn parse(version: ApiVersion, raw: &RawMessage) -> Result<VersionInfo, Unreadable> {
    let mut fields: serde_json::Map<String, Value> = layout::parse(&raw.value)?;
    fields.insert("version".into(), version.to_string().into());
    serde_json::from_value(fields.into()).map_err(Unreadable::NotUnderstood)
}
