//! The time of day.

/// Unix seconds.
pub fn now() -> u64 {
    #[cfg(feature = "internals")]
    if let Some(origin) = VIRTUAL_ORIGIN.get() {
        return origin.elapsed().as_secs();
    }
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

#[cfg(feature = "internals")]
thread_local! {
    static VIRTUAL_ORIGIN: std::cell::Cell<Option<tokio::time::Instant>> = const { std::cell::Cell::new(None) };
}

/// Makes this thread's time of day follow tokio's clock, so that a simulation takes the same course every time.
#[cfg(feature = "internals")]
pub fn follow_virtual_time() {
    VIRTUAL_ORIGIN.set(Some(tokio::time::Instant::now()));
}
