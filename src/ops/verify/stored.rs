//! What a stream holds for each height of a range, whether in NATS or in its archive.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{Error, Tally};
use crate::archive::{Archive, DirectReader};
use crate::batches::{self, BatchReader, EachHeight, Needs, Source, View};
use crate::chain::Block;
use crate::layout::MAX_VALUE_BYTES;
use crate::reader::{NoPage, StreamReader};
use crate::republisher::{self, Comparer};
use crate::streams::StreamDef;
use crate::values::Height;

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
    heights: EachHeight,
    /// The archive cannot give the heights up to this one, so they count as missing.
    lacks_up_to: Option<Height>,
}

impl Stored {
    pub fn new(checked: &Checked, view: &View, last: Height) -> Self {
        let Checked { stream, reader, archive } = checked.clone();
        let mut source = Source::unfiltered(reader.clone(), stream.order);
        if let Some(archive) = archive {
            source.archive = Some(Arc::new(DirectReader { archive, reader: reader.clone() }));
        }
        let as_stored = BatchReader::at(source.into(), vec![view.clone()]).needing(Needs::Nothing);
        Self {
            stream,
            comparer: Comparer::new(stream, reader),
            first_block: view.kept.from,
            heights: EachHeight::new(as_stored, last),
            lacks_up_to: None,
        }
    }

    pub fn name(&self) -> &'static str {
        self.stream.name
    }

    /// A height's values as they are stored, by key. Heights must come in rising order.
    pub async fn at(&mut self, height: Height, tally: &mut Tally) -> Result<Records, Error> {
        let mut records = Records::new();
        if self.lacks_up_to < Some(height) {
            match self.heights.at(height).await.map_err(batches::Error::from) {
                Ok(found) => {
                    records.extend(found.into_iter().map(|it| (it.record.key, it.record.value)))
                }
                Err(error) => match error.of_archive() {
                    Some(NoPage::Damaged { path, heights }) => {
                        tally.damaged_files.insert(path.clone());
                        self.lacks_up_to = Some(heights.to);
                    }
                    Some(NoPage::NotHeld { .. }) => {}
                    _ => return Err(Error::CannotCheck(error.to_string())),
                },
            }
        }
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
}
