//! A DApp that goes through a query's pages, and holds each to the chain and to the pages before it.

use std::collections::{BTreeMap, BTreeSet};

use fuelcast::internals::height_of;
use fuelcast::{Error, HeightRange, Order, Page, Query, RawRecord};

use super::chain::FIRST;
use super::question::{Digest, Question};

/// One query, and what its pages have given so far.
pub struct Walk {
    question: Question,
    heights: HeightRange,
    order: Order,
    next: Option<String>,
    /// The heights that the pages have searched. The last of them may be given only in part.
    searched: Option<HeightRange>,
    records: BTreeMap<u32, Vec<RawRecord>>,
    /// A DApp drops the rows of these heights, so nothing is asked of them.
    corrected: BTreeSet<u32>,
    pub has_ended: bool,
}

impl Walk {
    pub fn at_random(question: &Question, rng: &mut fastrand::Rng) -> Self {
        let tip = question.chain.lock().tip();
        // Forks are at the tip, so many walks start near it.
        let from = [0, rng.u32(FIRST..=tip), tip.saturating_sub(3).max(FIRST)][rng.usize(..3)];
        let to = if rng.bool() { u32::MAX } else { from.max(FIRST) + rng.u32(..20) };
        Self {
            question: question.with_random_filter(rng),
            heights: HeightRange { from, to },
            order: [Order::OldestFirst, Order::NewestFirst][rng.usize(..2)],
            next: None,
            searched: None,
            records: BTreeMap::new(),
            corrected: BTreeSet::new(),
            has_ended: false,
        }
    }

    /// The inner error is the client's, after which the same page can be asked for again.
    pub async fn turn_page(&mut self, limit: usize) -> Result<Result<(), Error>, String> {
        let query = match self.heights {
            HeightRange { from: 0, to } => Query::new().heights(..=to),
            HeightRange { from, to } => Query::new().heights(from..=to),
        };
        let query = self.next.iter().fold(query.order(self.order).limit(limit), Query::page);
        let page = match self.question.sources().page(&query).await {
            Ok(page) => page,
            Err(error) => return Ok(Err(error)),
        };
        tracing::debug!(
            "a page of {} {} {:?} has {:?} of {:?}, and corrects {:?}",
            self.question.filter,
            self.heights,
            self.order,
            page.records.iter().map(|record| &record.key).collect::<Vec<_>>(),
            page.searched,
            page.corrected
        );
        if page.records.len() > limit {
            return Err("a page has more records than its limit".into());
        }
        self.take(page).map(Ok)
    }

    fn take(&mut self, page: Page<RawRecord>) -> Result<(), String> {
        for wrong in &page.corrected {
            // On the way down, heights that the chain has lost are passed over.
            let is_passed_over = self.order == Order::NewestFirst
                && wrong.from > page.searched.map_or(0, |it| it.to);
            if !self.searched.is_some_and(|given| {
                (given.from <= wrong.from || is_passed_over) && wrong.to <= given.to
            }) {
                return Err(format!("{wrong:?} is not of heights that earlier pages gave"));
            }
            self.corrected.extend(wrong.from..=wrong.to);
        }
        let heights: Vec<u32> = page.records.iter().map(|it| height_of(&it.key)).collect();
        let is_searched =
            |height: &u32| page.searched.is_some_and(|it| (it.from..=it.to).contains(height));
        let is_ordered = match self.order {
            Order::OldestFirst => heights.is_sorted(),
            Order::NewestFirst => heights.iter().rev().is_sorted(),
        };
        if !is_ordered || !heights.iter().all(is_searched) {
            return Err(format!("a page of {:?} has the heights {heights:?}", page.searched));
        }
        for (height, record) in heights.into_iter().zip(page.records) {
            self.records.entry(height).or_default().push(record);
        }
        let begun = self.last_searched();
        self.searched = self.searched.into_iter().chain(page.searched).reduce(|one, other| {
            HeightRange { from: one.from.min(other.from), to: one.to.max(other.to) }
        });
        (self.has_ended, self.next) = (page.next.is_none(), page.next);

        // Heights that a page has passed over in silence lie within `searched`, and so show here too.
        let Some(HeightRange { from, to }) = self.searched else { return Ok(()) };
        let (from, to) = match self.order {
            Order::OldestFirst => (begun.unwrap_or(from), to),
            Order::NewestFirst => (from, begun.unwrap_or(to)),
        };
        let mut whole = (from..=to).filter(|height| {
            (self.has_ended || Some(*height) != self.last_searched())
                && !self.corrected.contains(height)
        });
        match whole.find(|height| !self.question.could_be_whole(*height, self.digest(*height))) {
            Some(height) => Err(format!("the pages do not give {height} whole, once and in order")),
            None => Ok(()),
        }
    }

    fn last_searched(&self) -> Option<u32> {
        self.searched.map(|it| if self.order == Order::OldestFirst { it.to } else { it.from })
    }

    fn digest(&self, height: u32) -> Digest {
        let records = self.records.get(&height).into_iter().flatten();
        match self.order {
            Order::OldestFirst => Digest::of(records),
            Order::NewestFirst => Digest::of(records.rev()),
        }
    }

    /// Asks for the rest once the streams are right. By then, all that has changed must be in `corrected`.
    pub async fn finish(mut self) -> Result<(), String> {
        let had_begun = self.searched.is_some();
        while !self.has_ended {
            match self.turn_page(40).await? {
                Ok(()) => {}
                Err(Error::BelowFirstBlock { .. }) if self.question.blocks_expire => return Ok(()),
                Err(error) => return Err(format!("in the end, a page fails: {error}")),
            }
        }
        // From the newest block down, a walk has no part in the blocks that came after its first page.
        let to = match self.searched.filter(|_| had_begun && self.order == Order::NewestFirst) {
            Some(searched) => searched.to,
            None => self.question.chain.lock().tip(),
        };
        // Likewise from the lowest block up, if a loss has made the stream begin anew at an older one.
        let has_lost = self.question.any_promise(|promise| promise.has_lost);
        let from = match self.searched.filter(|_| had_begun && self.order == Order::OldestFirst) {
            Some(searched) if self.heights.from == 0 && has_lost => searched.from,
            _ => self.heights.from,
        };
        let mut heights = (from.max(self.question.lowest_block())..=self.heights.to.min(to))
            .filter(|height| !self.corrected.contains(height));
        match heights.find(|height| !self.question.is_right(*height, self.digest(*height))) {
            Some(height) => Err(format!("the pages have {height} wrong, and do not correct it")),
            None => Ok(()),
        }
    }
}
