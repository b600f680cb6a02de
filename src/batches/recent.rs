//! The tier in memory: the newest blocks of a stream, which were pushed to a subscription or read once for many.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::View;
use crate::layout::{Correction, Pattern, Seen};
use crate::reader::Message;
use crate::values::{Height, HeightRange, Ranges};

/// Whole blocks as of one view.
#[derive(Clone, Default)]
pub struct Recent {
    pub heights: Ranges,
    /// The records of those heights in chain order. A height that has none may be left out.
    pub blocks: BTreeMap<Height, Arc<[Message]>>,
    /// A later state has confirmed the blocks already, so a read of them needs no request.
    pub is_confirmed: bool,
    /// How the view follows from the few before it, oldest first.
    pub changes: VecDeque<Arc<ViewChange>>,
}

/// The step from one view of a stream to the next.
#[derive(Clone, Serialize, Deserialize)]
pub struct ViewChange {
    pub from: Seen,
    pub to: Seen,
    /// What a cursor that has been given every height would be told.
    pub corrections: Vec<Correction>,
}

impl Recent {
    /// The matching records of these heights, leaving out the heights that have none.
    pub(super) fn matching(
        &self,
        heights: HeightRange,
        pattern: &Pattern,
    ) -> Vec<(Height, Vec<Message>)> {
        let matching = |(height, records): (&Height, &Arc<[Message]>)| {
            let records: Vec<_> =
                records.iter().filter(|record| pattern.matches(&record.name)).cloned().collect();
            (!records.is_empty()).then_some((*height, records))
        };
        self.blocks.range(heights.from..=heights.to).filter_map(matching).collect()
    }

    /// The steps from the view that a cursor has seen to this one, if it has seen one of the last few.
    pub fn changes_since(&self, seen: &Seen) -> Option<impl Iterator<Item = &ViewChange>> {
        let first = self.changes.iter().rposition(|change| change.from == *seen)?;
        Some(self.changes.range(first..).map(|change| &**change))
    }
}

/// Hands one follower's newest view, with its blocks, to all subscribers of a stream in this process.
#[derive(Default)]
pub struct Broadcast {
    /// `None` while the follower has not started or has failed. Each subscriber then reads for itself.
    newest: RwLock<Option<View>>,
    /// A `watch` channel would wake the subscribers in a random order, and a simulation could not be replayed.
    sent: Arc<Notify>,
    is_wanted: Notify,
}

impl Broadcast {
    /// Ends when the first subscriber has come.
    pub async fn wanted(&self) {
        self.is_wanted.notified().await;
    }

    pub fn send(&self, view: Option<View>) {
        *self.newest.write() = view;
        self.sent.notify_waiters();
    }

    /// From the lowest height that the follower keeps in memory to the highest that it has seen.
    pub fn in_memory(&self) -> Option<Range<Height>> {
        let newest = self.newest.read();
        let view = newest.as_ref()?;
        let next = view.kept.to.saturating_add(1);
        Some(view.recent.as_ref()?.heights.hull().map_or(next, |kept| kept.from)..next)
    }

    /// Whether `height` is below the window, as far as the follower knows.
    pub fn is_archived(&self, height: Height) -> bool {
        self.newest.read().as_ref().is_some_and(|view| view.is_archived(height))
    }

    /// The follower's view, if a cursor that has seen `seen` and wants `height` next can go by it.
    ///
    /// A cursor that went on from an older view would take the stream for restored. And the follower sends nothing
    /// when the backfill adds to the archive, so its view may be outdated for archived heights.
    pub(super) fn view_for(&self, seen: &Seen, height: Height) -> Option<View> {
        self.is_wanted.notify_one();
        let view = self.newest.read().clone().filter(|view| !view.is_archived(height))?;
        let is_later = view.follows_in_same_term(seen);
        (is_later || view.recent.as_ref()?.changes_since(seen).is_some()).then_some(view)
    }

    /// A future that ends with the follower's next view. `None` while it has none.
    pub(super) fn next_view(&self) -> Option<BoxFuture<'static, ()>> {
        let sent = self.sent.clone().notified_owned();
        self.newest.read().is_some().then(|| sent.boxed())
    }
}
