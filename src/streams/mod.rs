//! The streams: for each, its record type, its key, and how a block becomes records. No IO.
//!
//! A new stream is one file in this folder, and one line in the list below.

#[cfg(feature = "publisher")]
mod conditions;
#[cfg(feature = "publisher")]
mod encode;
mod filter;
#[cfg(feature = "publisher")]
mod fuel;
#[cfg(test)]
mod mainnet_tests;
mod order;
mod record;
#[cfg(test)]
mod tests;

#[cfg(feature = "publisher")]
pub use self::conditions::{Condition, patterns};
#[cfg(feature = "internals")]
pub use self::encode::Derive;
#[cfg(feature = "publisher")]
pub use self::encode::{Encoded, Object, Row, StreamDef};
pub use self::filter::Filter;
pub use self::order::ChainOrder;
pub use self::record::position_of;
pub use self::record::sealed::Sealed;
pub use self::record::{Record, schema_of};

macro_rules! streams {
    ($($file:ident::$record:ident),* $(,)?) => {
        $(mod $file;)*

        /// The record types, one per stream, and the types of their fields.
        pub mod records {
            $(pub use crate::streams::$file::*;)*
            pub use crate::streams::record::Record;
            pub use crate::values::{Height, Hex, Id, ParseValueError, ReceiptKind, Status, U64};

            /// A record of any stream.
            #[derive(Clone, Debug, PartialEq, Eq)]
            #[non_exhaustive]
            #[allow(clippy::large_enum_variant, reason = "a DApp matches on it, and keeps few")]
            pub enum AnyRecord {
                $(
                    #[doc = concat!("One of `", stringify!($file), "`.")]
                    $record($record),
                )*
            }

            impl AnyRecord {
                /// `None` for a stream that this build does not know.
                pub(crate) fn parse(stream: &str, json: &[u8]) -> Option<serde_json::Result<Self>> {
                    match stream {
                        $($record::STREAM => Some(serde_json::from_slice(json).map(Self::$record)),)*
                        _ => None,
                    }
                }
            }
        }

        /// Every stream that this build publishes.
        #[cfg(feature = "publisher")]
        pub const ALL: &[StreamDef] = &[$(StreamDef::of::<$file::$record>()),*];

        /// Each stream's name, and the schema that this build has for it.
        pub fn schemas() -> Vec<(&'static str, crate::schema::Schema)> {
            vec![$((<$file::$record>::STREAM, schema_of::<$file::$record>())),*]
        }

        /// The chain order of a stream whose keys have these tokens, whether or not this build knows it.
        pub fn order_of(stream: &str, tokens: &[impl AsRef<str>]) -> ChainOrder {
            let known = [$((<$file::$record>::STREAM, <$file::$record>::TOKENS, <$file::$record>::ORDER)),*];
            let is_it = |name, own: &[&str]| name == stream && own.iter().copied().eq(tokens.iter().map(AsRef::as_ref));
            known.into_iter().find(|(name, own, _)| is_it(*name, own)).map_or(ChainOrder::USUAL, |(.., order)| order)
        }
    };
}

streams![
    blocks::Block,
    transactions::Transaction,
    inputs::Input,
    outputs::Output,
    receipts::Receipt,
    logs::Log,
    utxos::Utxo,
    identifiers::Identifier,
];

/// The stream of that name, in either case.
#[cfg(feature = "publisher")]
pub fn named(name: &str) -> Option<&'static StreamDef> {
    ALL.iter().find(|stream| stream.name.eq_ignore_ascii_case(name))
}

/// The streams' names, for a message that says what is allowed.
#[cfg(feature = "publisher")]
pub fn names() -> String {
    ALL.iter().map(|stream| stream.name).collect::<Vec<_>>().join(", ")
}
