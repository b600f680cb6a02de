//! Typed filters, which become the NATS wildcard that the server applies. `record!` makes their methods.

use std::marker::PhantomData;

use super::Record;
use crate::values::Token;

/// Which records of a stream are wanted. Each method narrows it by one token of the stream's key.
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter<R> {
    tokens: Vec<String>,
    record: PhantomData<fn() -> R>,
}

impl<R: Record> Filter<R> {
    /// Every record of the stream.
    pub fn all() -> Self {
        Self { tokens: vec!["*".into(); R::TOKENS.len()], record: PhantomData }
    }

    /// The filter as a wildcard over keys, such as `*.*.*.address.0x…`.
    pub fn pattern(&self) -> String {
        self.tokens.join(".")
    }

    pub(super) fn with(mut self, position: usize, value: &impl Token) -> Self {
        self.tokens[position] = value.spelt();
        self
    }
}
