//! `{version}.schema.{stream}` in the versions bucket, and the files in `schemas`.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::{Formats, UnknownFields};
use crate::schema::{Comparison, Edit, Schema, Step};
use crate::values::Height;

/// Each rollback adds one, and the whole history is one value.
const MAX_APPLIED: usize = 200;

/// A stream's schema revisions within one API version, and when each was written. It lets a reader
/// migrate records that are older or newer than itself, and keeps out a schema that would break one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SchemaHistory {
    #[serde(flatten)]
    pub formats: Formats,
    /// Ascending.
    pub revisions: Vec<Revision>,
    /// Oldest first. The last is what the stream's owner writes now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applied: Vec<Applied>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    #[serde(flatten)]
    pub schema: Schema,
    /// From the schema revision before it in the list.
    #[serde(flatten)]
    step: Step,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// The position from which an owner wrote a schema revision: new blocks from this height, and all writes
/// from this sequence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub revision: u32,
    pub from_block: Height,
    pub from_sequence: u64,
    pub release: String,
    pub since: u64,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// Why a schema cannot join a history.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "its revision {own} cannot stand beside revision {other}, because {}. That needs new \
         buckets: raise API_VERSION",
        breaks.join("; ")
    )]
    Breaks { own: u32, other: u32, breaks: Vec<String> },
    #[error(
        "its revision {own} exists already and differs, in that {}. Give the changed record type \
         revision {free}",
        changes.join("; ")
    )]
    NumberTaken { own: u32, free: u32, changes: Vec<String> },
}

impl SchemaHistory {
    pub fn get(&self, revision: u32) -> Option<&Schema> {
        self.schemas().find(|schema| schema.revision == revision)
    }

    pub fn schemas(&self) -> impl Iterator<Item = &Schema> {
        self.revisions.iter().map(|revision| &revision.schema)
    }

    pub fn in_use(&self) -> Option<u32> {
        self.applied.last().map(|applied| applied.revision)
    }

    /// Compares with every schema revision, since a field that was removed may not return as another type.
    pub fn allows(&self, own: &Schema) -> Result<(), Refusal> {
        for other in self.schemas() {
            let (older, newer) =
                if other.revision <= own.revision { (other, own) } else { (own, other) };
            let breaks = Comparison::of(older, newer).breaking();
            if !breaks.is_empty() {
                return Err(Refusal::Breaks { own: own.revision, other: other.revision, breaks });
            }
        }
        match self.get(own.revision).map(|same| Comparison::of(same, own).changes) {
            Some(changes) if !changes.is_empty() => {
                let highest = self.schemas().map(|schema| schema.revision).max().unwrap_or(0);
                Err(Refusal::NumberTaken {
                    own: own.revision,
                    free: highest.saturating_add(1),
                    changes,
                })
            }
            _ => Ok(()),
        }
    }

    /// Adds a schema, unless it is there.
    pub fn admit(&mut self, own: &Schema) -> Result<(), Refusal> {
        self.allows(own)?;
        if self.get(own.revision).is_none() {
            self.revisions.push(Revision {
                schema: own.clone(),
                step: Step::default(),
                unknown: UnknownFields::new(),
            });
            self.relink();
        }
        Ok(())
    }

    pub fn apply_from(&mut self, position: Applied) {
        if self.in_use() != Some(position.revision) {
            self.applied.drain(..self.applied.len().saturating_sub(MAX_APPLIED - 1));
            self.applied.push(position);
        }
    }

    pub fn drop_revision(&mut self, dropped: u32) {
        self.revisions.retain(|revision| revision.schema.revision != dropped);
        self.applied.retain(|applied| applied.revision != dropped);
        self.relink();
    }

    fn relink(&mut self) {
        self.revisions.sort_by_key(|revision| revision.schema.revision);
        let mut before: Option<&Schema> = None;
        for Revision { schema, step, .. } in &mut self.revisions {
            *step = before.map(|before| Comparison::of(before, schema).step).unwrap_or_default();
            before = Some(schema);
        }
    }

    /// Whether a reader that was built for `own` can take every schema revision.
    pub fn is_readable_as(&self, own: &Schema) -> bool {
        self.schemas().all(|other| Comparison::of(other, own).breaks.is_empty())
    }

    /// The edits that take a record of `revision` to `own`, if it is known and there is a way.
    pub fn migration(&self, revision: u32, own: &Schema) -> Option<Vec<Edit>> {
        let from = self.schemas().position(|schema| schema.revision == revision)?;
        let is_own = |schema: &Schema| {
            schema.revision == own.revision && Comparison::of(schema, own).is_same()
        };
        let Some(to) = self.schemas().position(is_own) else {
            // The reader's schema revision was dropped, or never used here.
            let direct = Comparison::of(&self.revisions[from].schema, own);
            return direct.breaks.is_empty().then_some(direct.step.forward);
        };
        let steps = self.revisions[from.min(to) + 1..=from.max(to)].iter().map(|next| &next.step);
        Some(match from < to {
            true => steps.flat_map(|step| step.forward.clone()).collect(),
            false => steps.rev().flat_map(|step| step.backward.clone()).collect(),
        })
    }
}
