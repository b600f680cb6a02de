//! How a value is spelt as one token of a key.

use std::fmt::Write;

use super::{Id, U64};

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

    /// Where the token, as it is spelt, sorts among its kind. `None` if chain order cannot go by it.
    fn rank(_text: &str) -> Option<u32> {
        None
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

            fn rank(text: &str) -> Option<u32> {
                text.parse().ok()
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
