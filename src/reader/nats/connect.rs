//! Connects to NATS.

use std::time::Duration;

use async_nats::{ConnectErrorKind, Event};

use tokio::time::Instant;
use tracing::{debug, info, warn};
use url::{Position, Url};

use super::api::Complaint;
use super::{Access, Api};
use crate::reader::{Result, StoreError};
use crate::util::text::{cause_chain, excerpt};
use crate::util::urls::without_secrets;
use crate::util::{Failure, Retry};

/// A server that hangs is left after three pings without an answer.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const MAX_RECONNECT_PAUSE: Duration = Duration::from_millis(500);

impl Api {
    /// Makes one attempt. Once it has succeeded, the connection is restored for ever.
    pub async fn connect(urls: &[Url], access: &Access) -> Result<Self> {
        let complaint = Complaint::default();
        let noted = complaint.clone();
        let options = access
            .options(urls)
            .map_err(StoreError::unusable)?
            .name("fuelcast")
            .ping_interval(PING_INTERVAL)
            .max_reconnects(None)
            .reconnect_delay_callback(|tries| Retry::pause_before(tries, MAX_RECONNECT_PAUSE))
            .event_callback(move |event| {
                note(event, &noted);
                std::future::ready(())
            });
        let servers: Vec<String> = urls.iter().map(without_secrets).collect();
        // A gateway may route a WebSocket by its path, which is not shown.
        let addresses = servers
            .iter()
            .zip(urls)
            .map(|(server, url)| format!("{server}{}", &url[Position::BeforePath..]));
        let client = options.connect(addresses.collect::<Vec<_>>()).await.map_err(|error| {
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
                ConnectErrorKind::TimedOut if access.tls_first.is_none() => {
                    let advice = "If the server has `handshake_first`, set NATS_TLS_FIRST=true";
                    StoreError::unavailable(Failure::caused_by(
                        format!("{problem}. {advice}"),
                        error,
                    ))
                }
                _ => StoreError::unavailable(Failure::caused_by(problem, error)),
            }
        })?;
        Ok(Self { complaint, ..Self::over(client, access.domain.as_deref()) })
    }
}

fn note(event: Event, complaint: &Complaint) {
    let problem = match event {
        Event::Connected => return info!("connected to NATS"),
        Event::Disconnected => return warn!("the connection to NATS is lost"),
        Event::ServerError(error) => excerpt(&error.to_string()),
        Event::ClientError(error) if error.to_string().to_lowercase().contains("auth") => {
            format!("it no longer lets this user in: {error}. Renew the credentials")
        }
        event => return debug!("NATS: {event}"),
    };
    if complaint
        .lock()
        .replace((Instant::now(), problem.clone()))
        .is_none_or(|(_, last)| last != problem)
    {
        warn!("NATS: {problem}");
    }
}
