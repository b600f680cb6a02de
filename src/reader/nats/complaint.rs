//! What a NATS server says is wrong outside of any answer.
//!
//! It refuses a permission, a size or a login only in a message of its own. The request that it meant just
//! gets no answer, so that message is kept for whoever then waits in vain.

use std::fmt;

use async_nats::{ClientError, ConnectErrorKind, Event, ServerError};

use crate::util::text::excerpt;

/// How the protocol's `-ERR` lines begin. They have no code.
const PUBLISH_REFUSED: &str = "Permissions Violation for Publish";
const SUBSCRIPTION_REFUSED: &str = "Permissions Violation for Subscription";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Complaint {
    PublishForbidden(String),
    SubscriptionForbidden(String),
    /// A reconnection was refused for its credentials.
    LoginRefused(String),
    Other(String),
}

impl Complaint {
    pub(super) fn of(event: &Event) -> Option<Self> {
        match event {
            Event::ServerError(error @ ServerError::Other(line))
                if line.starts_with(PUBLISH_REFUSED) =>
            {
                Some(Self::PublishForbidden(excerpt(&error.to_string())))
            }
            Event::ServerError(error @ ServerError::Other(line))
                if line.starts_with(SUBSCRIPTION_REFUSED) =>
            {
                Some(Self::SubscriptionForbidden(excerpt(&error.to_string())))
            }
            Event::ServerError(error) => Some(Self::Other(excerpt(&error.to_string()))),
            // async-nats passes on only the name of a failed reconnection's kind.
            Event::ClientError(error @ ClientError::Other(kind)) => {
                [ConnectErrorKind::AuthorizationViolation, ConnectErrorKind::Authentication]
                    .iter()
                    .any(|refusal| refusal.to_string() == *kind)
                    .then(|| Self::LoginRefused(error.to_string()))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PublishForbidden(words) | Self::Other(words) => f.write_str(words),
            Self::SubscriptionForbidden(words) => {
                write!(f, "{words}. If that is an inbox, set NATS_INBOX_PREFIX to this user's own")
            }
            Self::LoginRefused(words) => {
                write!(f, "it no longer lets this user in: {words}. Renew the credentials")
            }
        }
    }
}
