//! Merges several streams' reads of the same heights into one read.

use futures::TryStreamExt;
use futures::future::try_join_all;

use super::Error;
use super::source::Blocks;
use crate::reader::Message;
use crate::values::{Height, Order};

/// A height's records as they are stored, each with the place of its stream in the query.
pub(super) type JoinedBlock = (Height, Vec<(usize, Message)>);

pub struct JoinedBlocks {
    order: Order,
    streams: Vec<OneStream>,
}

struct OneStream {
    place: usize,
    /// `None` after its end.
    blocks: Option<Blocks>,
    ahead: Option<(Height, Vec<Message>)>,
}

impl OneStream {
    async fn look_ahead(&mut self) -> Result<(), Error> {
        if let Some(blocks) = self.blocks.as_mut().filter(|_| self.ahead.is_none()) {
            self.ahead = blocks.try_next().await?;
            self.blocks.take_if(|_| self.ahead.is_none());
        }
        Ok(())
    }
}

impl JoinedBlocks {
    pub fn new(order: Order, by_place: impl Iterator<Item = (usize, Blocks)>) -> Self {
        let stream = |(place, blocks)| OneStream { place, blocks: Some(blocks), ahead: None };
        Self { order, streams: by_place.map(stream).collect() }
    }

    /// The next height that any stream gives. Cancel safe.
    pub async fn next(&mut self) -> Result<Option<JoinedBlock>, Error> {
        try_join_all(self.streams.iter_mut().map(OneStream::look_ahead)).await?;
        let heights = self.streams.iter().filter_map(|stream| Some(stream.ahead.as_ref()?.0));
        let Some(height) = heights.reduce(|one, other| self.order.earlier(one, other)) else {
            return Ok(None);
        };
        let mut records = Vec::new();
        for OneStream { place, ahead, .. } in &mut self.streams {
            if let Some((_, own)) = ahead.take_if(|(next, _)| *next == height) {
                records.extend(own.into_iter().map(|record| (*place, record)));
            }
        }
        Ok(Some((height, records)))
    }
}
