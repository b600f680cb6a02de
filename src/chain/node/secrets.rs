//! Keeps a node's credentials out of its error messages, in which a gateway may repeat them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::header::HeaderMap;
use url::Url;

/// Anything shorter is no secret, and hiding it would garble the message.
const MIN_SECRET_BYTES: usize = 4;

/// Longest first.
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(url: &Url, headers: &HeaderMap) -> Self {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) =
            (decoded(url.username()), decoded(url.password().unwrap_or_default()));
        let mut secrets: Vec<String> =
            url.query_pairs().map(|(_, value)| value.into_owned()).collect();
        if !user.is_empty() {
            secrets.extend([STANDARD.encode(format!("{user}:{password}")), user, password]);
        }
        secrets.extend(url.path().split('/').filter(|part| *part != "graphql").map(str::to_owned));
        let values = headers.values().filter_map(|value| value.to_str().ok());
        secrets.extend(values.filter_map(|value| value.rsplit(' ').next()).map(str::to_owned));
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub fn hidden_in(&self, message: &str) -> String {
        self.0.iter().fold(message.to_owned(), |message, secret| message.replace(secret, "…"))
    }
}
