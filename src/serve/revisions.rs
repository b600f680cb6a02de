//! Brings records to the schema revision that a subscriber was written for, which this build may not know.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::client::{Client, Error, RawRecord};
use crate::schema::{Edit, revision_of};

pub struct RevisionConverter {
    wanted: u32,
    /// By the revision of a stored record. `None` for one that needs no change, or is not registered.
    conversions: BTreeMap<u32, Option<Conversion>>,
}

struct Conversion {
    /// The wanted revision, or else the nearest that is registered.
    to: u32,
    edits: Vec<Edit>,
}

impl RevisionConverter {
    pub fn new(wanted: u32) -> Self {
        Self { wanted, conversions: BTreeMap::new() }
    }

    /// A record whose revision is not registered stays as it is.
    pub async fn convert(&mut self, client: &Client, record: &mut RawRecord) -> Result<(), Error> {
        let Some(stored) = revision_of(&record.value) else { return Ok(()) };
        // A revision is registered before its first record is written, so one read always finds it.
        if !self.conversions.contains_key(&stored) {
            let history = client.schema_history(&record.stream).await?;
            let nearest = history.schemas().min_by_key(|it| it.revision.abs_diff(self.wanted));
            // The new revision may be nearer to the wanted one, so the earlier conversions are made again too.
            self.conversions.insert(stored, None);
            for (from, conversion) in &mut self.conversions {
                *conversion = nearest.filter(|to| to.revision != *from).and_then(|to| {
                    Some(Conversion { to: to.revision, edits: history.migration(*from, to)? })
                });
            }
        }
        if let Some(Some(Conversion { to, edits })) = self.conversions.get(&stored) {
            let mut value: Value = record.parse()?;
            edits.iter().for_each(|edit| edit.apply(&mut value));
            value.as_object_mut().map(|fields| fields.insert("schema".into(), (*to).into()));
            record.value = value.to_string().into();
        }
        Ok(())
    }
}
