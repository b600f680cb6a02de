//! Single writes and removals, in JetStream's own terms.

use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;
use serde_json::json;

use super::pipe::Acknowledgement;
use crate::reader::nats::{Api, ApiError, Kv, Wanted};
use crate::reader::{Result, StoreError};

/// After a purge, nats-server 2.10 and later write out a list of all the keys that are left, and writes wait for
/// that. About this many of those keys cost as much as deleting one message.
const KEYS_PER_DELETION: u64 = 50;
/// With fewer messages, any purge is quick.
const SMALL_BUCKET: u64 = 50_000;
/// New blocks wait for deletions too.
const MAX_DELETED: u64 = 20_000;
const DELETED_AT_ONCE: usize = 64;

impl Api {
    /// Writes a key, if `expected` is `None` or its present KV revision. Returns the new one.
    pub async fn put(
        &self,
        bucket: &Kv,
        key: &str,
        value: Bytes,
        expected: Option<u64>,
    ) -> Result<u64> {
        let headers = expected.map(|kv_revision| {
            let mut headers = HeaderMap::new();
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, kv_revision.to_string());
            headers
        });
        let stored =
            self.exchange::<Acknowledgement>(self.write_prefix(bucket) + key, headers, value);
        stored.await?.map(|stored| stored.seq).map_err(|error| error.about(&bucket.stream))
    }

    /// Removes a subject's messages, or only those with a sequence `below` that.
    pub(super) async fn purge_subject(
        &self,
        stream: &str,
        subject: &str,
        below: Option<u64>,
    ) -> Result<()> {
        // A stranger's key can be a wildcard, which would take every record that it matches.
        if subject.split('.').any(|token| token == "*" || token == ">") {
            return Ok(());
        }
        self.call::<IgnoredAny>("STREAM.PURGE", stream, &json!({ "filter": subject, "seq": below }))
            .await
            .map(drop)
    }

    pub(super) async fn purge_below(&self, stream: &str, sequence: u64) -> Result<()> {
        // The server takes a lower bound for none, and purges everything.
        if sequence < 2 {
            return Ok(());
        }
        let held = self.stream_info(stream).await?.state;
        let count = sequence.saturating_sub(held.first_seq);
        if held.messages >= SMALL_BUCKET
            && count < MAX_DELETED.min(held.messages / KEYS_PER_DELETION)
        {
            // The purge takes what a bucket refuses to delete, and costs nothing if that is none.
            stream::iter(held.first_seq..sequence)
                .map(|sequence| self.delete_message(stream, sequence))
                .buffered(DELETED_AT_ONCE)
                .map_ok(drop)
                .try_collect::<()>()
                .await?;
        }
        self.call::<IgnoredAny>("STREAM.PURGE", stream, &json!({ "seq": sequence })).await.map(drop)
    }

    async fn delete_message(
        &self,
        stream: &str,
        sequence: u64,
    ) -> Result<Result<IgnoredAny, ApiError>> {
        self.attempt("STREAM.MSG.DELETE", stream, &json!({ "seq": sequence, "no_erase": true }))
            .await
    }

    /// Removes the message of `key` that has this sequence.
    pub(super) async fn erase(&self, bucket: &Kv, key: &str, sequence: u64) -> Result<()> {
        let Err(refusal) = self.delete_message(&bucket.stream, sequence).await? else {
            return Ok(());
        };
        if let gone @ StoreError::NoBucket(_) = refusal.about(&bucket.stream) {
            return Err(gone);
        }
        // Either it is gone already, or the bucket was made by hand and allows only purges.
        let subject = format!("{}{key}", bucket.key_prefix);
        match self.message(&bucket.stream, Wanted::Last(&subject)).await? {
            Some(_) => self.purge_subject(&bucket.stream, &subject, Some(sequence + 1)).await,
            None => Ok(()),
        }
    }
}
