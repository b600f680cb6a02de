//! Deals with stored records of other schema revisions than this build's.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;

use super::{Result, StreamReader, stored};
use crate::schema::{Comparison, Edit, Schema, Step, revision_of};

/// The ways between one schema revision and this build's.
struct Migration {
    through_steps: Vec<Edit>,
    direct: Step,
}

/// Brings one stream's stored records to the schema revision that this build has. It reads the
/// registered schemas once for each other schema revision that it meets.
pub struct Migrator {
    reader: Arc<dyn StreamReader>,
    revision: u32,
    schema: fn() -> Schema,
    migrations: Mutex<BTreeMap<u32, Arc<Migration>>>,
}

impl Migrator {
    pub fn new(reader: Arc<dyn StreamReader>, revision: u32, schema: fn() -> Schema) -> Self {
        Self { reader, revision, schema, migrations: Mutex::default() }
    }

    /// The value at this build's schema revision. One that there is no way for stays as it is.
    pub async fn migrate(&self, value: Bytes) -> Result<Bytes> {
        let Some((_, migration)) = self.migration_for(&value).await? else { return Ok(value) };
        let migrated = self.edited(&value, &migration.through_steps);
        Ok(migrated.map_or(value, |migrated| migrated.to_string().into()))
    }

    /// The schema revision of `stored`, if that is another one and agrees with `own` in all that both have.
    pub async fn agreeing_revision(&self, stored: &[u8], own: &[u8]) -> Result<Option<u32>> {
        let Some((revision, migration)) = self.migration_for(stored).await? else {
            return Ok(None);
        };
        let is_removal = |edit: &&Edit| matches!(edit, Edit::Remove { .. });
        let stored = self.edited(stored, migration.direct.forward.iter().filter(is_removal));
        let own = self.edited(own, migration.direct.backward.iter().filter(is_removal));
        Ok((stored.is_some() && stored == own).then_some(revision))
    }

    fn edited<'a>(&self, value: &[u8], edits: impl IntoIterator<Item = &'a Edit>) -> Option<Value> {
        let mut record: Value = serde_json::from_slice(value).ok()?;
        edits.into_iter().for_each(|edit| edit.apply(&mut record));
        record.as_object_mut()?.insert("schema".into(), self.revision.into());
        Some(record)
    }

    /// A schema revision is registered before its first record is written, so one read always finds it.
    async fn migration_for(&self, value: &[u8]) -> Result<Option<(u32, Arc<Migration>)>> {
        let Some(revision) = revision_of(value).filter(|found| *found != self.revision) else {
            return Ok(None);
        };
        if let Some(known) = self.migrations.lock().get(&revision) {
            return Ok(Some((revision, known.clone())));
        }
        let (_, history) = stored::schemas(&*self.reader).await?;
        let Some(other) = history.get(revision) else { return Ok(None) };
        let own = (self.schema)();
        let Some(through_steps) = history.migration(revision, &own) else { return Ok(None) };
        let migration =
            Arc::new(Migration { through_steps, direct: Comparison::of(other, &own).step });
        self.migrations.lock().insert(revision, migration.clone());
        Ok(Some((revision, migration)))
    }
}
