//! Sets of names, and those that both the chain's model and the records use.

/// In a schema, lists a field's known kinds. It is no `enum`, because a reader must allow for later ones.
pub const KINDS_KEYWORD: &str = "x-kinds";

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
                    $crate::values::KINDS_KEYWORD: Self::NAMES,
                })
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl $crate::values::Field for $name {
            fn value(&self) -> $crate::values::FieldValue<'_> {
                $crate::values::FieldValue::Text(self.as_str())
            }
        }

        impl $crate::values::Token for $name {
            fn push_to(&self, key: &mut String) {
                key.push_str(self.as_str());
            }

            fn parse(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(Self::NAMES.join(", ")),
                }
            }

            fn rank(text: &str) -> Option<u32> {
                (0..).zip(Self::NAMES).find_map(|(rank, name)| (*name == text).then_some(rank))
            }
        }
    };
}

pub(crate) use kinds;

kinds! {
    /// How a transaction ended.
    Status {
        Success = "success",
        Failure = "failure",
    }
}

kinds! {
    /// What the virtual machine did.
    ReceiptKind {
        Call = "call",
        Return = "return",
        ReturnData = "return_data",
        Panic = "panic",
        Revert = "revert",
        Log = "log",
        LogData = "log_data",
        Transfer = "transfer",
        TransferOut = "transfer_out",
        ScriptResult = "script_result",
        MessageOut = "message_out",
        Mint = "mint",
        Burn = "burn",
    }
}
