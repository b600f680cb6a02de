//! Which source of blocks serves which heights of some work. `status` and `plan` show this.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::util::text;
use crate::values::{HeightRange, Ranges};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceShare {
    /// `None` for the heights that no source has.
    pub source: Option<String>,
    /// Its lowest and highest height. Others may serve some between.
    pub heights: HeightRange,
    pub blocks: u64,
    pub blocks_per_second: Option<u64>,
    pub seconds_left: Option<u64>,
    /// How many of its ids the source has sent, while it is being tied to the chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tied_percent: Option<u64>,
}

impl SourceShare {
    /// `None` if it has no height.
    pub fn of(source: Option<String>, heights: &Ranges) -> Option<Self> {
        let (blocks_per_second, seconds_left, tied_percent) = (None, None, None);
        let (blocks, heights) = (heights.count(), heights.hull()?);
        Some(Self { source, heights, blocks, blocks_per_second, seconds_left, tied_percent })
    }

    #[must_use]
    pub fn at_rate(self, blocks_per_second: Option<f64>) -> Self {
        let rate = blocks_per_second.filter(|rate| *rate > 0.0);
        Self {
            blocks_per_second: rate.map(|rate| rate.round() as u64),
            seconds_left: rate.map(|rate| (self.blocks as f64 / rate).ceil() as u64),
            ..self
        }
    }
}

impl fmt::Display for SourceShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.blocks < self.heights.len() {
            write!(f, "{} of ", self.blocks)?;
        }
        let Some(source) = &self.source else {
            return write!(f, "blocks {} are in no source", self.heights);
        };
        write!(f, "blocks {} come from {source}", self.heights)?;
        if let Some(percent) = self.tied_percent {
            return write!(f, ", which has sent {percent}% of the ids that tie it to the chain");
        }
        match self.blocks_per_second {
            Some(0) => write!(f, ", less than 1 a second")?,
            Some(rate) => write!(f, ", {rate} a second")?,
            None => {}
        }
        self.seconds_left.map_or(Ok(()), |left| write!(f, ", about {} left", text::duration(left)))
    }
}
