//! Why the archive did not do what was asked.

use crate::util::Failure;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Try again later. A write may or may not have landed.
    #[error("the archive's store: {0}")]
    Unavailable(#[source] Failure),
    /// `path` is within the stream's folder.
    #[error("the archive's file {path} is damaged or missing")]
    Damaged { path: String },
    /// Trying again cannot help.
    #[error("{0}")]
    Unusable(#[source] Failure),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whether the store has answered, and does not let this login in.
    pub fn is_refusal(&self) -> bool {
        use object_store::Error::{PermissionDenied, Unauthenticated};
        let Self::Unavailable(Failure { source: Some(source), .. }) = self else { return false };
        matches!(source.downcast_ref(), Some(PermissionDenied { .. } | Unauthenticated { .. }))
    }

    pub(super) fn damaged(path: &str) -> Self {
        Self::Damaged { path: path.to_owned() }
    }

    pub(super) fn unusable(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Unusable(Failure::of(source))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Unavailable(failure)
    }
}
