//! `fuelcast health`: a probe for images that have no HTTP client.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use crate::app::{self, Settings};
use crate::telemetry::http::DEFAULT_HTTP_ADDR;
use crate::util::text::cause_chain;

const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn command() -> anyhow::Result<ExitCode> {
    // A running publisher outlives a broken ENV_FILE, so its probe must too.
    let mut own = app::environment();
    own.retain(|name, _| name == "HTTP_ADDR");
    let settings = super::settings().or_else(|_| Settings::load(own))?;
    let address = match settings.http_addr.unwrap_or(DEFAULT_HTTP_ADDR) {
        SocketAddr::V4(any) if any.ip().is_unspecified() => {
            (Ipv4Addr::LOCALHOST, any.port()).into()
        }
        SocketAddr::V6(any) if any.ip().is_unspecified() => {
            (Ipv6Addr::LOCALHOST, any.port()).into()
        }
        address => address,
    };
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
    match http
        .get(format!("http://{address}/healthz"))
        .send()
        .await
        .and_then(reqwest::Response::error_for_status)
    {
        Ok(_) => Ok(ExitCode::SUCCESS),
        Err(error) => {
            tracing::error!("the publisher does not answer: {}", cause_chain(&error));
            // Docker reserves 2.
            Ok(ExitCode::FAILURE)
        }
    }
}
