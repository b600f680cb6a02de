//! Ties the deployment's own records to the chain, by the ids that `blocks` stored when it published them.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc;

use super::published::source_error;
use super::{HEADERS, PublishedRecords, Tie};
use crate::batches;
use crate::chain::{Delivery, SourceError};
use crate::layout::ShortId;
use crate::values::{Height, HeightRange, Id};

pub(super) struct OwnTie(pub Arc<PublishedRecords>);

impl OwnTie {
    async fn count(&self, from: Height, ids: &[Id]) -> Result<usize, batches::Error> {
        let (blocks, mut tied) = (&self.0.sources(HEADERS).await?[0], 0);
        let last = from.saturating_add(ids.len().saturating_sub(1) as Height);
        // Retention may take a page of ids from the window just after a view. The next view has it in the archive.
        for _ in 0..2 {
            let view = blocks.published_view().await?;
            while let Some(left) = HeightRange::new(from + tied as Height, last).non_empty() {
                let stored = blocks.block_ids(&view, left).await?;
                let pairs = stored.iter().zip(&ids[tied..]);
                let same = pairs.take_while(|(stored, id)| **stored == ShortId::from(**id)).count();
                tied += same;
                if same == 0 {
                    break;
                }
            }
            if tied == ids.len() {
                break;
            }
        }
        Ok(tied)
    }
}

#[async_trait]
impl Tie for OwnTie {
    async fn reach(&self, _: Height, _: &mpsc::Sender<Delivery>) -> Result<(), SourceError> {
        Ok(())
    }

    async fn count_tied(&self, from: Height, ids: &[Id]) -> Result<usize, SourceError> {
        self.count(from, ids).await.map_err(source_error)
    }
}
