//! Carries a cursor over to a filter with other values.
//!
//! A bare cursor is corrected from its start. One that has a [`KeptList`] searches its delivered heights for the added
//! values, a stretch at a time, and is corrected where they match. That search reads by the views which the cursor has
//! been brought up to, so whatever changes afterwards is news to the cursor, and brings its own correction.

use std::time::Duration;

use tokio::time::Instant;

use crate::batches::{
    Batch, BatchReader, BatchSize, Needs, NotRead, Source, Sources, View, held_by_all,
};
use crate::client::Error;
use crate::layout::{Cursor, KeptList, Pattern, Search};
use crate::reader::ArchiveQuery;
use crate::util::text::printable;
use crate::values::{Height, HeightRange, Ranges};

const FILTER_CHANGED: &str = "the filter has changed";
const VALUE_ADDED: &str = "a value was added to the filter";

/// How many scattered heights are corrected, and then read again, at a time.
const HEIGHTS_AT_ONCE: usize = ArchiveQuery::MAX_SET_VALUES;
/// A search that has found fewer stops after this long, so that its place can be saved.
const SEARCH_TIME: Duration = Duration::from_secs(1);
/// In the window, going to a height costs about as much as reading this many keys on the way.
const KEYS_A_SEEK: u64 = 2_000;

/// Fails unless `cursor` can go on under these filters, whose name is `name`. If it keeps its list, that notes the change.
pub(super) fn change_filters(
    cursor: &mut Cursor,
    sources: &Sources,
    name: &str,
) -> Result<(), Error> {
    let filters: Vec<Pattern> = sources.iter().map(|source| source.pattern.clone()).collect();
    let known = cursor.list.as_ref().filter(|list| !list.filters.is_empty());
    let old_names: Vec<&str> = cursor.filter.name.split(" and ").collect();
    let is_alike = |(place, source): (usize, &Source)| {
        let old_name = old_names.get(place).copied().unwrap_or_default();
        let touched = old_name.strip_suffix(Sources::TOUCHED);
        let old = known.and_then(|list| list.filters.get(place).cloned());
        touched.is_some() == source.follows_others
            && match old.or_else(|| Pattern::named(touched.unwrap_or(old_name))) {
                Some(old) => old.has_tokens_of(&source.pattern),
                None => !source.pattern.takes_all(),
            }
    };
    if !sources.iter().enumerate().all(is_alike) {
        return Err(Error::invalid(format!(
            "the cursor is for {}, and not for {name}. Only a filter's values may change. To filter by other tokens, \
             drop all that was derived, and start again at height {}",
            printable(&cursor.filter.name),
            cursor.start
        )));
    }
    let has_changed = |list: &mut KeptList| !list.filters.is_empty() && list.filters != filters;
    if let Some(mut list) = cursor.list.take_if(has_changed) {
        list.change_to(filters, cursor);
        cursor.list = Some(list);
    }
    Ok(())
}

/// Gives `cursor` the name of these filters, with the correction that this takes. Returns the delivered heights that
/// have expired, and so get none.
pub(super) fn rename(
    cursor: &mut Cursor,
    sources: &Sources,
    views: &[View],
) -> Option<HeightRange> {
    // Until then it keeps the old name, so that a reader who drops the list corrects it from its start.
    if cursor.is_searching() {
        return None;
    }
    let name = sources.names().1;
    let is_settled = cursor.filter.name == name || cursor.knows_values();
    cursor.filter.name = name;
    if let Some(list) = cursor.list.as_mut().filter(|list| list.filters.is_empty()) {
        list.filters = sources.iter().map(|source| source.pattern.clone()).collect();
    }
    if is_settled {
        return None;
    }
    let held = HeightRange::new(held_by_all(views).from, Height::MAX);
    let passed = cursor.delivered().into_iter().reduce(HeightRange::hull);
    cursor.correct(held, FILTER_CHANGED);
    passed?.without(held).next()
}

/// What a step of the search has come to.
pub(super) enum Searched {
    /// The search has nothing to do before the heights that the cursor wants next.
    NotDue,
    /// These heights cannot be read yet.
    Blocked(HeightRange),
    /// The cursor after the step, and the heights that expired before they could be searched.
    Moved(Box<Cursor>, Option<HeightRange>),
}

/// The reads of a cursor that keeps its list, which have other filters than the subscription. They hold for one set of views.
#[derive(Default)]
pub(super) struct ListReads {
    /// With the keys that it looks for.
    search: Option<(Vec<Option<Pattern>>, BatchReader)>,
    /// With the heights that it has left.
    replay: Option<(BatchReader, HeightRange)>,
}

