//! Notices that one stream holds back the other tables' new blocks, and names it.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::TableGroup;
use super::backlog::Level;
use crate::values::Height;

/// Streams are published apart, so a shorter wait is usual.
const PATIENCE: Duration = Duration::from_secs(5);

/// How often the same holdup is logged.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

pub struct Holdups {
    groups: Vec<Waiter>,
    /// When the last message was logged, the group that it named, and whether it was a warning.
    told: Option<(Instant, usize, bool)>,
}

struct Waiter {
    name: &'static str,
    stream: &'static str,
    moved_at: Instant,
    /// Since when the heights below this one have been read and not written.
    unwritten: Option<(Instant, Height)>,
}

impl Holdups {
    pub fn new<'a>(groups: impl Iterator<Item = &'a TableGroup>, now: Instant) -> Self {
        let waiter = |group: &TableGroup| Waiter {
            name: group.name(),
            stream: group.stream(),
            moved_at: now,
            unwritten: None,
        };
        Self { groups: groups.map(waiter).collect(), told: None }
    }

    /// The group at `place` has written the heights below `next`, and has read those below `reach`.
    pub fn note(
        &mut self,
        place: usize,
        has_moved: bool,
        next: Height,
        reach: Height,
        now: Instant,
    ) {
        let group = &mut self.groups[place];
        if has_moved {
            group.moved_at = now;
        }
        if group.unwritten.is_none_or(|(_, awaited)| next >= awaited.min(reach)) {
            group.unwritten = (reach > next).then_some((now, reach));
        }
    }

    /// For each group, the stream that it has long been waiting for. That stream is also named in the log.
    pub fn tell(&mut self, level: Level, now: Instant) -> Vec<Option<&'static str>> {
        let awaited = |(place, group): (usize, &Waiter)| {
            group.unwritten.filter(|(since, _)| now - *since >= PATIENCE)?;
            let other = if place == level.held_by { level.disputed_by? } else { level.held_by };
            Some(self.groups[other].stream)
        };
        let awaited: Vec<_> = self.groups.iter().enumerate().map(awaited).collect();
        let waiting = self.groups.iter().zip(&awaited).filter(|(_, awaited)| awaited.is_some());
        let waiting = waiting.map(|(group, _)| group.name).collect::<Vec<_>>().join(", ");

        let Waiter { name, stream, moved_at, .. } = self.groups[level.held_by];
        let is_stuck = now - moved_at >= PATIENCE;
        let is_repeat = self.told.is_some_and(|(at, named, was_stuck)| {
            now - at < REMINDER_INTERVAL && named == level.held_by && (was_stuck || !is_stuck)
        });
        if !waiting.is_empty() && !is_repeat {
            self.told = Some((now, level.held_by, is_stuck));
            let (height, cure) = (level.height, "`fuelcast status` shows why");
            match level.disputed_by.map(|other| self.groups[other].stream) {
                Some(other) => warn!(
                    "{stream} and {other} differ in block {height}, which holds back {waiting}. {cure}"
                ),
                None if is_stuck => {
                    warn!("{stream} holds back {waiting} at block {height}. {cure}")
                }
                None => info!("{stream} holds back {waiting} until {name} has caught up"),
            }
        }
        awaited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_named_once_a_block_has_waited_long_for_it() {
        let groups =
            ["inputs", "logs"].map(|stream| TableGroup::Stream { stream, keys: "*".into() });
        let start = Instant::now();
        let mut holdups = Holdups::new(groups.iter(), start);
        let mut at = |seconds: u64, next: Height, reach: Height| {
            let now = start + Duration::from_secs(seconds);
            holdups.note(0, true, next, reach, now);
            holdups.note(1, true, next, next, now);
            holdups.tell(Level { height: next, held_by: 1, disputed_by: None }, now)
        };
        for second in 0..20 {
            assert_eq!(at(second.into(), second, second + 1), [None, None], "a block behind");
        }
        assert_eq!(at(20, 20, 90), [None, None]);
        assert_eq!(at(25, 30, 95), [Some("logs"), None]);
        assert_eq!(at(26, 95, 95), [None, None]);
    }
}
