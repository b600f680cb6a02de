//! The one policy for trying again.

use std::fmt::Display;
use std::time::Duration;

/// The pauses between tries of one thing. They double from 50 ms up to a ceiling, and each is shortened
/// by up to a quarter at random, so that clients which failed together do not come back together.
#[derive(Debug)]
pub struct Retry {
    next: Duration,
    ceiling: Duration,
    last_problem: Option<String>,
}

impl Retry {
    const FIRST: Duration = Duration::from_millis(50);

    pub fn up_to(ceiling: Duration) -> Self {
        Self { next: Self::FIRST.min(ceiling), ceiling, last_problem: None }
    }

    /// The next pause, for a caller that has more to do than sleep.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.ceiling);
        pause.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    /// The pause before a try, counted from 1, for a library that keeps the count itself.
    pub fn pause_before(attempt: usize, ceiling: Duration) -> Duration {
        let mut retry = Self::up_to(ceiling);
        (1..attempt.min(32)).map(|_| retry.pause()).last().unwrap_or_default()
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.pause()).await;
    }

    /// Logs the problem, unless it is the same as the last, and waits.
    pub async fn warn_and_wait(&mut self, problem: impl Display) {
        let problem = problem.to_string();
        if self.last_problem.as_ref() != Some(&problem) {
            tracing::warn!("{problem}; trying again");
            self.last_problem = Some(problem);
        }
        self.wait().await;
    }

    /// Starts again with short pauses, after a success. Returns whether a problem had been logged.
    pub fn reset(&mut self) -> bool {
        std::mem::replace(self, Self::up_to(self.ceiling)).last_problem.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_ceiling_and_differ_between_clients() {
        let pauses = || {
            let mut retry = Retry::up_to(Duration::from_millis(300));
            [(); 5].map(|()| retry.pause())
        };
        fastrand::seed(1);
        for (pause, full_ms) in pauses().into_iter().zip([50, 100, 200, 300, 300]) {
            let full = Duration::from_millis(full_ms);
            assert!((full * 3 / 4..=full).contains(&pause), "{pause:?} for {full:?}");
        }
        assert_ne!(pauses(), pauses());
    }
}
