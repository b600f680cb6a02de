//! Ids, amounts, heights and names: what records and bookkeeping are made of.

#[cfg(feature = "publisher")]
mod asked;
mod field;
mod heights;
mod kinds;
mod order;
#[cfg(feature = "publisher")]
pub mod period;
mod scalars;
mod token;

#[cfg(feature = "publisher")]
pub use self::asked::{AskedEnd, AskedStart};
pub use self::field::{Field, FieldValue};
pub use self::heights::{CoarseRanges, Height, HeightRange, LAST_HEIGHT, NO_HEIGHT, Ranges};
pub(crate) use self::kinds::kinds;
pub use self::kinds::{KINDS_KEYWORD, ReceiptKind, Status};
pub use self::order::Order;
pub use self::scalars::{Hex, Id, ParseValueError, U64};
pub(crate) use self::token::Token;
