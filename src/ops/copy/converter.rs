//! Turns another version's records into the bytes that this build would store. No IO.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::batches::RawRecord;
use crate::layout::{MAX_KEY_BYTES, MAX_VALUE_BYTES, SchemaHistory};
use crate::schema::{Comparison, Edit, revision_of};
use crate::streams::{Encoded, StreamDef};

pub struct Converter {
    stream: StreamDef,
    /// By the source's schema revision. `None` for one that is this build's, number and all.
    edits: BTreeMap<u32, Option<Vec<Edit>>>,
    pub changes: BTreeSet<String>,
}

impl Converter {
    /// The error is what no migration can bridge.
    pub fn new(stream: StreamDef, source: &SchemaHistory) -> Result<Self, String> {
        if source.revisions.is_empty() {
            return Err("its schema is not registered".into());
        }
        let (own, mut edits, mut changes) = ((stream.schema)(), BTreeMap::new(), BTreeSet::new());
        for old in source.schemas() {
            let comparison = Comparison::of(old, &own);
            if !comparison.breaking().is_empty() {
                return Err(comparison.breaking().join("; "));
            }
            let is_own = old.revision == own.revision && comparison.is_same();
            edits.insert(old.revision, (!is_own).then_some(comparison.step.forward));
            changes.extend(comparison.changes);
        }
        Ok(Self { stream, edits, changes })
    }

    /// Whether records of this schema revision stay as they are.
    pub fn keeps(&self, revision: u32) -> bool {
        self.edits.get(&revision).is_some_and(Option::is_none)
    }

    /// `None` for what is no record.
    pub fn convert(&self, RawRecord { key, value, .. }: RawRecord) -> Option<Encoded> {
        let edits = self.edits.get(&revision_of(&value)?).filter(|_| key.len() <= MAX_KEY_BYTES)?;
        if edits.is_none() && value.len() <= MAX_VALUE_BYTES {
            return Some(Encoded { key, value, object: None });
        }
        let mut record: Value = serde_json::from_slice(&value).ok()?;
        edits.iter().flatten().for_each(|edit| edit.apply(&mut record));
        record.as_object_mut()?.insert("schema".into(), self.stream.revision.into());
        (self.stream.encode_value)(key, record).ok()
    }
}
