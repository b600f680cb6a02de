//! Pauses between tries.

use std::time::Duration;

/// Doubles from 50 ms up to a ceiling.
#[derive(Debug)]
pub struct Backoff {
    next: Duration,
    ceiling: Duration,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(50);

    pub fn up_to(ceiling: Duration) -> Self {
        Self { next: Self::FIRST, ceiling }
    }

    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.ceiling);
        pause
    }

    pub fn reset(&mut self) {
        self.next = Self::FIRST;
    }
}
