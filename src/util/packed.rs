//! A value as text that is safe in a URL and a header, for what a client hands back later.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The TypeScript client sends even the longest cursor uncompressed.
const MAX_BYTES: usize = 768 << 10;

pub fn pack(value: &impl Serialize) -> String {
    URL_SAFE_NO_PAD.encode(serde_json::to_vec(value).unwrap_or_default())
}

pub fn unpack<T: DeserializeOwned>(text: &[u8]) -> Option<T> {
    let json = URL_SAFE_NO_PAD.decode(Some(text).filter(|text| text.len() <= MAX_BYTES)?).ok()?;
    serde_json::from_slice(&json).ok()
}
