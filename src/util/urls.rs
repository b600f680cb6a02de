//! Reads URLs from settings, and shows them without their secrets.

use url::Url;

use crate::util::text::excerpt;

/// Comma-separated URLs. The error shows the text and says what is allowed.
pub fn list(text: &str, parse: fn(&str) -> Result<Url, String>) -> Result<Vec<Url>, String> {
    let mut parts: Vec<&str> =
        text.split(',').map(str::trim).filter(|part| !part.is_empty()).collect();
    if parts.is_empty() {
        parts.push(text);
    }
    // A comma may have cut a password in two, so the text is masked as a whole.
    let complaint =
        |allowed| format!("{} is not valid. Allowed: {allowed}", excerpt(&masked(text)));
    parts.into_iter().map(parse).collect::<Result<_, _>>().map_err(complaint)
}

/// Text that was meant as URLs, without what may be credentials.
fn masked(text: &str) -> String {
    let (scheme, rest) = text.split_at(text.find("://").map_or(0, |at| at + 3));
    let (user, rest) = rest.rsplit_once('@').map_or(("", rest), |(_, rest)| ("…@", rest));
    let (rest, query) = rest.split_once('?').map_or((rest, ""), |(rest, _)| (rest, "?…"));
    format!("{scheme}{user}{rest}{query}")
}

/// A URL with one of these schemes, or with none, which stands for the first.
pub fn with_scheme(text: &str, schemes: &[&str]) -> Option<Url> {
    let whole =
        if text.contains("://") { text.to_owned() } else { format!("{}://{text}", schemes[0]) };
    let url = Url::parse(&whole).ok()?;
    (schemes.contains(&url.scheme()) && url.has_host() && !text.contains(char::is_whitespace))
        .then_some(url)
}

pub fn nats(text: &str) -> Result<Url, String> {
    let allowed = "a nats://, tls://, ws:// or wss:// URL such as nats://127.0.0.1:4222, or several with commas between";
    with_scheme(text, &["nats", "tls", "ws", "wss"]).ok_or(allowed.into())
}

/// The URL of a `fuelcast serve`.
pub fn service(text: &str) -> Result<Url, String> {
    let allowed = "a service's http:// or https:// URL, such as http://127.0.0.1:8090";
    with_scheme(text, &["http", "https"]).filter(|_| text.contains("://")).ok_or(allowed.into())
}

/// A URL's scheme, host and port. Providers put keys in the user name, the path and the query.
pub fn without_secrets(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}", url.scheme(), url.host_str().unwrap_or_default())
}
