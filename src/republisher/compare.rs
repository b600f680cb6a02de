//! Compares what is stored for a block with what should be.

use std::collections::BTreeMap;

use super::Error;
use crate::chain::{Block, Link};
use crate::reader::{Message, StreamReader};
use crate::streams::{Encoded, StreamDef};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Missing,
    Wrong,
}

/// What it takes to make one height right. For a new block, that is all of its records.
pub struct Difference {
    pub link: Link,
    /// In chain order.
    pub puts: Vec<(Fault, Encoded)>,
    pub strays: Vec<String>,
    /// The key and the object of each oversized value that is right.
    pub kept_objects: Vec<(String, String)>,
}

impl Difference {
    pub async fn find(
        stream: &StreamDef,
        reader: &dyn StreamReader,
        block: &Block,
        mut stored: BTreeMap<String, Message>,
    ) -> Result<Self, Error> {
        let records = (stream.encode)(block)?;
        let (mut puts, mut kept_objects) = (Vec::new(), Vec::new());
        for record in records {
            match (stored.remove(&record.key), &record.object) {
                (None, _) => puts.push((Fault::Missing, record)),
                (Some(found), _) if found.value != record.value => {
                    puts.push((Fault::Wrong, record))
                }
                (Some(_), None) => {}
                (Some(_), Some(object))
                    if reader.object(&object.name).await?.as_ref() == Some(&object.bytes) =>
                {
                    kept_objects.push((record.key, object.name.clone()));
                }
                (Some(_), Some(_)) => puts.push((Fault::Wrong, record)),
            }
        }
        Ok(Self { link: block.link(), puts, strays: stored.into_keys().collect(), kept_objects })
    }

    pub fn is_empty(&self) -> bool {
        self.puts.is_empty() && self.strays.is_empty()
    }

    /// Whether it replaces or removes something that a consumer may have seen.
    pub fn overwrites(&self) -> bool {
        !self.strays.is_empty() || self.puts.iter().any(|(fault, _)| *fault == Fault::Wrong)
    }
}
