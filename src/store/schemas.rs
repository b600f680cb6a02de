//! Keeps a stream's schemas in the versions bucket.

use super::{StreamStore, to_json};
use crate::layout::{Applied, Refusal, SchemaHistory, keys};
use crate::reader::{Result, SharedBucket, StoreError, StreamReader, stored};
use crate::schema::Schema;
use crate::util::Failure;

fn refused(reader: &dyn StreamReader, refusal: Refusal) -> StoreError {
    let problem = format!("this build cannot publish {}: {refusal}", reader.stream());
    StoreError::unusable(Failure::caused_by(problem, refusal))
}

/// Fails if the schema cannot stand beside every registered schema revision.
pub async fn check_schema(reader: &dyn StreamReader, schema: &Schema) -> Result<()> {
    stored::schemas(reader).await?.1.allows(schema).map_err(|refusal| refused(reader, refusal))
}

/// Must be done before a record of that schema is written. Returns the key's KV revision.
pub(super) async fn register_schema(
    store: &dyn StreamStore,
    schema: &Schema,
    position: Applied,
) -> Result<u64> {
    let (kv_revision, before) = stored::schemas(store).await?;
    let mut history = before.clone();
    history.admit(schema).map_err(|refusal| refused(store, refusal))?;
    history.apply_from(position);
    if history == before {
        return Ok(kv_revision);
    }
    if let Some(other) = before.in_use() {
        tracing::info!(
            "records are now written in schema revision {}, and no longer in {other}",
            schema.revision
        );
    }
    write(store, &history, kv_revision).await
}

/// Registers schemas of archived records that the versions bucket has lost.
pub async fn restore_schemas(
    store: &dyn StreamStore,
    schemas: impl Iterator<Item = &Schema>,
) -> Result<()> {
    let (kv_revision, before) = stored::schemas(store).await?;
    let mut history = before.clone();
    for schema in schemas.filter(|schema| before.get(schema.revision).is_none()) {
        history.admit(schema).map_err(|refusal| refused(store, refusal))?;
    }
    if history == before { Ok(()) } else { write(store, &history, kv_revision).await.map(drop) }
}

/// `read` is the history as it was before the records were found not to use `dropped`. An owner that
/// has begun to write that schema revision since has changed it, and then this fails.
pub async fn drop_revision(
    store: &dyn StreamStore,
    read: (u64, SchemaHistory),
    dropped: u32,
) -> Result<()> {
    let (kv_revision, mut history) = read;
    history.drop_revision(dropped);
    write(store, &history, kv_revision).await.map(drop)
}

async fn write(store: &dyn StreamStore, history: &SchemaHistory, kv_revision: u64) -> Result<u64> {
    let what = format!("the schema history of {}", store.stream());
    history.formats.check_writable().map_err(|why| stored::unusable(&what, why))?;
    store
        .set(
            SharedBucket::Schemas,
            &keys::schema(store.stream()),
            to_json(history)?,
            Some(kv_revision),
        )
        .await
}
