//! The real republisher over an in-memory store and chain, on a virtual clock, with seeded faults.
//!
//! `SIMULATION_SEED=n` runs one seed with its log, `SIMULATION_SEEDS=n` sets how many are run, and
//! `SIMULATION_FIRST=n` where they start. With `SIMULATION_ARCHIVE=0` none has an archive, which is quicker.

mod asker;
mod chain;
mod consumer;
mod disk;
mod instance;
mod job_rules;
mod list_consumer;
mod log;
mod pages;
mod promise;
mod question;
mod scenario;
mod sources;
pub mod store;

use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::number_in;

/// Returns a digest of everything that was written, and when.
fn run(seed: u64) -> u64 {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(scenario::run(seed)).unwrap_or_else(|broken| {
        panic!("{broken}\nRun it again with: SIMULATION_SEED={seed} scripts/test simulation::the_promise")
    })
}

#[test]
fn the_promise_holds_for_every_seed() {
    if let Some(seed) = number_in("SIMULATION_SEED") {
        let log = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .without_time()
            .with_target(false);
        tracing::subscriber::with_default(log.with_test_writer().finish(), || run(seed));
        return;
    }
    let (first, seeds) =
        (number_in("SIMULATION_FIRST").unwrap_or(0), number_in("SIMULATION_SEEDS").unwrap_or(200));
    let (next, failed) = (AtomicU64::new(0), parking_lot::Mutex::new(Vec::new()));
    // It goes on past a failure, so that a long run finds all that it can.
    let work = || {
        while let done = next.fetch_add(1, Ordering::Relaxed)
            && done < seeds
        {
            if std::panic::catch_unwind(|| run(first + done)).is_err() {
                failed.lock().push(first + done);
            }
            if (done + 1).is_multiple_of(10_000) {
                eprintln!("{} of {seeds} seeds, {} failed", done + 1, failed.lock().len());
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner();
    assert!(failed.is_empty(), "{} of {seeds} seeds failed: {failed:?}", failed.len());
}

#[test]
fn a_seed_always_takes_the_same_course() {
    let digests: Vec<u64> = (0..10).map(run).collect();
    assert_eq!(digests, (0..10).map(run).collect::<Vec<_>>());
    assert_ne!(digests[0], digests[1]);
}
