//! Keeps a stream's schemas in the versions bucket.

use super::{StreamStore, to_json};
use crate::layout::keys;
use crate::reader::{Book, Result, StoreError, StreamReader};
use crate::versions::{Applied, History, Refusal, Schema};

fn refused(reader: &dyn StreamReader, refusal: Refusal) -> StoreError {
    StoreError::Unusable(format!("this build cannot publish {}: {refusal}", reader.stream()))
}

/// Fails if the schema cannot stand beside every registered revision.
pub async fn check_schema(reader: &dyn StreamReader, schema: &Schema) -> Result<()> {
    History::read(reader).await?.1.allows(schema).map_err(|refusal| refused(reader, refusal))
}

/// Must be done before a record of that schema is written. Returns the key's revision.
pub async fn register_schema(
    store: &dyn StreamStore,
    schema: &Schema,
    position: Applied,
) -> Result<u64> {
    let (revision, before) = History::read(store).await?;
    let mut history = before.clone();
    history.admit(schema).map_err(|refusal| refused(store, refusal))?;
    history.apply_from(position);
    if history == before {
        return Ok(revision);
    }
    if let Some(other) = before.in_use() {
        tracing::info!(
            "records are now written in schema revision {}, and no longer in {other}",
            schema.revision
        );
    }
    write(store, &history, revision).await
}

/// `read` is the history as it was before the records were found not to use `dropped`. An owner that
/// has begun to write that revision since has changed it, and then this fails.
pub async fn drop_revision(
    store: &dyn StreamStore,
    read: (u64, History),
    dropped: u32,
) -> Result<()> {
    let (revision, mut history) = read;
    history.drop_revision(dropped);
    write(store, &history, revision).await.map(drop)
}

async fn write(store: &dyn StreamStore, history: &History, revision: u64) -> Result<u64> {
    store.set(Book::Schemas, &keys::schema(store.stream()), to_json(history)?, Some(revision)).await
}
