//! Typed filters. `record!` makes their methods.

use std::marker::PhantomData;
use std::sync::Arc;

use super::Record;
use crate::layout::{Allowed, Pattern};
use crate::values::Token;

/// Which records of a stream are wanted. Each method narrows it by one token of the stream's key, to one
/// value or to any of a set. A later call for the same token replaces the earlier.
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter<R> {
    tokens: Vec<Allowed>,
    record: PhantomData<fn() -> R>,
}

impl<R: Record> Filter<R> {
    /// Every record of the stream.
    pub fn all() -> Self {
        Self { tokens: vec![None; R::TOKENS.len()], record: PhantomData }
    }

    /// The filter as a wildcard over keys, such as `*.*.*.address.0x…`. A set's values have commas between
    /// them, which NATS itself does not take.
    pub fn pattern(&self) -> String {
        self.keys().to_string()
    }

    pub(crate) fn keys(&self) -> Pattern {
        Pattern::new(self.tokens.clone())
    }

    pub(super) fn with(
        mut self,
        position: usize,
        values: impl IntoIterator<Item = impl Token>,
    ) -> Self {
        self.tokens[position] = Some(Arc::new(values.into_iter().map(|it| it.spelt()).collect()));
        self
    }
}
