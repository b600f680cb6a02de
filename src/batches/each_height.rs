//! Hands out a reader's batches one height at a time, for a caller that deals with empty blocks too.

use std::collections::VecDeque;

use super::{BatchReader, BatchSize, Found, NotRead};
use crate::values::{Height, HeightRange};

pub struct EachHeight {
    pub reader: BatchReader,
    last: Height,
    /// The last height of the last batch, and that batch's blocks which have not been asked for yet.
    read_to: Option<Height>,
    blocks: VecDeque<(Height, Vec<Found>)>,
}

impl EachHeight {
    /// No batch reaches beyond `last`.
    pub fn new(reader: BatchReader, last: Height) -> Self {
        Self { reader, last, read_to: None, blocks: VecDeque::new() }
    }

    /// The confirmed records of `height`. Heights must be asked for in rising order.
    pub async fn at(&mut self, height: Height) -> Result<Vec<Found>, NotRead> {
        if self.read_to.is_none_or(|read_to| read_to < height) {
            let wanted = HeightRange::new(height, self.last);
            let batch = self.reader.read(wanted, BatchSize::USUAL).await?;
            (self.read_to, self.blocks) = (Some(batch.heights.to), batch.blocks.into());
        }
        while self.blocks.pop_front_if(|(next, _)| *next < height).is_some() {}
        let block = self.blocks.pop_front_if(|(next, _)| *next == height);
        Ok(block.map(|(_, records)| records).unwrap_or_default())
    }
}
