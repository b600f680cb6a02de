//! Connects to NATS.

use std::time::Duration;

use async_nats::{ConnectErrorKind, Event};

use tracing::{debug, info, warn};
use url::Url;

use super::{Access, Api};
use crate::reader::{Result, StoreError};
use crate::text::cause_chain;
use crate::urls::without_secrets;

/// A server that hangs is left after three pings without an answer.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const MAX_RECONNECT_PAUSE: Duration = Duration::from_millis(500);

impl Api {
    /// Makes one attempt. Once it has succeeded, the connection is restored for ever.
    pub async fn connect(urls: &[Url], access: &Access) -> Result<Self> {
        let options = access
            .options(urls)
            .map_err(StoreError::Unusable)?
            .name("fuelcast")
            .ping_interval(PING_INTERVAL)
            .max_reconnects(None)
            .reconnect_delay_callback(|tries| {
                (Duration::from_millis(50) * tries.min(100) as u32).min(MAX_RECONNECT_PAUSE)
            })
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
                    StoreError::Unusable(format!("{problem}. Check the credentials"))
                }
                _ if ["certificate", "Certificate"].iter().any(|word| problem.contains(word)) => {
                    StoreError::Unusable(format!(
                        "{problem}. Check NATS_CA, NATS_CERT and NATS_KEY"
                    ))
                }
                _ => StoreError::Unavailable(problem),
            }
        })?;
        Ok(Self { client, domain: access.domain.as_deref().map(Into::into) })
    }
}
