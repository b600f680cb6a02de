//! A record as a read gives it.

use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Error;
use crate::util::parse_json;
use crate::util::text::{excerpt, printable};

/// A record as it is stored, in whichever schema revision it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawRecord {
    /// Its stream's name.
    pub stream: Arc<str>,
    /// Its key.
    pub key: String,
    /// Its JSON; the whole of it, also if it is oversized.
    pub value: Bytes,
}

impl RawRecord {
    /// A record like one that a raw subscription gives, for testing a [`Mirror`](crate::Mirror). Its `stream` is empty.
    pub fn new(key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        Self { stream: Arc::default(), key: key.into(), value: value.into() }
    }

    /// Reads the value as any type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.read().map_err(|error| self.unreadable(&error))
    }

    pub(crate) fn read<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        parse_json(&self.value)
    }

    pub(crate) fn unreadable(&self, error: &serde_json::Error) -> Error {
        Error::NotARecord { key: printable(&self.key), reason: excerpt(&error.to_string()) }
    }
}

/// A record of a batch.
pub struct Found {
    /// Which of the query's streams it is of.
    pub place: usize,
    pub record: RawRecord,
    /// Its value is oversized, and is missing or fails its hash. The record then holds only the pointer to it.
    pub is_damaged: bool,
}

impl Found {
    pub fn whole(self) -> Result<RawRecord, Error> {
        match self.is_damaged {
            true => Err(Error::DamagedValue { key: printable(&self.record.key) }),
            false => Ok(self.record),
        }
    }
}
