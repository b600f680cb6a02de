//! Deals with stored records of other revisions than this build's.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::step::{Edit, Step};
use super::{Comparison, History, Schema};
use crate::layout::keys;
use crate::reader::{Book, Result, StoreError, StreamReader, parse_stored};

/// The revision that a value names.
pub fn revision_of(value: &[u8]) -> Option<u32> {
    #[derive(Deserialize)]
    struct Named {
        schema: u32,
    }
    // It comes first in all but pointers, which saves parsing the rest.
    let leading = value.strip_prefix(b"{\"schema\":").and_then(|rest| {
        let digits = rest.iter().take(11).position(|byte| *byte == b',')?;
        str::from_utf8(&rest[..digits]).ok()?.parse().ok()
    });
    leading.or_else(|| serde_json::from_slice::<Named>(value).ok().map(|named| named.schema))
}

impl History {
    /// A stream's registered history, and its key's revision. One that is missing or unreadable is empty.
    pub async fn read(reader: &dyn StreamReader) -> Result<(u64, Self)> {
        let entry = match reader.entry(Book::Schemas, &keys::schema(reader.stream())).await {
            Err(StoreError::NoBucket(_)) => return Ok((0, Self::default())),
            entry => entry?,
        };
        let history = entry.value.map(|value| parse_stored(reader, &value)).transpose()?;
        Ok((entry.revision, history.flatten().unwrap_or_default()))
    }
}

/// The ways between one revision and this build's.
struct Bridge {
    through_steps: Vec<Edit>,
    direct: Step,
}

pub struct Migrator {
    reader: Arc<dyn StreamReader>,
    revision: u32,
    schema: fn() -> Schema,
    bridges: Mutex<BTreeMap<u32, Arc<Bridge>>>,
}

impl Migrator {
    pub fn new(reader: Arc<dyn StreamReader>, revision: u32, schema: fn() -> Schema) -> Self {
        Self { reader, revision, schema, bridges: Mutex::default() }
    }

    /// The value at this build's revision. One that there is no way for stays as it is.
    pub async fn migrate(&self, value: Bytes) -> Result<Bytes> {
        let Some((_, bridge)) = self.bridge_for(&value).await? else { return Ok(value) };
        let migrated = self.edited(&value, &bridge.through_steps);
        Ok(migrated.map_or(value, |migrated| migrated.to_string().into()))
    }

    /// The revision of `stored`, if that is another one and agrees with `own` in all that both have.
    pub async fn agreeing_revision(&self, stored: &[u8], own: &[u8]) -> Result<Option<u32>> {
        let Some((revision, bridge)) = self.bridge_for(stored).await? else { return Ok(None) };
        let is_removal = |edit: &&Edit| matches!(edit, Edit::Remove { .. });
        let stored = self.edited(stored, bridge.direct.forward.iter().filter(is_removal));
        let own = self.edited(own, bridge.direct.backward.iter().filter(is_removal));
        Ok((stored.is_some() && stored == own).then_some(revision))
    }

    fn edited<'a>(&self, value: &[u8], edits: impl IntoIterator<Item = &'a Edit>) -> Option<Value> {
        let mut record: Value = serde_json::from_slice(value).ok()?;
        edits.into_iter().for_each(|edit| edit.apply(&mut record));
        record.as_object_mut()?.insert("schema".into(), self.revision.into());
        Some(record)
    }

    /// A revision is registered before its first record is written, so one read always finds it.
    async fn bridge_for(&self, value: &[u8]) -> Result<Option<(u32, Arc<Bridge>)>> {
        let Some(revision) = revision_of(value).filter(|found| *found != self.revision) else {
            return Ok(None);
        };
        if let Some(known) = self.bridges.lock().get(&revision) {
            return Ok(Some((revision, known.clone())));
        }
        let (_, history) = History::read(&*self.reader).await?;
        let Some(other) = history.get(revision) else { return Ok(None) };
        let own = (self.schema)();
        let Some(through_steps) = history.migration(revision, &own) else { return Ok(None) };
        let bridge = Arc::new(Bridge { through_steps, direct: Comparison::of(other, &own).step });
        self.bridges.lock().insert(revision, bridge.clone());
        Ok(Some((revision, bridge)))
    }
}
