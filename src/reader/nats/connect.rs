//! Connects to NATS.

use std::error::Error;
use std::io;
use std::time::Duration;

use async_nats::rustls::{self, AlertDescription as Alert};
use async_nats::{ConnectError, ConnectErrorKind, Event};
use tokio::time::Instant;
use tracing::{debug, info, warn};
use url::{Position, Url};

use super::api::LastComplaint;
use super::{Access, Api, Complaint};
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
        let complaint = LastComplaint::default();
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
                _ if is_about_certificates(&error) => {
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

/// Whether either side has refused the other's certificate, or ours cannot be used. Waiting mends neither.
fn is_about_certificates(error: &ConnectError) -> bool {
    let is_refusal = |error: &rustls::Error| {
        matches!(
            error,
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::NoCertificatesPresented
                | rustls::Error::AlertReceived(
                    Alert::BadCertificate
                        | Alert::CertificateExpired
                        | Alert::CertificateRequired
                        | Alert::CertificateRevoked
                        | Alert::CertificateUnknown
                        | Alert::UnknownCA
                        | Alert::UnsupportedCertificate
                )
        )
    };
    let is_no_broken_connection = |error: &&io::Error| error.kind() != io::ErrorKind::UnexpectedEof;
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes
        .filter_map(|cause| {
            cause.downcast_ref::<io::Error>().filter(is_no_broken_connection)?.get_ref()
        })
        .any(|cause| {
            // Within TLS, an error that is not from rustls is about our own files.
            cause.downcast_ref().map_or(error.kind() == ConnectErrorKind::Tls, is_refusal)
        })
}

fn note(event: Event, last: &LastComplaint) {
    let Some(complaint) = Complaint::of(&event) else {
        return match event {
            Event::Connected => info!("connected to NATS"),
            Event::Disconnected => warn!("the connection to NATS is lost"),
            event => debug!("NATS: {event}"),
        };
    };
    let before = last.lock().replace((Instant::now(), complaint.clone()));
    if before.is_none_or(|(_, before)| before != complaint) {
        warn!("NATS: {complaint}");
    }
}
