//! Why a read has no answer.

use crate::layout::ApiVersion;
use crate::reader::{NoPage, StoreError};
use crate::util::text::printable;
use crate::util::{Failure, SharedError};
use crate::values::{Height, HeightRange};

/// Why the client cannot answer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// NATS or the service is away, or NATS does not let this user read. Trying again may help.
    #[error("{reason}")]
    #[non_exhaustive]
    Unavailable {
        /// What went wrong.
        reason: String,
        #[doc(hidden)]
        #[source]
        source: Option<SharedError>,
    },
    /// An option, key or cursor cannot be used.
    #[error("{reason}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong with it.
        reason: String,
        #[doc(hidden)]
        #[source]
        source: Option<SharedError>,
    },
    /// The stream has no block yet.
    #[error("nothing is published in {bucket}. {advice}")]
    #[non_exhaustive]
    NotPublished {
        /// The bucket that was looked for.
        bucket: String,
        /// What to check, or which versions there are.
        advice: String,
    },
    /// The bucket has lost data, and its publisher has yet to begin the repair. Try again later.
    #[error("{bucket} has lost data, so it cannot answer until its publisher has repaired that")]
    #[non_exhaustive]
    DataLost {
        /// The stream's bucket.
        bucket: String,
    },
    /// The API version's buckets are deleted.
    #[error("{notice}")]
    #[non_exhaustive]
    Retired {
        /// The version.
        version: ApiVersion,
        /// Says so, and names the other versions.
        notice: String,
    },
    /// The newest live version was asked for, and this build can read none.
    #[error("no live API version can be read by this build. {alternatives}")]
    #[non_exhaustive]
    NoLiveVersion {
        /// Names the versions that there are.
        alternatives: String,
    },
    /// The stream starts above the height that was asked for.
    #[error("{bucket} has no block {height}: its lowest height is {first_block}")]
    #[non_exhaustive]
    BelowFirstBlock {
        /// The stream's bucket.
        bucket: String,
        /// The height that was asked for.
        height: Height,
        /// The lowest height that it has.
        first_block: Height,
    },
    /// A job has withdrawn or is rewriting heights that the answer depends on. Try again later.
    #[error("{bucket} {}is republishing {heights}, so it cannot answer until that is done", if *after_loss { "has lost data and " } else { "" })]
    #[non_exhaustive]
    Republishing {
        /// The stream's bucket.
        bucket: String,
        /// The heights that cannot be read.
        heights: HeightRange,
        /// Whether the job mends a loss.
        after_loss: bool,
    },
    /// The archive is still being filled with heights that the answer depends on. Try again later.
    #[error(
        "the archive of {bucket} does not have {heights} yet, so it cannot answer until its backfill is done"
    )]
    #[non_exhaustive]
    Backfilling {
        /// The stream's bucket.
        bucket: String,
        /// The heights that it lacks.
        heights: HeightRange,
    },
    /// One of the streams that the answer needs does not have the block yet. Try again later.
    #[error("{bucket} does not have block {height} yet")]
    #[non_exhaustive]
    NotReached {
        /// The stream's bucket.
        bucket: String,
        /// The block that it lacks.
        height: Height,
    },
    /// What is stored is not a record. A subscription goes on after it.
    #[error("the value of {key} is not a record: {reason}")]
    #[non_exhaustive]
    NotARecord {
        /// Its key, with any control character spelt out.
        key: String,
        /// Why it cannot be read.
        reason: String,
    },
    /// An oversized value is missing or fails its hash. A subscription tries it again.
    #[error(
        "the oversized value of {key} is missing or damaged; `fuelcast verify --repair` stores it again"
    )]
    #[non_exhaustive]
    DamagedValue {
        /// Its record's key.
        key: String,
    },
}

impl Error {
    pub(crate) fn not_published(bucket: String) -> Self {
        Self::NotPublished {
            bucket,
            advice: "Check the NATS URL, the API version and the bucket prefix".into(),
        }
    }

    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid { reason: reason.into(), source: None }
    }

    /// The archive's own answer, if that is the cause.
    pub(crate) fn of_archive(&self) -> Option<&NoPage> {
        let Self::Unavailable { source, .. } = self else { return None };
        source.as_ref()?.downcast_ref()
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let reason = error.to_string();
        match error {
            StoreError::Unusable(Failure { source, .. }) => Self::Invalid { reason, source },
            StoreError::Unavailable(Failure { source, .. })
            | StoreError::ServiceAway(Failure { source, .. }) => {
                Self::Unavailable { reason, source }
            }
            StoreError::Conflict(_) | StoreError::NoBucket(_) => {
                Self::Unavailable { reason, source: None }
            }
        }
    }
}

impl From<NoPage> for Error {
    fn from(error: NoPage) -> Self {
        let reason = printable(&error.to_string());
        Self::Unavailable { reason, source: Failure::of(error).source }
    }
}

/// Why there is no batch.
#[derive(Debug)]
pub enum NotRead {
    /// A job is in the way or came in between, or the streams are on different forks. A read by newer views may
    /// succeed in a moment, and a caller that gives up passes this error on.
    Yet(Error),
    Failed(Error),
}

impl From<Error> for NotRead {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<StoreError> for NotRead {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<NotRead> for Error {
    fn from((NotRead::Yet(error) | NotRead::Failed(error)): NotRead) -> Self {
        error
    }
}
