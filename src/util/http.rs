//! What every HTTP client here has in common.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use url::{Host, Url};

const MAX_HEADERS: usize = 32;

/// A `Retry-After` beyond this is taken for a mistake.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// A client that sends `headers` with each request to `url`.
pub fn client_for(url: &Url, headers: &HeaderMap) -> reqwest::ClientBuilder {
    let mut http = reqwest::Client::builder()
        .user_agent(concat!("fuelcast/", env!("CARGO_PKG_VERSION")))
        .default_headers(headers.clone())
        // reqwest would drop the body at a 301 or 302, and pass most headers on to any other host.
        .redirect(reqwest::redirect::Policy::none());
    if url.scheme() == "http" {
        // A machine without CA certificates can still read a plain server.
        http = http.tls_certs_only([]);
    }
    let is_this_machine = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    // A proxy would take the address for its own.
    if is_this_machine { http.no_proxy() } else { http }
}

/// A header whose value is never shown.
pub fn header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    let mut value = HeaderValue::from_str(value.trim()).ok().filter(|value| !value.is_empty())?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

/// Headers as a setting has them. The error says what is allowed.
pub fn headers(text: &str) -> Result<HeaderMap, String> {
    let parse = |line: &str| line.split_once(':').and_then(|(name, value)| header(name, value));
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let headers = (lines.len() <= MAX_HEADERS).then(|| lines.into_iter().map(parse).collect());
    headers
        .flatten()
        .ok_or_else(|| format!("`Name: value`, or up to {MAX_HEADERS} of them on separate lines"))
}

pub fn retry_after(response: &reqwest::Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let pause = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    Some(pause.min(MAX_RETRY_AFTER))
}