impl ListReads {
    /// Searches one stretch, if that is due before the heights that `cursor` wants.
    pub async fn search(
        &mut self,
        sources: &Sources,
        views: &[View],
        cursor: &Cursor,
        last: Height,
    ) -> Result<Searched, NotRead> {
        let mut searches = cursor.list.iter().flat_map(|list| &list.searches).enumerate();
        let Some((place, Search { keys, heights })) = searches.find(|(_, it)| it.concerns(last))
        else {
            return Ok(Searched::NotDue);
        };
        let searched_below = |height: Height| {
            let mut moved = Box::new(cursor.clone());
            moved.list.iter_mut().for_each(|list| list.searches[place].heights.from = height);
            moved
        };
        // A height that is yet to be delivered gets all its records then.
        let Some(next) = cursor.delivered().into_iter().find_map(|it| it.overlap(*heights)) else {
            let mut moved = Box::new(cursor.clone());
            moved.list.iter_mut().for_each(|list| drop(list.searches.remove(place)));
            rename(&mut moved, sources, views);
            return Ok(Searched::Moved(moved, None));
        };
        let held = HeightRange::new(held_by_all(views).from, Height::MAX);
        if let Some(expired) = next.without(held).next() {
            return Ok(Searched::Moved(searched_below(expired.to + 1), Some(expired)));
        }
        let Some(next) = next.overlap(HeightRange::new(0, last)) else {
            return Ok(Searched::Moved(searched_below(next.from), None));
        };
        if next.from > cursor.wanted().from {
            return Ok(Searched::NotDue);
        }

        let mut reader = match self.search.take().filter(|(own, _)| own == keys) {
            Some((_, reader)) => reader,
            None => {
                let each = sources.iter().zip(views).zip(keys);
                let searched = each.filter_map(|((source, view), keys)| {
                    Some((source.with_pattern(keys.clone()?), view.clone()))
                });
                let (sources, views) = searched.unzip();
                BatchReader::at(Sources::unchecked(sources), views).needing(Needs::Keys)
            }
        };
        if reader.readable(next).is_none() {
            return Ok(Searched::Blocked(next));
        }
        let (found, searched_to) = find_heights(&mut reader, next).await?;
        let mut moved = searched_below(searched_to.saturating_add(1));
        found.as_slice().iter().for_each(|heights| moved.correct(*heights, VALUE_ADDED));
        (self.search, self.replay) = (Some((keys.clone(), reader)), None);
        Ok(Searched::Moved(moved, None))
    }

    /// Reads a batch from the start of `wanted`, which is readable. `None` if the subscription's own filters will do.
    pub async fn replay(
        &mut self,
        sources: &Sources,
        views: &[View],
        cursor: &Cursor,
        (wanted, last): (HeightRange, Height),
    ) -> Result<Option<Batch>, NotRead> {
        let goes_on = |(reader, left): &(BatchReader, HeightRange)| {
            left.contains(wanted.from) && left.to <= last && reader.readable(*left).is_some()
        };
        let begun = self.replay.take().filter(goes_on);
        let Some((mut reader, left)) =
            begun.or_else(|| plan(sources, views, cursor, (wanted, last)))
        else {
            return Ok(None);
        };
        let batch = reader.read(left, BatchSize::USUAL).await?;
        self.replay = left.without(batch.heights).next().map(|left| (reader, left));
        Ok(Some(batch))
    }
}

/// The first few of `wanted` at which `reader` finds anything, and the height up to which those are all.
async fn find_heights(
    reader: &mut BatchReader,
    wanted: HeightRange,
) -> Result<(Ranges, Height), NotRead> {
    let (due, mut found, mut left) = (Instant::now() + SEARCH_TIME, Vec::new(), wanted);
    loop {
        let items = Some(HEIGHTS_AT_ONCE - found.len());
        let size = BatchSize { items, count_items: |_| 1, ..BatchSize::USUAL };
        match reader.read(left, size).await {
            Ok(Batch { heights, blocks }) => {
                found.extend(blocks.into_iter().map(|(height, _)| height));
                left.from = heights.to.saturating_add(1);
            }
            // What was found before it counts, and the next step meets it again.
            Err(_) if left != wanted => break,
            Err(error) => return Err(error),
        }
        if found.len() >= HEIGHTS_AT_ONCE
            || due <= Instant::now()
            || reader.readable(left).is_none()
        {
            break;
        }
    }
    Ok((found.into_iter().collect(), left.from - 1))
}

/// A reader with the values that are wanted at the start of `wanted`, and the heights that it is good for. It
/// also takes the next few corrected ranges, where one read of all costs less than a read of each.
fn plan(
    sources: &Sources,
    views: &[View],
    cursor: &Cursor,
    (wanted, last): (HeightRange, Height),
) -> Option<(BatchReader, HeightRange)> {
    let KeptList { removed, .. } = cursor.list.as_ref()?;
    let last_like = removed.last_like(wanted.from);
    let alike = HeightRange::new(wanted.from, last_like.map_or(last, |it| it.min(last)));
    let is_near = |below: Height, above: Height| {
        views.iter().all(|view| {
            let keys = u64::from(above - below) * view.state.records() / view.kept.len().max(1);
            view.is_archived(above) || keys <= KEYS_A_SEEK
        })
    };
    let (mut heights, mut named) = (wanted.overlap(alike)?, Vec::<Height>::new());
    let may_name = sources.iter().all(|it| it.follows_others || !it.pattern.takes_all());
    for range in cursor.replay.iter().map_while(|it| it.overlap(alike)).filter(|_| may_name) {
        let has_room = named.len() as u64 + range.len() <= HEIGHTS_AT_ONCE as u64;
        if !has_room || named.last().is_some_and(|below| !is_near(*below, range.from)) {
            break;
        }
        named.extend(range.from..=range.to);
    }
    let is_scattered = named.last().is_some_and(|highest| *highest > heights.to);
    if !is_scattered && last_like.is_none() {
        return None;
    }
    heights.to = named.last().copied().filter(|_| is_scattered).unwrap_or(heights.to);
    let with_values = |(place, source): (usize, &Source)| {
        let source = match last_like {
            Some(_) => source.with_pattern(removed.added_to(&source.pattern, place, wanted.from)),
            None => source.clone(),
        };
        if is_scattered && !source.follows_others { source.at_heights(&named) } else { source }
    };
    let sources = Sources::unchecked(sources.iter().enumerate().map(with_values).collect());
    Some((BatchReader::at(sources, views.to_vec()), heights))
}
