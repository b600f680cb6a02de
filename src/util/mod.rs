//! What any program needs, with no knowledge of Fuel or NATS.

pub mod clock;
#[cfg(feature = "publisher")]
pub mod dates;
mod failure;
pub mod files;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "publisher")]
pub mod json;
pub mod packed;
mod retry;
pub mod text;
pub mod urls;

pub use self::failure::{Failure, SharedError};
pub use self::retry::Retry;

/// A name that no other job, request, owner or process has.
pub fn unique_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    // `RandomState` is keyed by the operating system's generator.
    format!("{:016x}", RandomState::new().hash_one(std::time::SystemTime::now()))
}

/// Checking all of it for UTF-8 at once is quicker than the parser's check of each string.
pub fn parse_json<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(json).map_err(serde::de::Error::custom)?)
}

/// Seeded, so that a failure comes back on the next run.
#[cfg(test)]
pub fn property_config() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 512,
        rng_seed: proptest::test_runner::RngSeed::Fixed(2026),
        failure_persistence: None,
        ..Default::default()
    }
}
