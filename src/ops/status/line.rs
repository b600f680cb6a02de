//! A stream as a line of heights: where each lies, and what a job has left.

use serde::Serialize;

use crate::layout::LastPublished;
use crate::values::{Height, HeightRange, Ranges};

/// Where a height's records are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// Below the stream's start, where another stream has blocks.
    NotKept,
    Archive,
    /// The archive has yet to be filled with it.
    Gap,
    Window,
    /// The node has it, and the stream does not yet.
    Behind,
}

impl Place {
    pub const ALL: [Self; 5] =
        [Self::Archive, Self::Gap, Self::Window, Self::Behind, Self::NotKept];

    pub fn meaning(self) -> &'static str {
        match self {
            Self::NotKept => "not kept",
            Self::Archive => "archive",
            Self::Gap => "not filled yet",
            Self::Window => "window",
            Self::Behind => "not published yet",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Span {
    #[serde(flatten)]
    pub heights: HeightRange,
    pub place: Place,
    /// Whether a job has yet to pass these heights.
    pub in_job: bool,
}

impl Span {
    pub const JOB: &str = "left for a job";
}

/// Consecutive spans, lowest first. It is empty for a stream that has no block.
#[derive(Clone, Debug, Default, Serialize)]
pub struct HeightLine(pub Vec<Span>);

impl HeightLine {
    pub fn new(published: &LastPublished, node_tip: Option<Height>, in_jobs: &Ranges) -> Self {
        let Some(last) = published.block_number else { return Self::default() };
        let (gaps, end) =
            (published.archive_gaps(), node_tip.unwrap_or(0).max(last).saturating_add(1));
        let ranges = gaps.as_slice().iter().chain(in_jobs.as_slice());
        let mut bounds = Vec::from_iter(ranges.flat_map(|it| [it.from, it.to.saturating_add(1)]));
        bounds.extend([
            published.lowest_block(),
            published.first_block,
            published.next_block(),
            end,
        ]);
        bounds.retain(|bound| (published.lowest_block()..=end).contains(bound));
        bounds.sort_unstable();
        bounds.dedup();
        let span = |pair: &[Height]| {
            let place = match pair[0] {
                from if from > last => Place::Behind,
                from if from >= published.first_block => Place::Window,
                from if gaps.contains(from) => Place::Gap,
                _ => Place::Archive,
            };
            let heights = HeightRange::new(pair[0], pair[1] - 1);
            Span { heights, place, in_job: in_jobs.contains(heights.from) }
        };
        Self(bounds.windows(2).map(span).collect())
    }

    /// The heights that lines are drawn over, so that they can be compared.
    pub fn scale<'a>(lines: impl Iterator<Item = &'a Self>) -> Option<HeightRange> {
        lines.flat_map(|line| &line.0).map(|span| span.heights).reduce(HeightRange::hull)
    }

    /// Its spans, with more at either end if it does not cover `scale`.
    pub fn over(&self, scale: HeightRange) -> Vec<Span> {
        let outside = |heights, place| Span { heights, place, in_job: false };
        let Some(own) = Self::scale(std::iter::once(self)) else {
            return vec![outside(scale, Place::Behind)];
        };
        let mut spans = self.0.clone();
        for heights in scale.without(own) {
            match heights.from < own.from {
                true => spans.insert(0, outside(heights, Place::NotKept)),
                false => spans.push(outside(heights, Place::Behind)),
            }
        }
        spans
    }
}
