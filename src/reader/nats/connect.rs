//! Connects to NATS.

use std::time::Duration;

use async_nats::{ConnectErrorKind, Event};

use tracing::{debug, info, warn};
use url::Url;

use super::{Access, Api};
use crate::reader::{Result, StoreError};
use crate::util::text::cause_chain;
use crate::util::urls::without_secrets;
use crate::util::{Failure, Retry};

/// A server that hangs is left after three pings without an answer.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const MAX_RECONNECT_PAUSE: Duration = Duration::from_millis(500);

impl Api {
    /// Makes one attempt. Once it has succeeded, the connection is restored for ever.
    pub async fn connect(urls: &[Url], access: &Access) -> Result<Self> {
        let options = access
            .options(urls)
            .map_err(StoreError::unusable)?
            .name("fuelcast")
            .ping_interval(PING_INTERVAL)
            .max_reconnects(None)
            .reconnect_delay_callback(|tries| Retry::pause_before(tries, MAX_RECONNECT_PAUSE))
            .event_callback(async |event| match event {
                Event::Connected => info!("connected to NATS"),
                Event::Disconnected => warn!("the connection to NATS is lost"),
                Event::ServerError(error) => warn!("NATS: {error}"),
                event => debug!("NATS: {event}"),
            });
        let servers: Vec<String> = urls.iter().map(without_secrets).collect();
        let client = options.connect(&servers).await.map_err(|error| {
            let problem =
                format!("cannot connect to {}: {}", servers.join(", "), cause_chain(&error));
            match error.kind() {
                ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
                    StoreError::unusable(Failure::caused_by(
                        format!("{problem}. Check the credentials"),
                        error,
                    ))
                }
                _ if ["certificate", "Certificate"].iter().any(|word| problem.contains(word)) => {
                    let advice = "Check NATS_CA, NATS_CERT and NATS_KEY";
                    StoreError::unusable(Failure::caused_by(format!("{problem}. {advice}"), error))
                }
                _ => StoreError::unavailable(Failure::caused_by(problem, error)),
            }
        })?;
        Ok(Self { client, domain: access.domain.as_deref().map(Into::into) })
    }
}
