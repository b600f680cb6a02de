//! Reads the bookkeeping, and never takes a value that it cannot read for one that is not there.
//!
//! A value that a later release may have written is an error, so that nothing overwrites it. One that is
//! plainly damaged counts as absent only where it is a copy, which its owner writes again.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::{
    Committed, Entry, Message, Result, SharedBucket, StoreError, StreamReader, unless_gone,
};
use crate::layout::{
    self, BaseAsset, CancelRequest, ChangelogEntry, Formats, LastPublished, LeaseValue,
    RepairRequest, SchemaHistory, Unreadable, keys,
};
use crate::util::{Failure, clock};

/// How long a report waits for a lease's renewal, and how often it looks.
const MAX_RENEWAL_WAIT: Duration = Duration::from_secs(2);
const RENEWAL_POLL: Duration = Duration::from_millis(150);

/// `what` names the value, as in "the state of logs".
pub fn unusable(what: &str, why: Unreadable) -> StoreError {
    StoreError::Unusable(Failure::caused_by(format!("{what} {why}"), why))
}

/// A value that its owner can write again. Every release's has a `format`, so one without is damage.
fn replaceable<T: DeserializeOwned>(entry: &Entry, what: &str, stream: &str) -> Result<Option<T>> {
    let Some(value) = &entry.value else { return Ok(None) };
    match layout::parse(value) {
        Ok(parsed) => Ok(Some(parsed)),
        Err(_) if serde_json::from_slice::<Formats>(value).is_err() => Ok(None),
        Err(why) => Err(unusable(&format!("the {what} of {stream}"), why)),
    }
}

pub(super) fn state_in(message: Option<Message>, stream: &str) -> Result<Committed> {
    let Some(message) = message else { return Ok((0, None)) };
    let what = || format!("the state of {stream}");
    match layout::parse(&message.value) {
        Ok(state) => Ok((message.sequence, Some(state))),
        Err(why @ Unreadable::Damaged(_)) => {
            let cure = "Delete that message, and the publisher rebuilds it from the checkpoint";
            let problem = format!(
                "{}, at sequence {} of its bucket, {why}. {cure}",
                what(),
                message.sequence
            );
            Err(StoreError::Unusable(Failure::caused_by(problem, why)))
        }
        Err(why) => Err(unusable(&what(), why)),
    }
}

/// The checkpoint's entry, and its value unless that is missing or damaged.
pub async fn checkpoint_entry(reader: &dyn StreamReader) -> Result<(Entry, Option<LastPublished>)> {
    let key = keys::last_published(reader.stream());
    let entry = reader.entry(SharedBucket::Checkpoints, &key).await?;
    replaceable(&entry, "checkpoint", reader.stream()).map(|published| (entry, published))
}

/// The checkpoint. `None` also if its bucket does not exist.
pub async fn checkpoint(reader: &dyn StreamReader) -> Result<Option<LastPublished>> {
    Ok(unless_gone(checkpoint_entry(reader).await)?.and_then(|(_, published)| published))
}

/// A stream's registered schemas, and their key's KV revision.
pub async fn schemas(reader: &dyn StreamReader) -> Result<(u64, SchemaHistory)> {
    let entry = reader.entry(SharedBucket::Schemas, &keys::schema(reader.stream())).await;
    let entry = unless_gone(entry)?.unwrap_or_default();
    let history = replaceable(&entry, "schema history", reader.stream())?;
    Ok((entry.kv_revision, history.unwrap_or_default()))
}

/// `None` also if it cannot be read, so a caller must allow for a job that it knows nothing of.
pub async fn changelog_entry(
    reader: &dyn StreamReader,
    number: u64,
) -> Result<Option<ChangelogEntry>> {
    let key = keys::changelog_entry(reader.stream(), number);
    Ok(reader.entry(SharedBucket::Changelog, &key).await?.understood())
}

/// `None` if no publisher has stored it, as those of release 0.1.1 did not.
pub async fn base_asset(reader: &dyn StreamReader) -> Result<Option<BaseAsset>> {
    Ok(reader.entry(SharedBucket::Checkpoints, BaseAsset::KEY).await?.understood())
}

pub async fn repair_request(reader: &dyn StreamReader) -> Result<Option<RepairRequest>> {
    Ok(reader.entry(SharedBucket::Checkpoints, &keys::repair(reader.stream())).await?.understood())
}

pub async fn cancel_request(reader: &dyn StreamReader) -> Result<Option<CancelRequest>> {
    Ok(reader.entry(SharedBucket::Checkpoints, &keys::cancel(reader.stream())).await?.understood())
}

pub async fn lease_entry(reader: &dyn StreamReader) -> Result<Entry> {
    reader.entry(SharedBucket::Checkpoints, &keys::lease(reader.stream())).await
}

/// The lease as it is stored, whether or not its owner is alive.
pub async fn lease(reader: &dyn StreamReader) -> Result<Option<LeaseValue>> {
    Ok(lease_entry(reader).await?.understood())
}

/// The lease, if its owner seems to be alive. One that looks old is watched for a renewal, since the
/// owner's clock may be off.
pub async fn held_lease(reader: &dyn StreamReader) -> Result<Option<LeaseValue>> {
    let read =
        async || Ok::<_, StoreError>(unless_gone(lease_entry(reader).await)?.unwrap_or_default());
    let owned =
        |entry: &Entry| entry.understood::<LeaseValue>().filter(|value| value.owner.is_some());
    let first = read().await?;
    let Some(value) = owned(&first) else { return Ok(None) };
    if clock::now().abs_diff(value.renewed_at) <= value.lifetime().as_secs() / 2 {
        return Ok(Some(value));
    }
    let renewal_interval = value.lifetime() / LeaseValue::RENEWALS_PER_LIFETIME;
    let deadline = Instant::now() + (renewal_interval * 3 / 2).min(MAX_RENEWAL_WAIT);
    while Instant::now() < deadline {
        sleep(RENEWAL_POLL).await;
        let entry = read().await?;
        if entry.kv_revision != first.kv_revision {
            return Ok(owned(&entry));
        }
    }
    Ok(None)
}
