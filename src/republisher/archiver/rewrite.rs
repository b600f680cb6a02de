//! Makes a file again, with some of its blocks from the node.

use super::node_blocks::NodeBlocks;
use super::{Archiver, Step};
use crate::archive::{FileBuilder, NewFile};
use crate::layout::DataFile;
use crate::republisher::Error;
use crate::state::Rewritten;
use crate::streams::Encoded;
use crate::values::Ranges;

/// Whether the node may have other blocks than the file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum History {
    Same,
    New,
}

impl Archiver {
    /// The old file is read only if some of it is kept, or its ids are compared. `changed` is left empty.
    pub(super) async fn rewrite(
        &self,
        file: &DataFile,
        from_node: &Ranges,
        blocks: &mut NodeBlocks<'_>,
        history: History,
    ) -> Step<(NewFile, Rewritten)> {
        let needs_old = history == History::Same || !from_node.covers(file.heights());
        let mut old = if needs_old { Some(self.archive.open(file).await?) } else { None };
        let (mut new, mut written, mut kept) =
            (FileBuilder::new(&self.task.stream, file.from)?, 0, 0);
        for height in file.from..=file.to {
            match old.as_mut() {
                Some(old) if !from_node.contains(height) => {
                    let records = old.records(height).await?;
                    kept += records.len() as u64;
                    new.add_block(old.id(height), &records, false)?;
                }
                old => {
                    let block = blocks.at(height).await?;
                    if history == History::Same
                        && old
                            .and_then(|old| old.id(height))
                            .is_some_and(|id| id != block.id.into())
                    {
                        return Err(Error::Diverged(height).into());
                    }
                    let records: Vec<_> = (self.task.stream.encode)(&block)?
                        .into_iter()
                        .map(Encoded::into_whole)
                        .collect();
                    written += records.len() as u64;
                    new.add_block(Some(block.id.into()), &records, true)?;
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        let outcome =
            Rewritten { written, removed: file.rows.saturating_sub(kept), ..Rewritten::default() };
        Ok((new.store(&self.archive).await?, outcome))
    }
}
