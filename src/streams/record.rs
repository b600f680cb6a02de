//! What all record types share: their first fields, and how a key is spelt.

use std::fmt::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::values::{Id, U64};
use crate::versions::Schema;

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
    crate::versions::describe::<R>(R::REVISION, R::TOKENS)
}

pub mod sealed {
    pub trait Sealed: schemars::JsonSchema {
        /// Text as the token `name` is spelt in keys. The error says what is allowed.
        fn spell_token(name: &str, text: &str) -> Result<String, String>;
    }
}

/// A field that can be part of a key.
pub(crate) trait Token: Sized {
    fn push_to(&self, key: &mut String);

    /// The error says what is allowed.
    fn parse(text: &str) -> Result<Self, String>;

    fn spelt(&self) -> String {
        let mut text = String::new();
        self.push_to(&mut text);
        text
    }

    /// The receiver only names the type.
    fn respell(&self, text: &str) -> Result<String, String> {
        Self::parse(text).map(|token| token.spelt())
    }
}

impl Token for Id {
    fn push_to(&self, key: &mut String) {
        self.with_text(|text| key.push_str(text));
    }

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "64 hex digits, with or without 0x".into())
    }
}

macro_rules! decimal_tokens {
    ($($number:ty),*) => {$(
        impl Token for $number {
            fn push_to(&self, key: &mut String) {
                // Writing to a `String` cannot fail.
                let _ = write!(key, "{self}");
            }

            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| "a decimal number".into())
            }
        }
    )*};
}
decimal_tokens!(u32, U64);

impl<T: Token> Token for Option<T> {
    fn push_to(&self, key: &mut String) {
        match self {
            Some(token) => token.push_to(key),
            None => key.push('_'),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text == "_" { Ok(None) } else { T::parse(text).map(Some) }
    }
}

/// Sorts the keys of one height into chain order: by transaction, spent before created, then by index.
pub(crate) fn chain_order(key: &str) -> (Option<u32>, bool, Option<u32>, &str) {
    let mut tokens = key.split('.');
    let number = |token: Option<&str>| token.and_then(|token| token.parse().ok());
    let (tx_index, index) = (number(tokens.nth(1)), number(tokens.nth(1)));
    (tx_index, tokens.next() == Some("created"), index, key)
}

/// Declares a stream's record type. `key` lists the fields that follow the height in its key.
/// `revision` rises with every change of the fields, and `fuelcast schema check` says when.
/// Fields under `optional` belong to some kinds only, and are left out of the others' JSON.
macro_rules! record {
    (
        $(#[$meta:meta])*
        $name:ident in $stream:literal, revision $revision:literal, key($($token:ident),*) {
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
            fn spell_token(name: &str, text: &str) -> Result<String, String> {
                use $crate::streams::record::Token;
                let blank = Self::default();
                match name {
                    $(stringify!($token) => blank.$token.respell(text),)*
                    _ => blank.height.respell(text),
                }
            }
        }

        impl $crate::streams::Record for $name {
            const STREAM: &'static str = $stream;
            const REVISION: u32 = $revision;
            const TOKENS: &'static [&'static str] = &["height" $(, stringify!($token))*];

            fn key(&self) -> String {
                use $crate::streams::record::Token;
                let mut key = String::with_capacity(Self::TOKENS.len() * 40);
                self.height.push_to(&mut key);
                $(
                    key.push('.');
                    self.$token.push_to(&mut key);
                )*
                key
            }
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

/// Declares a set of names that appear in keys and values.
macro_rules! kinds {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash,
            serde::Serialize, serde::Deserialize,
        )]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("`", $text, "`")] #[serde(rename = $text)] $variant,)*
            /// A name that is newer than this build. It is never published.
            #[default]
            #[serde(rename = "unknown", other)]
            Unknown,
        }

        impl $name {
            /// Every name that this build can publish.
            pub const NAMES: &'static [&'static str] = &[$($text),*];

            /// The name as keys and values spell it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Unknown => "unknown",
                }
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({
                    "type": "string",
                    $crate::versions::KINDS_KEYWORD: Self::NAMES,
                })
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl $crate::streams::record::Token for $name {
            fn push_to(&self, key: &mut String) {
                key.push_str(self.as_str());
            }

            fn parse(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(Self::NAMES.join(", ")),
                }
            }
        }
    };
}

pub(crate) use {kinds, record};

kinds! {
    /// How a transaction ended.
    Status {
        Success = "success",
        Failure = "failure",
    }
}
