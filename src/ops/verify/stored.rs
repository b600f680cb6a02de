//! What a stream holds for each height of a range, whether in NATS or in its archive.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{Error, Tally};
use crate::archive::{Archive, DirectReader};
use crate::chain::Block;
use crate::layout::MAX_VALUE_BYTES;
use crate::reader::{
    ArchiveReader, ArchivedBlocks, ByHeight, Detail, Message, NoPage, StreamReader,
};
use crate::republisher::{self, Comparer};
use crate::state::StreamState;
use crate::streams::StreamDef;
use crate::values::{Height, HeightRange};

/// A stream that is to be checked.
#[derive(Clone)]
pub struct Checked {
    pub stream: StreamDef,
    pub reader: Arc<dyn StreamReader>,
    /// Without it, archived records are asked of the service, as a DApp would.
    pub archive: Option<Arc<Archive>>,
}

type Records = BTreeMap<String, Bytes>;

pub(super) struct Stored {
    stream: StreamDef,
    comparer: Comparer,
    first_block: Height,
    window: ByHeight,
    archive: Arc<dyn ArchiveReader>,
    archived_to: Height,
    archived: Option<ArchivedBlocks>,
    /// The next archived height that has records, or up to which there are none.
    ahead: Option<(Height, Vec<Message>)>,
}

impl Stored {
    pub fn new(checked: &Checked, state: &StreamState, heights: HeightRange) -> Self {
        let (reader, first_block) = (checked.reader.clone(), state.published().first_block);
        let in_window = HeightRange::new(heights.from.max(first_block), heights.to);
        Self {
            stream: checked.stream,
            comparer: Comparer::new(checked.stream, reader.clone()),
            first_block,
            window: ByHeight::new(&reader, state.runs(), in_window, Detail::Values),
            archive: match checked.archive.clone() {
                Some(archive) => Arc::new(DirectReader { archive, reader }),
                None => reader.archive(),
            },
            archived_to: heights.to.min(first_block.saturating_sub(1)),
            archived: None,
            ahead: None,
        }
    }

    pub fn name(&self) -> &'static str {
        self.stream.name
    }

    /// A height's values as they are stored, by key. Heights must come in rising order.
    pub async fn at(&mut self, height: Height, tally: &mut Tally) -> Result<Records, Error> {
        let records = match height >= self.first_block {
            true => {
                let messages = self.window.at(height).await?.into_iter();
                messages.map(|(key, message)| (key, message.value)).collect()
            }
            false => self.archived_at(height, tally).await?,
        };
        tally.count_stored(records.iter());
        Ok(records)
    }

    /// In this build's schema revision. An oversized one that cannot be fetched is left out.
    pub async fn whole_values(&mut self, records: &Records) -> Result<Vec<Bytes>, Error> {
        let mut values = Vec::with_capacity(records.len());
        for value in records.values() {
            values.extend(self.comparer.whole_value(value.clone()).await?);
        }
        Ok(values)
    }

    /// Counts how what [`Self::at`] has given differs from the block's own records.
    pub async fn compare(
        &mut self,
        block: &Block,
        records: Records,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        if block.height >= self.first_block {
            tally.count_difference(&self.comparer.difference_of_values(block, records).await?);
            return Ok(());
        }
        if records.values().any(|value| value.len() > MAX_VALUE_BYTES) {
            let own = (self.stream.encode)(block).map_err(republisher::Error::from)?;
            own.iter().for_each(|own| tally.count_as_in_nats(own, records.get(&own.key)));
        }
        tally.count_difference(&self.comparer.archived_difference(block, records).await?);
        Ok(())
    }

    /// What the archive cannot give counts as missing.
    async fn archived_at(&mut self, height: Height, tally: &mut Tally) -> Result<Records, Error> {
        while self.ahead.as_ref().is_none_or(|(next, _)| *next < height) {
            let rest = HeightRange::new(height, self.archived_to);
            let blocks = self.archived.get_or_insert_with(|| {
                ArchivedBlocks::new(self.archive.clone(), rest, Default::default())
            });
            let lacking_to = match blocks.next().await {
                Ok(next) => {
                    self.ahead = next.or(Some((Height::MAX, Vec::new())));
                    continue;
                }
                Err(NoPage::Damaged { path, heights }) => {
                    tally.damaged_files.insert(path);
                    heights.to.max(height)
                }
                Err(NoPage::NotHeld { .. }) => height,
                Err(error) => return Err(Error::CannotCheck(error.to_string())),
            };
            (self.archived, self.ahead) = (None, Some((lacking_to, Vec::new())));
        }
        let records = self
            .ahead
            .take_if(|(next, _)| *next == height)
            .into_iter()
            .flat_map(|(_, records)| records);
        Ok(records.map(|record| (record.name, record.value)).collect())
    }
}
