//! Keeps a library's typed error behind a message of our own.

use std::error::Error;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::text::cause_chain;

/// What went wrong, in words that are safe to show, and the error that caused it, if there was one.
///
/// The message says all that the source does, without its secrets, so only the message is ever printed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    #[source]
    pub source: Option<SharedError>,
}

impl Failure {
    pub fn caused_by(
        message: impl Into<String>,
        source: impl Error + Send + Sync + 'static,
    ) -> Self {
        Self { message: message.into(), source: Some(SharedError(Arc::new(source))) }
    }

    /// A failure in the source's own words.
    pub fn of(source: impl Error + Send + Sync + 'static) -> Self {
        Self::caused_by(cause_chain(&source), source)
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, source: None }
    }
}

impl From<&str> for Failure {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

/// An error that can be cloned. It is no `Error` itself, so `source()` yields the typed one within.
#[derive(Clone, Debug)]
pub struct SharedError(Arc<dyn Error + Send + Sync>);

impl Deref for SharedError {
    type Target = dyn Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

// It is only ever read.
impl UnwindSafe for SharedError {}
impl RefUnwindSafe for SharedError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_keeps_its_type_and_is_not_printed() {
        let failure =
            Failure::caused_by("cannot log in", std::io::Error::other("password: secret"));
        assert!(failure.source().unwrap().is::<std::io::Error>());
        assert_eq!(cause_chain(&failure), "cannot log in");
    }
}
