//! Connects to NATS.

use std::time::Duration;

use async_nats::{ConnectErrorKind, ConnectOptions, Event};
use percent_encoding::percent_decode_str;
use tracing::{debug, info, warn};
use url::Url;

use super::Api;
use crate::reader::{Result, StoreError};
use crate::text::cause_chain;
use crate::urls::without_secrets;

/// A server that hangs is left after three pings without an answer.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const MAX_RECONNECT_PAUSE: Duration = Duration::from_millis(500);

impl Api {
    /// Makes one attempt. Once it has succeeded, the connection is restored for ever.
    pub async fn connect(urls: &[Url]) -> Result<Self> {
        let mut options = ConnectOptions::new()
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
        if let Some(url) = urls.iter().find(|url| !url.username().is_empty()) {
            let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
            options = match url.password() {
                Some(password) => {
                    options.user_and_password(decoded(url.username()), decoded(password))
                }
                None => options.token(decoded(url.username())),
            };
        }
        let servers: Vec<String> = urls.iter().map(without_secrets).collect();
        let client = options.connect(&servers).await.map_err(|error| {
            let problem =
                format!("cannot connect to {}: {}", servers.join(", "), cause_chain(&error));
            match error.kind() {
                ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
                    StoreError::Unusable(format!("{problem}. Check the credentials in NATS_URL"))
                }
                _ => StoreError::Unavailable(problem),
            }
        })?;
        Ok(Self { client })
    }
}
