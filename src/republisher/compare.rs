//! Compares what is stored for a block with what should be.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Error;
use crate::chain::{Block, Consensus, GenesisRoots, Link};
use crate::layout::{Overflow, Peaks};
use crate::reader::{Message, Migrator, StoreError, StreamReader};
use crate::schema::revision_of;
use crate::streams::{Encoded, Record, StreamDef, records};
use crate::values::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Missing,
    Wrong,
}

/// What it takes to make one height right. For a new block, that is all of its records.
pub struct Difference {
    pub link: Link,
    pub time: i64,
    /// For the one stream that stores them.
    pub peaks: Option<Box<Peaks>>,
    pub puts: Vec<(Fault, Encoded)>,
    pub strays: Vec<String>,
    /// The records that are right in another schema revision: that revision, what is stored, and this build's record.
    pub other_revisions: Vec<(u32, Bytes, Encoded)>,
    /// The key and the object of each oversized value that is right.
    pub kept_objects: Vec<(String, String)>,
}

impl Difference {
    pub fn is_empty(&self) -> bool {
        self.puts.is_empty() && self.strays.is_empty()
    }

    /// Whether it replaces or removes something that a consumer may have seen.
    pub fn overwrites(&self) -> bool {
        !self.strays.is_empty() || self.puts.iter().any(|(fault, _)| *fault == Fault::Wrong)
    }

    /// Also writes the records that are older than this schema revision. Newer ones stay, with all their fields.
    pub fn renew(&mut self, revision: u32) {
        let older = self.other_revisions.extract_if(.., |(stored, ..)| *stored < revision);
        self.puts.extend(older.map(|(.., record)| (Fault::Wrong, record)));
    }
}

/// Jobs, new blocks and `verify` all find out through this what is wrong with a height.
pub struct Comparer {
    stream: StreamDef,
    reader: Arc<dyn StreamReader>,
    migrator: Migrator,
}

impl Comparer {
    pub fn new(stream: StreamDef, reader: Arc<dyn StreamReader>) -> Self {
        Self {
            migrator: Migrator::new(reader.clone(), stream.revision, stream.schema),
            stream,
            reader,
        }
    }

    pub async fn difference(
        &self,
        block: &Block,
        stored: BTreeMap<String, Message>,
    ) -> Result<Difference, Error> {
        let stored = stored.into_iter().map(|(key, message)| (key, message.value)).collect();
        self.difference_of_values(block, stored).await
    }

    pub async fn difference_of_values(
        &self,
        block: &Block,
        stored: BTreeMap<String, Bytes>,
    ) -> Result<Difference, Error> {
        self.compare(block, (self.stream.encode)(block)?, stored).await
    }

    /// A stored value, or the one that it points to, in this build's schema revision.
    pub async fn whole_value(&self, stored: Bytes) -> Result<Option<Bytes>, StoreError> {
        let whole = match Overflow::pointed_to_by(&stored) {
            Some(overflow) => self.reader.object(&overflow.object).await?,
            None => Some(stored),
        };
        let Some(whole) = whole else { return Ok(None) };
        self.migrator.migrate(whole).await.map(Some)
    }

    /// The same for whole values, as the archive holds them.
    pub async fn archived_difference(
        &self,
        block: &Block,
        stored: BTreeMap<String, Bytes>,
    ) -> Result<Difference, Error> {
        let whole = (self.stream.encode)(block)?.into_iter().map(Encoded::into_whole);
        self.compare(
            block,
            whole.map(|(key, value)| Encoded { key, value, object: None }).collect(),
            stored,
        )
        .await
    }

    async fn compare(
        &self,
        block: &Block,
        own: Vec<Encoded>,
        mut stored: BTreeMap<String, Bytes>,
    ) -> Result<Difference, Error> {
        let (mut puts, mut other_revisions, mut kept_objects) =
            (Vec::new(), Vec::new(), Vec::new());
        for mut record in own {
            let Some(found) = stored.remove(&record.key) else {
                puts.push((Fault::Missing, record));
                continue;
            };
            if let Consensus::Genesis(roots) = &block.consensus
                && let Some(value) = with_stored_config_hash(&record.value, roots, &found)
            {
                record.value = value;
            }
            if found == record.value {
                match &record.object {
                    Some(object)
                        if self.reader.object(&object.name).await?.as_ref()
                            != Some(&object.bytes) =>
                    {
                        puts.push((Fault::Wrong, record));
                    }
                    Some(object) => kept_objects.push((record.key, object.name.clone())),
                    None => {}
                }
            } else if let Some(revision) = self.matching_revision(&found, &record).await? {
                kept_objects.extend(
                    Overflow::in_value(&found)
                        .map(|overflow| (record.key.clone(), overflow.object)),
                );
                other_revisions.push((revision, found, record));
            } else {
                puts.push((Fault::Wrong, record));
            }
        }
        Ok(Difference {
            link: block.link(),
            time: block.time,
            peaks: block
                .peaks
                .as_ref()
                .filter(|_| self.stream.name == records::Block::STREAM)
                .map(|peaks| Box::new(peaks.clone())),
            puts,
            strays: stored.into_keys().collect(),
            other_revisions,
            kept_objects,
        })
    }

    /// The schema revision of a stored value, if it is not this build's and the value equals `own` once migrated.
    async fn matching_revision(
        &self,
        stored: &[u8],
        own: &Encoded,
    ) -> Result<Option<u32>, StoreError> {
        if revision_of(stored).is_none_or(|revision| revision == self.stream.revision) {
            return Ok(None);
        }
        let own = own.object.as_ref().map_or(&own.value, |object| &object.bytes);
        let Some(overflow) = Overflow::in_value(stored) else {
            return self.migrator.agreeing_revision(stored, own).await;
        };
        match self.reader.object(&overflow.object).await? {
            Some(whole)
                if Id::sha256(&[&whole]) == overflow.sha256 && is_pointer_to(stored, &whole) =>
            {
                self.migrator.agreeing_revision(&whole, own).await
            }
            _ => Ok(None),
        }
    }
}

/// A genesis block's record with the `chain_config_hash` that is stored. A node rewrites that hash whenever its
/// chain config changes, so honest nodes differ in it, and no value of it is a fault.
fn with_stored_config_hash(own: &[u8], roots: &GenesisRoots, stored: &[u8]) -> Option<Bytes> {
    let stored: Value = serde_json::from_slice(stored).ok()?;
    let stored = Id::deserialize(&stored["genesis"]["chain_config_hash"]).ok()?;
    let field = |hash: Id| format!(r#""chain_config_hash":{}"#, json!(hash));
    let own = str::from_utf8(own).ok()?;
    Some(own.replacen(&field(roots.chain_config_hash), &field(stored), 1).into())
}

/// Whether the fields that a pointer keeps are those of the whole value.
fn is_pointer_to(pointer: &[u8], whole: &[u8]) -> bool {
    let fields = |value| serde_json::from_slice::<Map<String, Value>>(value).unwrap_or_default();
    let whole = fields(whole);
    fields(pointer).iter().all(|(name, value)| name == "overflow" || whole.get(name) == Some(value))
}
