//! Finds how many requests a second a node's gateway allows, and keeps just below that.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const SECOND: Duration = Duration::from_secs(1);

/// A lone refusal of an idle process says little, so the search starts no lower than this.
const MIN_FIRST_RATE: f64 = 50.0;
const MAX_RATE: f64 = 5_000.0;

/// What a refusal leaves of the rate, and what it leaves if less than half of the requests got through.
const STEP_DOWN: f64 = 0.95;
const LONG_STEP_DOWN: f64 = 0.7;

/// The rate grows back by a twentieth in half a minute, and fiftyfold in five, in case the limit is gone.
const GROWTH_TIME: Duration = Duration::from_secs(140);

/// Spaces one node's requests. Until it first answers with HTTP 429, nothing waits.
pub struct Pace {
    limit: Mutex<Limit>,
    /// Requests that can wait line up here, so that only one of them is ever before an urgent one.
    unhurried: tokio::sync::Mutex<()>,
    next_turn: tokio::sync::Mutex<Instant>,
}

#[derive(Default)]
struct Limit {
    /// When the rate was last lowered, and to how many requests a second.
    lowered: Option<(Instant, f64)>,
    /// When the requests of the last second were let through.
    accepted: VecDeque<Instant>,
}

impl Limit {
    fn rate(&self) -> Option<f64> {
        let (since, rate) = self.lowered?;
        Some(rate * since.elapsed().div_duration_f64(GROWTH_TIME).powi(2).exp())
            .filter(|rate| *rate < MAX_RATE)
    }
}

impl Pace {
    pub fn unlimited() -> Self {
        Self {
            limit: Mutex::default(),
            unhurried: Default::default(),
            next_turn: Instant::now().into(),
        }
    }

    /// The time between two requests.
    pub fn interval(&self) -> Duration {
        self.limit.lock().rate().map_or(Duration::ZERO, |rate| SECOND.div_f64(rate))
    }

    /// Returns when the request may be sent. Cancel safe.
    pub async fn wait_turn(&self, is_urgent: bool) {
        if self.interval().is_zero() {
            return;
        }
        let _in_line = if is_urgent { None } else { Some(self.unhurried.lock().await) };
        let mut next_turn = self.next_turn.lock().await;
        let turn = (*next_turn).max(Instant::now());
        sleep_until(turn).await;
        *next_turn = turn + self.interval();
    }

    pub fn note_accepted(&self) {
        let accepted = &mut self.limit.lock().accepted;
        accepted.drain(..accepted.partition_point(|at| at.elapsed() >= SECOND));
        accepted.push_back(Instant::now());
    }

    pub fn note_refused(&self, sent_at: Instant) {
        let mut limit = self.limit.lock();
        // A node that refuses everything has run out of something else, and no rate would suit it.
        let is_news =
            |(since, _)| sent_at >= since && limit.accepted.back().is_some_and(|at| *at >= since);
        if !limit.lowered.is_none_or(is_news) {
            return;
        }
        let got_through = limit.accepted.iter().filter(|at| at.elapsed() < SECOND).count() as f64;
        let rate = match limit.rate() {
            None => got_through.clamp(MIN_FIRST_RATE, MAX_RATE * STEP_DOWN),
            Some(rate) if got_through + 1.0 < rate / 2.0 => rate * LONG_STEP_DOWN,
            Some(rate) => rate * STEP_DOWN,
        };
        limit.lowered = Some((Instant::now(), rate.max(1.0 / 60.0)));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    /// The share of the allowed requests that 32 eager callers get through in ten minutes, and the share of
    /// theirs that are refused. `allows` is asked with the seconds since the start.
    async fn shares(allowed: f64, pause: Duration, allows: impl FnMut(f64) -> bool) -> (f64, f64) {
        let (pace, allows, started) = (Pace::unlimited(), Mutex::new(allows), Instant::now());
        let (counts, quiet_until) = (Mutex::new([0.0, 0.0]), Mutex::new(started));
        let caller = async |_| loop {
            pace.wait_turn(false).await;
            let (sent_at, quiet) = (Instant::now(), *quiet_until.lock());
            if quiet > sent_at {
                sleep_until(quiet).await;
                continue;
            }
            let is_allowed = allows.lock()(started.elapsed().as_secs_f64());
            sleep(Duration::from_millis(30)).await;
            counts.lock()[usize::from(is_allowed)] += 1.0;
            if is_allowed {
                pace.note_accepted();
            } else {
                pace.note_refused(sent_at);
                *quiet_until.lock() = Instant::now() + pause;
            }
        };
        let _ = timeout(SECOND * 600, futures::future::join_all((0..32).map(caller))).await;
        let [refused, accepted] = *counts.lock();
        (accepted / (allowed * 600.0), refused / (accepted + refused))
    }

    #[tokio::test(start_paused = true)]
    async fn it_gets_nine_tenths_of_what_each_kind_of_limiter_allows() {
        for (rate, pause) in
            [5.0, 10.0, 20.0].into_iter().flat_map(|rate| [(rate, Duration::ZERO), (rate, SECOND)])
        {
            for burst in [1.0, rate, 10.0 * rate] {
                let (mut tokens, mut last) = (burst, 0.0);
                let bucket = move |now: f64| {
                    tokens =
                        f64::min(burst, tokens + (now - std::mem::replace(&mut last, now)) * rate);
                    (tokens >= 1.0).then(|| tokens -= 1.0).is_some()
                };
                let (used, refused) = shares(rate, pause, bucket).await;
                assert!(
                    used >= 0.9 && refused < 0.25,
                    "{rate}/s, burst {burst}, {pause:?}: {used} {refused}"
                );
            }
            let (mut window, mut count) = (0.0, 0.0);
            let per_second = move |now: f64| {
                count = if std::mem::replace(&mut window, now.floor()) == window {
                    count + 1.0
                } else {
                    1.0
                };
                count <= rate
            };
            let (used, refused) = shares(rate, pause, per_second).await;
            assert!(
                used >= 0.9 && refused < 0.25,
                "{rate}/s by the second, {pause:?}: {used} {refused}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_that_answers_429_does_not_slow_it_for_good() {
        let pace = Pace::unlimited();
        for _ in 0..1_000 {
            pace.note_refused(Instant::now());
        }
        assert_eq!(pace.interval(), Duration::from_millis(20));
        sleep(SECOND * 310).await;
        assert_eq!(pace.interval(), Duration::ZERO);
    }
}
