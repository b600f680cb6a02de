//! Keeps large filters between requests, so that a client sends its thousands of addresses once and not for each block.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::layout::{MAX_KEY_BYTES, Pattern};
use crate::serve::limits::{Allowance, Held, RequestSize, Resource};
use crate::serve::problem::{Code, Problem};

/// How long a filter is kept after its last use.
const LINGER: Duration = Duration::from_secs(30);
/// No key has more.
const MAX_TOKENS: usize = 64;

/// A filter that is in use. A large one counts against the share of the client that sent it.
pub struct Filter {
    pub pattern: Pattern,
    _counted: Option<Held>,
}

/// By name, with the time of their last use.
#[derive(Default)]
pub struct KeptFilters(Mutex<HashMap<String, (Arc<Filter>, Instant)>>);

impl KeptFilters {
    pub fn named(&self, name: &str) -> Option<Arc<Filter>> {
        let mut all = self.0.lock();
        let (filter, used_at) = all.get_mut(name)?;
        *used_at = Instant::now();
        Some(filter.clone())
    }

    pub fn written(&self, text: &str, allowance: &Allowance) -> Result<Arc<Filter>, Problem> {
        let count = |separator| memchr::memchr_iter(separator, text.as_bytes()).count();
        let max_values = RequestSize::OF_BATCHES.values;
        if count(b',') >= max_values || count(b'.') >= MAX_TOKENS {
            let message = format!("a stream's filter has at most {max_values} values");
            return Err(Problem::new(Code::TooLarge, message));
        }
        let pattern = Pattern::from(text);
        if !pattern.has_only_tokens() {
            return Err(Problem::bad("a filter has a value that no key can have"));
        } else if text.len() <= MAX_KEY_BYTES {
            return Ok(Arc::new(Filter { pattern, _counted: None }));
        }
        let name = pattern.name();
        if let Some(kept) = self.named(&name) {
            return Ok(kept);
        }
        // A value counts as an id, which is the longest that a published key has.
        let values = pattern.values().count().max(text.len() / 67);
        let _counted = Some(allowance.try_take(Resource::FilterValues, values)?);
        let filter = Arc::new(Filter { pattern, _counted });
        self.0.lock().insert(name, (filter.clone(), Instant::now()));
        Ok(filter)
    }

    /// Runs until it is dropped.
    pub async fn forget_unused(&self) {
        loop {
            sleep(LINGER / 4).await;
            self.0.lock().retain(|_, (filter, used_at)| {
                if Arc::strong_count(filter) > 1 {
                    *used_at = Instant::now();
                }
                used_at.elapsed() < LINGER
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;
    use crate::serve::limits::Limits;

    #[tokio::test(start_paused = true)]
    async fn a_large_filter_counts_for_its_sender_until_nobody_has_used_it_for_a_while() {
        let (kept, limits) = (KeptFilters::default(), Limits::new(100, Some(2)));
        let [one, other] = [1, 2].map(|last| limits.of_client([192, 0, 2, last].into()));
        let text = |first: u32| (first..first + 600).map(|it| format!("{it},")).collect::<String>();
        let filter = kept.written(&text(0), &one).unwrap();
        let name = filter.pattern.name();
        assert!(kept.written(&text(0), &one).is_ok());
        assert!(kept.written(&text(1), &one).is_err_and(|it| it.code == Code::Busy));
        assert!(kept.written(&text(2), &other).is_ok());

        let _ = timeout(3 * LINGER, kept.forget_unused()).await;
        assert!(kept.named(&name).is_some(), "it is still in use");
        drop(filter);
        let _ = timeout(2 * LINGER, kept.forget_unused()).await;
        assert!(kept.named(&name).is_none() && kept.written(&text(1), &one).is_ok());
    }
}
