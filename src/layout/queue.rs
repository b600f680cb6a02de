//! The work that waits for the job in hand.

use serde::{Deserialize, Serialize};

use super::{Job, Work};
use crate::values::HeightRange;

/// A stream runs one job at a time, since readers know of only one range that may be incomplete.
/// All other work waits here, each piece with its own range, and leaves its heights whole meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredQueue", into = "StoredQueue")]
pub struct Queue {
    /// A `put` that has made way for a reorg. It goes on before any raise starts.
    pub paused: Option<Job>,
    /// Work that has not begun, in the order in which it will. Its settings are fixed.
    pub waiting: Vec<Work>,
}

impl Queue {
    /// All of it is in every state message, so a raise beyond this many stays pending.
    pub const MAX_WAITING: usize = 16;

    pub fn works(&self) -> impl Iterator<Item = &Work> {
        self.paused.iter().map(|job| &job.work).chain(&self.waiting)
    }

    /// Raises keep their order, so that a counter never passes one that is not carried out. The
    /// mending of a loss goes before them. Work joins its neighbour only if that widens neither.
    pub(crate) fn add(&mut self, work: Work) {
        let at = if work.is_required { 0 } else { self.waiting.len().saturating_sub(1) };
        match self.waiting.get(at) {
            Some(neighbour) if neighbour.can_join(&work) => {
                self.waiting[at] = neighbour.clone().joined_with(work);
            }
            _ if work.is_required => self.waiting.insert(0, work),
            _ => self.waiting.push(work),
        }
    }
}

/// How a queue is stored. A queue of one waiting piece of work is stored as `accepted` alone. Any longer
/// one is stored in `paused` and `waiting`, and `accepted` then only sums it up for plain NATS clients.
#[derive(Serialize, Deserialize)]
struct StoredQueue {
    accepted: Option<Work>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    paused: Option<Job>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    waiting: Vec<Work>,
}

impl From<Queue> for StoredQueue {
    fn from(queue: Queue) -> Self {
        let span = |summary: Work, next: Work| {
            let HeightRange { from, to } = summary.range().hull(next.range());
            Work { from, to, ..summary }
        };
        let accepted = queue.works().cloned().reduce(span);
        let is_only_one = queue.paused.is_none() && queue.waiting.len() == 1;
        let waiting = if is_only_one { Vec::new() } else { queue.waiting };
        Self { accepted, paused: queue.paused, waiting }
    }
}

impl From<StoredQueue> for Queue {
    fn from(StoredQueue { accepted, paused, mut waiting }: StoredQueue) -> Self {
        if paused.is_none() && waiting.is_empty() {
            waiting.extend(accepted);
        }
        Self { paused, waiting }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::layout::Counters;
    use crate::layout::Strategy::{self, Delete, Put};

    fn queue(raises: &[(Strategy, u32, u32)]) -> Queue {
        let mut queue = Queue::default();
        for (count, (strategy, from, to)) in (1..).zip(raises) {
            let counters = Counters { all: 0, stream: count };
            queue.add(Work { counters, ..Work::example(*strategy, *from, *to) });
        }
        queue
    }

    fn shape(queue: &Queue) -> Vec<(Strategy, u32, u32)> {
        queue.works().map(|work| (work.strategy, work.from, work.to)).collect()
    }

    #[test]
    fn raises_join_only_if_no_height_gets_more_than_was_asked_for_it() {
        for apart in [
            [(Put, 1, 10), (Put, 11, 20)],
            [(Delete, 1, 10), (Delete, 50, 60)],
            [(Put, 1, 100), (Delete, 50, 60)],
            [(Delete, 1, 10), (Put, 5, 11)],
        ] {
            assert_eq!(shape(&queue(&apart)), apart);
        }
        assert_eq!(shape(&queue(&[(Put, 1, 10), (Put, 10, 20)])), [(Put, 1, 20)]);
        assert_eq!(shape(&queue(&[(Put, 5, 6), (Delete, 1, 10)])), [(Delete, 1, 10)]);
    }

    #[test]
    fn joining_raises_withdraws_no_archived_height_that_was_not_asked_for() {
        let unset = Work { spares_archive: true, ..Work::example(Delete, 1, 100) };
        for (other, expected) in [(Put, vec![Put]), (Delete, vec![Put, Delete])] {
            let mut queue = Queue::default();
            queue.add(unset.clone());
            queue.add(Work::example(other, 50, 60));
            assert_eq!(Vec::from_iter(queue.works().map(Work::archive_strategy)), expected);
        }
    }

    #[test]
    fn a_stored_queue_reads_back_whole_and_has_a_summary() {
        let queue = queue(&[(Delete, 50, 60), (Put, 1, 10)]);
        let stored = json!(queue);
        assert_eq!(serde_json::from_value::<Queue>(stored.clone()).unwrap(), queue);
        assert_eq!(
            (&stored["accepted"]["from"], &stored["accepted"]["to"]),
            (&json!(1), &json!(60))
        );
    }
}
