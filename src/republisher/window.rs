//! How much of a stream NATS keeps, and which blocks are due to leave. No IO.

use crate::state::StreamState;
use crate::values::Height;

/// The newest blocks, which stay in NATS. With both limits the smaller window wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub blocks: Option<Height>,
    pub records: Option<u64>,
}

impl Window {
    /// A window this full is cut back to its setting. Each cut makes a file, so it is not done for less.
    pub const ARCHIVE_AT: f64 = 1.4;
    /// A stream that is catching up waits for its archive here, and so stays within twice the setting.
    pub const WAIT_AT: f64 = 1.8;

    /// With an archive and no setting.
    pub const USUAL: Self = Self { blocks: Some(1_000_000), records: Some(200_000) };

    /// The stream's size, where 1 is the setting. A single block always fits.
    pub fn fullness(self, state: &StreamState) -> f64 {
        let blocks = state.published().kept().map_or(0, |kept| kept.len());
        let shares = [(blocks, self.blocks.map(u64::from)), (state.records(), self.records)];
        let share = |(used, limit): (u64, Option<u64>)| Some(used as f64 / limit? as f64);
        shares.into_iter().filter_map(share).fold(0.0, f64::max).min(if blocks > 1 {
            f64::MAX
        } else {
            1.0
        })
    }

    /// Whether its oldest blocks should go to the archive now.
    pub fn is_due(self, state: &StreamState) -> bool {
        self.fullness(state) >= Self::ARCHIVE_AT
    }

    pub fn cut(self, state: &StreamState) -> Cut {
        let last = state.published().block_number.unwrap_or(0);
        let below = self.blocks.map_or(0, |blocks| last.saturating_sub(blocks.saturating_sub(1)));
        Cut { below, last, records: state.records(), wanted: self.records.unwrap_or(u64::MAX) }
    }
}

/// Goes through a stream's blocks from the oldest, and says of each whether it leaves the window.
pub struct Cut {
    below: Height,
    last: Height,
    records: u64,
    wanted: u64,
}

impl Cut {
    /// The first `false` ends the cut.
    pub fn takes(&mut self, height: Height, records: usize) -> bool {
        let rest = self.records.saturating_sub(records as u64);
        // A huge block must not stay until as many newer records have come as the window is to hold.
        let is_overfull = self.records as f64 >= self.wanted as f64 * Window::ARCHIVE_AT;
        let has_too_many = self.records > self.wanted && (rest >= self.wanted || is_overfull);
        self.records = rest;
        height < self.last && (height < self.below || has_too_many)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of these blocks leave.
    fn taken(below: Height, wanted: u64, blocks: &[usize]) -> usize {
        let records = blocks.iter().sum::<usize>() as u64;
        let mut cut = Cut { below, last: blocks.len() as Height - 1, records, wanted };
        (0..).zip(blocks).take_while(|(height, records)| cut.takes(*height, **records)).count()
    }

    #[test]
    fn whole_blocks_leave_until_the_smaller_limit_is_met() {
        assert_eq!(taken(0, 25, &[10; 6]), 3);
        assert_eq!(taken(5, 25, &[10; 6]), 5);
        assert_eq!(taken(0, 60, &[10; 6]), 0);
    }

    #[test]
    fn a_huge_block_leaves_unless_it_is_the_newest() {
        assert_eq!(taken(0, 25, &[1_000, 10]), 1);
        assert_eq!(taken(0, 25, &[10, 1_000]), 1);
    }
}
