//! From a log to a contract's event, by the contract's ABI. It is pure but for reading those files, and
//! happens at the consumer, so that stored records depend on their block alone.

mod contracts;
mod contracts_file;
mod decode;
mod failure;
mod names;
mod out_folder;
mod own_type;
mod program;
mod resolve;
#[cfg(test)]
pub mod tests;
mod types;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::ser::{Error as _, SerializeStruct};
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

pub use self::contracts::Contracts;
pub use self::failure::Revert;
use self::own_type::OwnType;
pub use self::program::Abi;
#[cfg(feature = "mirror")]
pub use self::types::{Component, Form, Type};
use crate::util::text::excerpt;

/// An ABI, a contracts file or an event's name that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct AbiError(String);

/// Why one log is no event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

/// What a contract logged. It is serialized as `{"name", "value"}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    name: Arc<str>,
    json: String,
}

impl Decoded {
    /// Its type's name, without the path unless two would clash.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its value as JSON, with fields in the ABI's order.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// The same, parsed.
    pub fn value(&self) -> Value {
        // The decoder wrote it, and nests less deeply than the parser allows.
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// Reads its value as any type. A `u64` or `U128` fills Rust's integer or a `String`, and a `u256` a
    /// `String`. Ids and bytes fill [`Id`](crate::records::Id) and [`Hex`](crate::records::Hex).
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        T::deserialize(OwnType::from(self.value())).map_err(|error| {
            let (name, error) = (excerpt(&self.name), excerpt(&error.to_string()));
            DecodeError(format!("{name} does not fit {}: {error}", std::any::type_name::<T>()))
        })
    }
}

impl Serialize for Decoded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value: &RawValue = serde_json::from_str(&self.json).map_err(S::Error::custom)?;
        let mut fields = serializer.serialize_struct("Decoded", 2)?;
        fields.serialize_field("name", self.name())?;
        fields.serialize_field("value", value)?;
        fields.end()
    }
}
