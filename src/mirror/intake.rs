//! Reads one group's subscription into its backlog.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::TableGroup;
use super::backlog::{Arrivals, Backlog, Level};
use super::fills::Fill;
use crate::client::{self, Client, Mirror, RawRecord, Start};
use crate::layout::{Correction, Cursor};
use crate::values::Height;

/// How often a group that takes no new blocks asks for its corrections.
const CORRECTIONS_INTERVAL: Duration = Duration::from_secs(2);

pub struct Intake<'a> {
    client: &'a Client,
    group: &'a TableGroup,
    /// Those of all groups. This one's is at `place`.
    backlogs: &'a watch::Sender<Vec<Backlog>>,
    place: usize,
    arrivals: Arrivals,
    /// The last height of the fill in hand.
    fills_to: Option<Height>,
}

/// Why a subscription was left before its end.
#[derive(Debug, thiserror::Error)]
pub enum Interruption {
    #[error(transparent)]
    Failed(#[from] client::Error),
    #[error("its backlog is full, and waits for another group")]
    Held,
}

impl<'a> Intake<'a> {
    pub fn new(
        client: &'a Client,
        group: &'a TableGroup,
        backlogs: &'a watch::Sender<Vec<Backlog>>,
        place: usize,
    ) -> Self {
        Self { client, group, backlogs, place, arrivals: Arrivals::default(), fills_to: None }
    }

    /// Reads the fills, and then follows the stream up to `last`. It returns only when it fails, since corrections
    /// matter until the other groups have reached `last` too.
    pub async fn run(mut self, fills: Vec<Fill>, start: Start, last: Height) -> client::Error {
        for fill in fills.iter().rev() {
            if let Err(Interruption::Failed(error)) = self.fill(fill).await {
                return error;
            }
        }
        self.change(|backlog| backlog.is_past_fills = true);
        let mut start = start;
        loop {
            if let Err(Interruption::Failed(error)) = self.follow(start, last).await {
                return error;
            }
            start = self.backlogs.borrow()[self.place].cursor().clone().into();
        }
    }

    /// A fill goes to its end whatever the mirror's last height is, since the next one waits for it.
    async fn fill(&mut self, fill @ Fill { heights, .. }: &Fill) -> Result<(), Interruption> {
        info!("{}: filling in {heights}", self.group.name());
        let query = self.group.query(Some(fill));
        let records = self.client.follow_raw(&query, Start::Height(heights.from)).await?;
        self.fills_to = Some(heights.to);
        records.until(heights.to).mirror_into(self).await?;
        self.fills_to = None;
        self.change(|backlog| backlog.add_filled(Vec::new(), heights.to.saturating_add(1)));
        self.room().await;
        Ok(())
    }

    /// A subscription tells of corrections only while it is read. So while the backlog is full, this subscribes
    /// up to the height that it has read already, which gives the corrections and no new block.
    async fn follow(&mut self, start: Start, last: Height) -> Result<(), Interruption> {
        let until = match &self.backlogs.borrow()[self.place] {
            backlog if backlog.has_room() => last,
            backlog => last.min(backlog.cursor().next.saturating_sub(1)),
        };
        let records = self.client.follow_raw(&self.group.query(None), start).await?;
        records.until(until).mirror_into(self).await?;
        if until == last {
            self.change(|backlog| backlog.has_ended = true);
            sleep(CORRECTIONS_INTERVAL).await;
        } else {
            let _ = timeout(CORRECTIONS_INTERVAL, self.room()).await;
        }
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&mut Backlog)) {
        self.backlogs.send_modify(|all| change(&mut all[self.place]));
    }

    async fn room(&self) {
        // It fails only without a sender, and `self` has one.
        let _ = self.backlogs.subscribe().wait_for(|all| all[self.place].has_room()).await;
    }
}

impl Mirror<RawRecord> for Intake<'_> {
    type Error = Interruption;

    async fn apply(&mut self, height: Height, mut own: Vec<RawRecord>) -> Result<(), Interruption> {
        own.retain(|record| *record.stream == *self.group.stream());
        self.arrivals.blocks.extend((!own.is_empty()).then_some((height, own)));
        Ok(())
    }

    async fn undo(&mut self, wrong: &Correction) -> Result<(), Interruption> {
        self.arrivals.corrections.push(wrong.clone());
        Ok(())
    }

    async fn commit(&mut self, cursor: &Cursor) -> Result<(), Interruption> {
        let (arrivals, fills_to) = (std::mem::take(&mut self.arrivals), self.fills_to);
        self.change(|backlog| match fills_to {
            // The fill's last height is left for `fill`, so that the fill in hand stays the same one.
            Some(to) => backlog.add_filled(arrivals.blocks, cursor.wanted().from.min(to)),
            None => backlog.add(arrivals, cursor),
        });
        while timeout(CORRECTIONS_INTERVAL, self.room()).await.is_err() {
            let all = self.backlogs.borrow();
            if all[self.place].is_held_at(Level::of(&all)) {
                return Err(Interruption::Held);
            }
        }
        Ok(())
    }
}
