//! Writes to a data bucket in order, pipelined, and shuts out every earlier writer.
//!
//! Each write names the sequence that it must get. That alone is no fence: after a rival takes one
//! slot, the next write fits again. So no writer runs more than a fixed number of writes past its last
//! acknowledgement, and each starts by winning that many slots in a row, which leaves none for an earlier writer.

use std::collections::VecDeque;

use bytes::Bytes;

use super::{Pipe, StreamStore};
use crate::layout::control;
use crate::reader::{Kind, Result, StoreError};

/// Bounds memory, and stays well under what a server queues for a stream before it refuses.
const MAX_BYTES_IN_FLIGHT: usize = 4 << 20;

/// Sends one owner's writes to a data bucket, each for exactly one sequence, and checks that each is
/// acknowledged in order. It must not be used again after an error.
pub struct Writer {
    pipe: Box<dyn Pipe>,
    max_in_flight: u64,
    acknowledged: u64,
    /// The size of each write that is not acknowledged yet.
    in_flight: VecDeque<usize>,
    bytes_in_flight: usize,
    is_fenced: bool,
}

impl Writer {
    /// A writer that has seen everything up to `last_sequence`. It fails if anything else comes after.
    pub async fn after(store: &dyn StreamStore, last_sequence: u64) -> Result<Self> {
        Ok(Self {
            pipe: store.pipe().await?,
            max_in_flight: store.max_writes_in_flight(),
            acknowledged: last_sequence,
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            is_fenced: false,
        })
    }

    /// The sequence of the last write that was sent.
    pub fn last_sequence(&self) -> u64 {
        self.acknowledged + self.in_flight.len() as u64
    }

    /// Shuts out earlier writers. It waits for the first write, so that an idle bucket stays untouched.
    pub async fn fence(&mut self) -> Result<()> {
        if self.is_fenced {
            return Ok(());
        }
        // One slot first: a writer that is out of date should not send all its fillers.
        self.send_unfenced(Kind::Control, control::FENCE, Bytes::new()).await?;
        self.flush().await?;
        for _ in 1..self.max_in_flight {
            self.send_unfenced(Kind::Control, control::FENCE, Bytes::new()).await?;
        }
        self.flush().await?;
        self.is_fenced = true;
        Ok(())
    }

    /// Sends a write and returns the sequence that it will have.
    pub async fn send(&mut self, kind: Kind, name: &str, value: Bytes) -> Result<u64> {
        self.fence().await?;
        self.send_unfenced(kind, name, value).await
    }

    async fn send_unfenced(&mut self, kind: Kind, name: &str, value: Bytes) -> Result<u64> {
        while self.in_flight.len() as u64 >= self.max_in_flight
            || self.bytes_in_flight >= MAX_BYTES_IN_FLIGHT
        {
            self.await_oldest().await?;
        }
        self.bytes_in_flight += value.len();
        self.in_flight.push_back(value.len());
        self.pipe.send(self.last_sequence(), kind, name, value).await?;
        Ok(self.last_sequence())
    }

    /// Waits until every write is stored.
    pub async fn flush(&mut self) -> Result<()> {
        while !self.in_flight.is_empty() {
            self.await_oldest().await?;
        }
        Ok(())
    }

    async fn await_oldest(&mut self) -> Result<()> {
        let (expected, stored) = (self.acknowledged + 1, self.pipe.acknowledged().await?);
        if stored != expected {
            return Err(StoreError::Conflict(format!(
                "write {stored} was acknowledged before write {expected}"
            )));
        }
        self.acknowledged = stored;
        self.bytes_in_flight -= self.in_flight.pop_front().unwrap_or(0);
        Ok(())
    }
}
