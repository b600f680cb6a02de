//! Reads a bucket's records in height order and bounded memory, by merging its runs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};

use super::{Detail, Kind, Message, Result, StoreError, StreamReader};
use crate::layout::{Run, Runs, height_of};
use crate::values::{Height, HeightRange};

/// Reading this many messages costs about as much as one more step of a search.
const SEEK_PRECISION: u64 = 64;
const SEEK_GROWTH: u64 = 8;

/// What one pass over an unordered run keeps, beyond its lowest height.
const UNORDERED_PASS_BYTES: usize = 8 << 20;

type Records = BoxStream<'static, Result<(Height, Message)>>;

struct RunReader {
    /// No record of the run lies lower, so it is not opened before this height is wanted.
    lowest: Height,
    peeked: Option<Message>,
    records: Records,
}

/// The live records of a range. One that is replaced during the read may be left out.
pub struct ByHeight {
    readers: Vec<RunReader>,
}

impl ByHeight {
    pub fn new(
        reader: &Arc<dyn StreamReader>,
        runs: &Runs,
        heights: HeightRange,
        detail: Detail,
    ) -> Self {
        let run_reader = |run: &Run| {
            let wanted = HeightRange::new(run.from.max(heights.from), run.to.min(heights.to));
            let read = if run.ordered { ordered } else { unordered };
            RunReader {
                lowest: wanted.from,
                peeked: None,
                records: read(reader.clone(), *run, wanted, detail),
            }
        };
        Self { readers: runs.touching(heights).map(run_reader).collect() }
    }

    /// The records of `height`, by key. Heights must be asked for in rising order.
    pub async fn at(&mut self, height: Height) -> Result<BTreeMap<String, Message>> {
        let mut found = BTreeMap::new();
        while let Some(message) = self.next_up_to(height).await? {
            if height_of(&message.name) == height {
                found.insert(message.name.clone(), message);
            }
        }
        Ok(found)
    }

    /// The next record in height order, unless it lies above `limit`. Runs that were joined may
    /// overlap, and then a record comes twice.
    pub async fn next_up_to(&mut self, limit: Height) -> Result<Option<Message>> {
        loop {
            let lowest =
                self.readers.iter_mut().enumerate().min_by_key(|(_, run_reader)| run_reader.lowest);
            let Some((at, run_reader)) =
                lowest.filter(|(_, run_reader)| run_reader.lowest <= limit)
            else {
                return Ok(None);
            };
            if let Some(message) = run_reader.peeked.take() {
                return Ok(Some(message));
            }
            match run_reader.records.try_next().await? {
                Some((height, message)) => {
                    (run_reader.lowest, run_reader.peeked) = (height, Some(message))
                }
                None => drop(self.readers.remove(at)),
            }
        }
    }
}

/// A sequence before which no record of these heights lies, if the bucket may have any.
pub async fn lowest_sequence(
    reader: &dyn StreamReader,
    runs: &Runs,
    heights: HeightRange,
) -> Result<Option<u64>> {
    let mut lowest = None;
    for run in runs.touching(heights) {
        let sequence = first_sequence(reader, run, Kind::Record, heights.from).await?;
        lowest = lowest.into_iter().chain(sequence).min();
    }
    Ok(lowest)
}

/// Where the part of a run of `kind` from `height` on starts, if anything of that may be left.
pub async fn first_sequence(
    reader: &dyn StreamReader,
    run: &Run,
    kind: Kind,
    height: Height,
) -> Result<Option<u64>> {
    if run.to < height || run.from >= height || !run.ordered {
        return Ok((run.to >= height).then_some(run.first_sequence));
    }
    let mut messages =
        reader.messages(seek(reader, run, kind, height).await?..=run.last_sequence, Detail::Keys);
    while let Some(message) = messages.try_next().await? {
        if message.kind == kind && (height..=run.to).contains(&height_of(&message.name)) {
            return Ok(Some(message.sequence));
        }
    }
    Ok(None)
}

