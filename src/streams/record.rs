//! What all record types share: their first fields, and how a key is spelt.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ChainOrder;
use crate::schema::Schema;

/// The record type of one stream. Only this crate's types implement it.
pub trait Record: Serialize + DeserializeOwned + Send + 'static + sealed::Sealed {
    /// The stream's name, such as `outputs`.
    const STREAM: &'static str;
    /// The revision of the stream's schema that this type is. The client migrates records to it.
    const REVISION: u32;
    /// The fields that make up the key, in order. The first is always `height`.
    const TOKENS: &'static [&'static str];

    /// The record's key in its bucket.
    fn key(&self) -> String;
}

pub fn schema_of<R: Record>() -> Schema {
    crate::schema::describe::<R>(R::REVISION, R::TOKENS)
}

/// Where a token stands in a record's key. It is for constants, so a wrong name stops the build.
pub const fn position_of<R: Record>(token: &str) -> usize {
    let mut position = 0;
    while !R::TOKENS[position].eq_ignore_ascii_case(token) {
        position += 1;
    }
    position
}

pub mod sealed {
    pub trait Sealed: schemars::JsonSchema {
        const ORDER: super::ChainOrder;
        /// In the order of the record's JSON, which its schema does not keep.
        const FIELDS: &'static [&'static str];

        /// Text as the token `name` is spelt in keys. The error says what is allowed.
        fn spell_token(name: &str, text: &str) -> Result<String, String>;

        /// Gives `take` a value for each of `FIELDS`. A type that gives none is known only by its JSON.
        fn with_values(&self, take: impl FnOnce(&[crate::values::FieldValue<'_>])) {
            take(&[]);
        }
    }
}

/// Declares a stream's record type, with its key, its chain order and its filters.
///
/// - `revision` is the schema revision. It rises with every change of the fields, and `fuelcast schema
///   check` says when.
/// - `key` lists the fields that follow the height in a key.
/// - `order` lists the tokens that sort one block's records. Ties go by the key's text.
/// - `filters` gives [`Filter`](super::Filter) two methods for each of these tokens: for one value, and for a set.
/// - Fields under `optional` belong to some kinds only, and are left out of the others' JSON.
/// - A description that begins with kinds, as in `Coin, change:`, `All but mint:` or `Upload, and sometimes upgrade:`,
///   says which have the field. The TypeScript client's types are made from that.
macro_rules! record {
    (
        $(#[$meta:meta])*
        $name:ident in $stream:literal, revision $revision:literal,
        key($($token:ident),*),
        order($($sorted:ident: $sorted_type:ty),*),
        filters($($method:ident $set_method:ident($filtered:ident: $filtered_type:ty)),*) {
            $($(#[$field_meta:meta])* $field:ident: $field_type:ty,)*
        }
        $(optional { $($(#[$optional_meta:meta])* $optional:ident: $optional_type:ty,)* })?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[non_exhaustive]
        pub struct $name {
            /// The revision of this record's schema.
            pub schema: u32,
            /// The block's height.
            pub height: $crate::values::Height,
            /// The block's id.
            pub block_id: $crate::values::Id,
            /// The block's time, in Unix seconds.
            pub time: i64,
            $($(#[$field_meta])* pub $field: $field_type,)*
            $($(
                $(#[$optional_meta])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $optional: Option<$optional_type>,
            )*)?
        }

        impl $crate::streams::record::sealed::Sealed for $name {
            const ORDER: $crate::streams::ChainOrder = $crate::streams::ChainOrder::by(&[$((
                $crate::streams::position_of::<Self>(stringify!($sorted)),
                <$sorted_type as $crate::values::Token>::rank,
            )),*]);

            const FIELDS: &'static [&'static str] = &[
                "schema", "height", "block_id", "time", $(stringify!($field),)* $($(stringify!($optional),)*)?
            ];

            fn spell_token(name: &str, text: &str) -> Result<String, String> {
                use $crate::values::Token;
                let blank = Self::default();
                match name {
                    $(stringify!($token) => blank.$token.respell(text),)*
                    _ => blank.height.respell(text),
                }
            }

            fn with_values(&self, take: impl FnOnce(&[$crate::values::FieldValue<'_>])) {
                use $crate::values::Field;
                take(&[
                    self.schema.value(), self.height.value(), self.block_id.value(), self.time.value(),
                    $(self.$field.value(),)* $($(self.$optional.value(),)*)?
                ]);
            }
        }

        impl $crate::streams::Record for $name {
            const STREAM: &'static str = $stream;
            const REVISION: u32 = $revision;
            const TOKENS: &'static [&'static str] = &["height" $(, stringify!($token))*];

            fn key(&self) -> String {
                use $crate::values::Token;
                let mut key = String::with_capacity(Self::TOKENS.len() * 40);
                self.height.push_to(&mut key);
                $(
                    key.push('.');
                    self.$token.push_to(&mut key);
                )*
                key
            }
        }

        #[allow(clippy::wrong_self_convention, reason = "`from` and `to` are tokens")]
        impl $crate::streams::Filter<$name> {
            $(
                #[doc = concat!("Only records with this `", stringify!($filtered), "`.")]
                pub fn $method(self, $filtered: $filtered_type) -> Self {
                    self.$set_method([$filtered])
                }

                #[doc = concat!("Only records whose `", stringify!($filtered), "` is one of these.")]
                pub fn $set_method(self, values: impl IntoIterator<Item = $filtered_type>) -> Self {
                    let position =
                        const { $crate::streams::position_of::<$name>(stringify!($filtered)) };
                    self.with(position, values)
                }
            )*
        }

        #[cfg(feature = "publisher")]
        impl $name {
            /// A record with only the fields that come from its block.
            fn in_block(block: &$crate::chain::Block) -> Self {
                Self {
                    schema: $revision,
                    height: block.height,
                    block_id: block.id,
                    time: block.time,
                    ..Self::default()
                }
            }
        }
    };
}

pub(crate) use record;
