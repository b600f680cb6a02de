//! Sorts what a source sends by height, in stretches of a bounded size.
//!
//! An archive's records mostly come as whole row groups. Each of those comes with its first height, and is kept for
//! the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::RecordBatch;
use crate::archive::PackedGroup;
use crate::chain::SourceError;
use crate::streams::Record;
use crate::util::parse_json;
use crate::values::{Height, HeightRange};

/// A stretch takes no more heights once its records have this many bytes, as JSON.
const STRETCH_BYTES: usize = 3 << 20;
/// A row group counts as at least this, so that a stretch has few.
const MIN_GROUP_BYTES: usize = 64 << 10;

/// The whole values of one height, by stream.
pub type Values = BTreeMap<&'static str, Vec<Bytes>>;

/// Row groups with their streams' names, in the order in which they came.
type Groups = Vec<(&'static str, Arc<PackedGroup>)>;

/// The records of one height.
pub struct StoredBlock {
    pub height: Height,
    values: Values,
    groups: Arc<Groups>,
}

impl StoredBlock {
    pub fn new(height: Height, values: Values) -> Self {
        Self { height, values, groups: Arc::default() }
    }

    /// A value that does not parse is left out, which a hash then shows.
    pub(super) fn records<R: Record>(&self) -> impl Iterator<Item = R> {
        let values = self.values.get(R::STREAM).map_or(&[][..], Vec::as_slice);
        // A read that begins anew within a row group sends the rest of that group as values.
        let group =
            self.groups.iter().filter(|_| values.is_empty()).rfind(|(stream, group)| {
                *stream == R::STREAM && group.heights().contains(self.height)
            });
        let rows = group.into_iter().flat_map(|(_, group)| group.records(self.height));
        rows.chain(values.iter().filter_map(|value| parse_json(value).ok()))
    }
}

/// The records of some consecutive heights.
pub(super) struct Stretch {
    heights: HeightRange,
    blocks: Vec<(Height, Values)>,
    groups: Groups,
    /// Of its values, and of the row groups that start in it.
    pub bytes: usize,
}

impl Stretch {
    /// One for each height.
    pub fn into_blocks(self) -> impl Iterator<Item = StoredBlock> {
        let (mut blocks, groups) = (self.blocks.into_iter().peekable(), Arc::new(self.groups));
        (self.heights.from..=self.heights.to).map(move |height| {
            let values = blocks.next_if(|(at, _)| *at == height).unwrap_or_default().1;
            StoredBlock { height, values, groups: groups.clone() }
        })
    }
}

/// Each stream's newest row group.
#[derive(Default)]
struct OpenGroups(BTreeMap<&'static str, Arc<PackedGroup>>);

impl OpenGroups {
    fn begin(&mut self, heights: HeightRange) -> Stretch {
        self.0.retain(|_, group| group.heights().contains(heights.from));
        let groups = self.0.iter().map(|(stream, group)| (*stream, group.clone())).collect();
        Stretch { heights, blocks: Vec::new(), groups, bytes: 0 }
    }

    fn split(&mut self, batch: RecordBatch) -> Vec<Stretch> {
        if batch.is_of_newer_view {
            self.0.clear();
        }
        let (mut full, mut last) = (Vec::new(), self.begin(batch.heights));
        for (height, mut values) in batch.blocks {
            if last.bytes >= STRETCH_BYTES {
                last.heights.to = height - 1;
                let next = self.begin(HeightRange::new(height, batch.heights.to));
                full.push(std::mem::replace(&mut last, next));
            }
            for (stream, values) in &mut values {
                if let Some(group) = values.first().and_then(PackedGroup::in_value).map(Arc::new) {
                    values.clear();
                    last.bytes += group.record_bytes().max(MIN_GROUP_BYTES);
                    last.groups.push((stream, group.clone()));
                    self.0.insert(stream, group);
                }
                last.bytes += values.iter().map(Bytes::len).sum::<usize>();
            }
            last.blocks.push((height, values));
        }
        full.push(last);
        full
    }
}

/// It yields before each, since a stranger's batch can take minutes to decode, and its reader must stay abortable.
pub(super) fn stretches(
    batches: impl Stream<Item = Result<RecordBatch, SourceError>>,
) -> impl Stream<Item = Result<Stretch, SourceError>> {
    let mut groups = OpenGroups::default();
    let after_yielding = async |stretch| {
        tokio::task::yield_now().await;
        Ok(stretch)
    };
    batches
        .map_ok(move |batch| stream::iter(groups.split(batch)).then(after_yielding))
        .try_flatten()
}