/// Finds a sequence shortly before a run's first message of `height` or above.
///
/// It starts where an even spread would put that, and not in the middle, because each probe far from the
/// others makes the server load a file.
async fn seek(reader: &dyn StreamReader, run: &Run, kind: Kind, height: Height) -> Result<u64> {
    let (mut low, mut high) = (run.first_sequence, run.last_sequence);
    if !run.ordered || height <= run.from {
        return Ok(low);
    }
    let share = f64::from(height - run.from) / run.heights().len().max(1) as f64;
    let mut guess = low.saturating_add((high.saturating_sub(low) as f64 * share) as u64);
    let mut stride = SEEK_PRECISION;
    while high.saturating_sub(low) > SEEK_PRECISION {
        // Once a stride has overshot, the rest is bisection.
        let probe = if (low..high).contains(&guess) { guess } else { low.midpoint(high) };
        match probe_below(reader, run, kind, height, probe..=high).await? {
            Some(sequence) => (low, guess) = (sequence + 1, sequence.saturating_add(stride)),
            None => (high, guess) = (probe, probe.saturating_sub(stride)),
        }
        stride = stride.saturating_mul(SEEK_GROWTH);
    }
    Ok(low)
}

/// The sequence of one of the run's messages near the start of `sequences`, if it lies below `height`.
async fn probe_below(
    reader: &dyn StreamReader,
    run: &Run,
    kind: Kind,
    height: Height,
    sequences: RangeInclusive<u64>,
) -> Result<Option<u64>> {
    let mut probe = *sequences.start();
    while sequences.contains(&probe)
        && let Some(message) =
            reader.next_message(probe).await?.filter(|found| sequences.contains(&found.sequence))
    {
        let found = height_of(&message.name);
        if message.kind == kind && run.heights().contains(found) {
            return Ok((found < height).then_some(message.sequence));
        }
        // Other kinds and other runs' messages say nothing, so look further on.
        probe = message.sequence + 1 + 2 * (probe - sequences.start());
    }
    Ok(None)
}

fn records_of(reader: &dyn StreamReader, run: Run, from_sequence: u64, detail: Detail) -> Records {
    let in_run = move |message: Message| {
        let height = height_of(&message.name);
        let belongs = message.kind == Kind::Record && run.heights().contains(height);
        future::ok(belongs.then_some((height, message)))
    };
    reader.messages(from_sequence..=run.last_sequence, detail).try_filter_map(in_run).boxed()
}

fn ordered(
    reader: Arc<dyn StreamReader>,
    run: Run,
    wanted: HeightRange,
    detail: Detail,
) -> Records {
    let opened = async move {
        let start = seek(&*reader, &run, Kind::Record, wanted.from).await?;
        Ok::<_, StoreError>(records_of(&*reader, run, start, detail))
    };
    stream::once(opened)
        .try_flatten()
        .try_skip_while(move |(height, _)| future::ok(*height < wanted.from))
        .try_take_while(move |(height, _)| future::ok(*height <= wanted.to))
        .boxed()
}

/// Reads the whole run as often as it takes, each time keeping the lowest heights that fit.
fn unordered(
    reader: Arc<dyn StreamReader>,
    run: Run,
    wanted: HeightRange,
    detail: Detail,
) -> Records {
    let pass = move |rest: Option<HeightRange>| {
        let mut records = records_of(&*reader, run, run.first_sequence, detail);
        async move {
            let Some(mut kept) = rest else { return Ok::<_, StoreError>(None) };
            let weight =
                |message: &Message| size_of::<Message>() + message.name.len() + message.value.len();
            let (mut by_height, mut bytes) = (BTreeMap::<Height, Vec<Message>>::new(), 0);
            while let Some((height, message)) = records.try_next().await? {
                if kept.contains(height) {
                    bytes += weight(&message);
                    by_height.entry(height).or_default().push(message);
                }
                while bytes > UNORDERED_PASS_BYTES
                    && by_height.len() > 1
                    && let Some((highest, dropped)) = by_height.pop_last()
                {
                    bytes -= dropped.iter().map(weight).sum::<usize>();
                    kept.to = highest - 1;
                }
            }
            let rest = (kept.to < wanted.to).then(|| HeightRange::new(kept.to + 1, wanted.to));
            let sorted = by_height.into_iter().flat_map(|(height, messages)| {
                messages.into_iter().map(move |message| Ok((height, message)))
            });
            Ok(Some((stream::iter(sorted), rest)))
        }
    };
    stream::try_unfold(Some(wanted), pass).try_flatten().boxed()
}
