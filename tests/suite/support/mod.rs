//! What the tests share.

pub mod api;
pub mod buckets;
pub mod distance;
pub mod gateway;
pub mod large_archive;
pub mod nats;
pub mod node;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod received;
pub mod rig;
pub mod s3;
pub mod sdk;
pub mod seaweedfs;
pub mod services;
pub mod sql;

use std::time::{Duration, Instant};

/// Only ever reached by a failing test, so it allows for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

thread_local! {
    /// Said again after each process's log, since a report may keep only the end of a test's output.
    pub static GAVE_UP: std::cell::RefCell<String> = const { std::cell::RefCell::new(String::new()) };
}

/// For plain HTTP on this machine.
pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// Waits until `probe` has an answer.
pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = probe().await {
            return answer;
        }
        if Instant::now() >= deadline {
            GAVE_UP.set(format!("gave up waiting for {what}"));
            panic!("gave up waiting for {what}");
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Waits until `condition` holds.
pub async fn until_true(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    until(what, async || condition().await.then_some(())).await;
}

/// The number in an environment variable, if that is set.
pub fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}
