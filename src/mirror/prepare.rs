//! Works out how the stored tables become the wanted ones. All checks come before any change, so that a
//! refusal changes nothing.

use tracing::{info, warn};

use super::events::EventTables;
use super::fills::{Fill, Fills};
use super::group::FilterChange;
use super::indexes::IndexChanges;
use super::positions::{StoredPosition, TableState};
use super::prune::{Pruner, Unwanted};
use super::records::RecordTable;
use super::start::{self, AskedStart};
use super::tables::Tables;
use super::writer::newest_seen;
use super::{Database, Error, TableGroup, corrections, removed};
use crate::abi::Contracts;
use crate::client::{self, Client, Start};
use crate::layout::{ApiVersion, Cursor, KeptList, Pattern, Removal, RemovedValues, VersionStatus};
use crate::schema::{Comparison, Schema};
use crate::util::text::excerpt;
use crate::values::{Height, HeightRange};

/// What all tables of one run have in common.
pub struct Preparation<'a> {
    pub client: &'a Client,
    pub stored: &'a [StoredPosition],
    pub from: Option<AskedStart>,
    pub last: Height,
    pub skips_expired: bool,
    pub prunes: bool,
}

pub struct Prepared {
    pub tables: Tables,
    pub position: StoredPosition,
    pub fills: Fills,
    /// Where its subscription starts. A new one may begin above its stored cursor, if that expires first.
    pub start: Start,
    /// If the tables are being filled or corrected, the height with which that ends.
    pub goal: Option<Height>,
    /// The newest height that this run wants and the stream has.
    pub newest: Option<Height>,
    /// Whether the tables are of an older API version.
    has_moved: bool,
    /// Whether an older release has written the tables.
    is_outdated: bool,
    /// What is to be pruned.
    unwanted: Option<Unwanted>,
    /// The stream's lowest height.
    first_block: Height,
}

impl Prepared {
    /// Makes or alters the tables.
    pub async fn alter_tables(&self, database: &mut Database) -> Result<(), Error> {
        match &self.tables {
            Tables::Events(events) => {
                events.alter(database, self.position.cursor.first_height()).await?;
                if self.is_outdated {
                    events.upgrade_rows(database).await?;
                }
            }
            Tables::Records(records) => {
                records.table.fit(database).await?;
                if self.has_moved {
                    records.renumber(database).await?;
                }
            }
        }
        Ok(())
    }

    /// For each table whose indexes are not as they should be, what has to change.
    pub async fn index_changes(&self, database: &mut Database) -> Result<Vec<IndexChanges>, Error> {
        let mut all = Vec::new();
        for table in self.tables.all().iter() {
            all.push(table.index_changes(database).await?);
        }
        all.retain(|changes| !changes.is_empty());
        Ok(all)
    }

    /// Deletes the rows that are no longer wanted. `others` are the groups before it, which are pruned already.
    pub async fn prune(
        &mut self,
        database: &mut Database,
        group: &TableGroup,
        others: &[Self],
    ) -> Result<(), Error> {
        let (mut pruner, is_touched) =
            (Pruner::new(database), matches!(group, TableGroup::Touched(_)));
        if let Tables::Events(events) = &self.tables {
            events.prune(&mut pruner).await?;
        }
        match &self.unwanted {
            None => {}
            Some(_) if is_touched => {
                let tables: Vec<_> = others.iter().flat_map(|it| it.tables.names()).collect();
                pruner.untouched_transactions(&tables).await?
            }
            Some(unwanted) => {
                let filter = group.filters().pop().map(|(_, keys)| keys).unwrap_or_default();
                for table in self.tables.names() {
                    pruner.by_filter(&table, &filter, unwanted).await?;
                }
            }
        }
        let pruned = pruner.finish();
        // A transaction may belong to a row that its table has yet to get.
        let is_behind = |other: &Self| {
            other.position.state != TableState::Following
                || other.fills.first().is_some()
                || other.position.cursor.next < self.position.cursor.next
        };
        if is_touched && others.iter().any(is_behind) {
            let held = pruned
                .hull()
                .and_then(|it| it.overlap(HeightRange::new(self.first_block, Height::MAX)));
            self.fills.0.extend(held.map(|heights| Fill { heights, ..Fill::of(None) }));
        }
        corrections::list(database, group.name(), pruned.as_slice(), corrections::PRUNED).await
    }
}

impl Preparation<'_> {
    /// Only reads.
    pub async fn prepare(
        &self,
        database: &mut Database,
        group: &TableGroup,
    ) -> Result<Prepared, Error> {
        let (client, query) = (self.client, group.query(None));
        let schemas = client.schemas(group.stream()).await?;
        let fresh = client.follow_raw(&query, Start::First).await?.cursor().clone();
        let (version, first_block) = (client.api_version(), fresh.first_height());
        self.stored.iter().try_for_each(|it| it.check_source(version, fresh.chain_id()))?;

        let earlier = self.stored.iter().find(|position| position.stream == group.name());
        let (tables, earlier) = match group {
            TableGroup::Events { contracts, .. } => {
                let (events, goes_on) =
                    EventTables::prepare(database, contracts, earlier, self.prunes).await?;
                (Tables::Events(Box::new(events)), earlier.filter(|_| goes_on))
            }
            _ => {
                let present = database.columns_of(group.name()).await?;
                match earlier {
                    _ if present.is_empty() => {}
                    None => return Err(Error::not_own(group.name())),
                    Some(earlier) if earlier.version == version => {
                        earlier.check_columns(&schemas, &present)?;
                    }
                    Some(_) => {}
                }
                // Dropping a table is how to start it over.
                let earlier = earlier.filter(|_| !present.is_empty());
                (Tables::Records(RecordTable::new(group.name(), &schemas)?), earlier)
            }
        };

        let mut unwanted = None;
        let (start, cursor, fills) = match earlier {
            Some(earlier) => {
                let fills = Fills::read(database, group.name()).await?;
                let mut cursor = self.moved(group, earlier, &schemas, &fresh).await?;
                let mut change = self.filter_change(group, earlier)?;
                let values = self.removed_values(database, group, &tables, &mut change).await?;
                if self.prunes && (change.is_narrowed || !values.is_empty()) {
                    let tokens =
                        schemas.last().map(|schema| schema.key.clone()).unwrap_or_default();
                    unwanted = Some(Unwanted { values, is_narrowed: change.is_narrowed, tokens });
                } else if !values.is_empty() {
                    cursor.list = Some(KeptList { removed: values, ..KeptList::default() });
                }
                if let Tables::Events(events) = &tables {
                    // A contract that is new to the tables is wanted as far back as the stream goes.
                    let is_unbounded = events.newly_wanted_from() == Some(0) && self.from.is_none();
                    if is_unbounded && cursor.first_height() > 0 {
                        start::check_genesis(client, group, first_block).await?;
                    }
                }
                let (cursor, fills) =
                    self.widened(group, change.added, &tables, cursor, fills, first_block)?;
                (cursor.clone().into(), cursor, fills)
            }
            None => {
                let start =
                    start::of_new_tables(client, group, self.from, first_block, self.skips_expired)
                        .await?;
                let cursor = client.follow_raw(&query, start.clone()).await?.cursor().clone();
                (start, cursor, Fills::default())
            }
        };
        if let Some(first) = fills.first() {
            // It fails if that has expired.
            drop(client.follow_raw(&query, Start::Height(first)).await?);
        }
        let mut position = StoredPosition::new(group.name(), &group.filter(), version, cursor);
        position.state = earlier.map_or(position.state, |earlier| earlier.state);
        let newest = newest_seen(&fresh).map(|newest| newest.min(self.last));
        let goal = match position.state {
            TableState::Following => None,
            TableState::Filling => newest,
            TableState::Correcting => corrections::highest(database, group.name()).await?,
        };
        Ok(Prepared {
            tables,
            position,
            fills,
            start,
            goal,
            newest,
            has_moved: earlier.is_some_and(|earlier| earlier.version != version),
            is_outdated: earlier.is_some_and(|earlier| earlier.is_outdated),
            unwanted,
            first_block,
        })
    }

    /// The earlier cursor, as one for today's filter and API version. `fresh` is a new cursor for those.
    async fn moved(
        &self,
        group: &TableGroup,
        earlier: &StoredPosition,
        schemas: &[Schema],
        fresh: &Cursor,
    ) -> Result<Cursor, Error> {
        let (old, new, query) = (earlier.version, self.client.api_version(), group.query(None));
        if old == new {
            return Ok(earlier.cursor.in_scope_of(fresh));
        }
        let refusal = |why: String| {
            earlier.refusal(&format!("is of API version {old}, and cannot move to {new}: {why}"))
        };
        let status = async |version: ApiVersion| {
            let all = self.client.versions().await?;
            Ok::<_, Error>(all.iter().find(|info| info.version == version).map(|info| info.status))
        };
        if status(new).await? == Some(VersionStatus::Syncing) {
            let problem = format!("API version {new} is still syncing. Move to it once it is live");
            return Err(Error::unusable(problem));
        }
        let older = self.client.at_version(old);
        let old_schemas = older.schemas(group.stream()).await.map_err(|error| match error {
            client::Error::Retired { .. } | client::Error::NotPublished { .. } => {
                refusal(format!("{old} is gone, and with it what changed since the last run"))
            }
            other => other.into(),
        })?;
        let pairs = old_schemas.iter().flat_map(|old| schemas.iter().map(move |new| (old, new)));
        let breaks = pairs.flat_map(|(old, new)| Comparison::of(old, new).breaking());
        if let Some(why) = breaks.into_iter().next() {
            return Err(refusal(why));
        }
        info!("{}: moving from API version {old} to {new}", group.name());
        let old_fresh = older.follow_raw(&query, Start::First).await?.cursor().clone();
        Ok(self.client.carry_over(&query, &older, earlier.cursor.in_scope_of(&old_fresh)).await?)
    }

    fn filter_change(
        &self,
        group: &TableGroup,
        earlier: &StoredPosition,
    ) -> Result<FilterChange, Error> {
        let cure = match group.beside(&earlier.pattern) {
            Some(change) if self.prunes || !change.is_narrowed => return Ok(change),
            Some(_) => ". --prune deletes those rows",
            None => "",
        };
        let named = |filter: &str| excerpt(&Pattern::from(filter).name());
        let (old, new) = (named(&earlier.pattern), named(&group.filter()));
        Err(earlier.refusal(&format!(
            "has the filter {old}, and {new} would leave some of that out{cure}"
        )))
    }

    /// The values whose rows the tables may have, and that the filters lack.
    async fn removed_values(
        &self,
        database: &mut Database,
        group: &TableGroup,
        tables: &Tables,
        FilterChange { earlier, places, added, .. }: &mut FilterChange,
    ) -> Result<RemovedValues, Error> {
        let stored = Vec::from(removed::read(database, group.name()).await?).into_iter();
        let stored =
            stored.filter_map(|it| Some(Removal { stream: *places.get(it.stream)?, ..it }));
        let stored = RemovedValues::from(stored.collect::<Vec<_>>());
        let now: Vec<Pattern> = group.filters().into_iter().map(|(_, keys)| keys).collect();
        if let (Tables::Events(events), [keys], [now]) = (tables, &mut earlier[..], &now[..]) {
            *keys = events.contracts().narrow(keys);
            // The stored ABIs still have a removed contract, so they do not show that it is back.
            let back =
                now.narrowed(Contracts::TOKEN, stored.of(0, Contracts::TOKEN).cloned().collect());
            added.extend((!back.takes_none()).then(|| Fill::of(Some(back))));
        }
        // All tables have a value up to the same height. One that is being corrected may have been further than it is.
        let corrected = corrections::highest(database, group.name())
            .await?
            .map_or(0, |it| it.saturating_add(1));
        let below =
            self.stored.iter().map(|it| it.cursor.passed_below()).fold(corrected, Height::max);
        let removed = stored.after_change(earlier, &now, below);
        let new = removed
            .iter()
            .filter(|it| !stored.iter().any(|old| old.values.is_superset(&it.values)));
        let count: usize = new.map(|it| it.values.len()).sum();
        if count > 0 && !self.prunes {
            info!(
                "{}: values that have left the filter: {count}. Their rows below {below} stay, unless --prune is given",
                group.name()
            );
        }
        Ok(removed)
    }

    /// Adds a fill for all that is wanted now and was not before.
    fn widened(
        &self,
        group: &TableGroup,
        added: Vec<Fill>,
        tables: &Tables,
        mut cursor: Cursor,
        Fills(mut fills): Fills,
        first_block: Height,
    ) -> Result<(Cursor, Fills), Error> {
        let start = cursor.first_height();
        let (mut missing, new_from) = match tables {
            Tables::Events(events) => (events.missing(), events.newly_wanted_from()),
            Tables::Records(_) => (Vec::new(), None),
        };
        let new_from = new_from.map(|from| if from == 0 { first_block } else { from });
        let lowest = self.from.and(start::asked(group, self.from, first_block)).or(new_from);
        missing.extend(added);
        let passed = cursor.delivered().into_iter().reduce(HeightRange::hull);
        fills.extend(
            missing
                .into_iter()
                .filter_map(|fill| Some(Fill { heights: fill.heights.overlap(passed?)?, ..fill })),
        );
        // A fill's values may have left the filter again.
        fills.retain(|fill| !group.filters_for(fill).is_empty());
        let lowest = lowest.map(|it| if self.skips_expired { it.max(first_block) } else { it });
        match lowest.filter(|lowest| *lowest < start) {
            // Its start may lie far beyond the tip, and a fill up to there would put off all corrections.
            Some(lowest) if passed.is_none() => {
                cursor = Cursor { start: lowest, next: lowest, replay: Vec::new(), ..cursor };
                fills.clear();
            }
            Some(lowest) => {
                cursor.start_at(lowest);
                fills.push(Fill { heights: HeightRange::new(lowest, start - 1), ..Fill::of(None) });
            }
            None => {}
        }

        let needed =
            fills.iter().map(|fill| fill.heights.from).fold(cursor.wanted().from, Ord::min);
        if self.skips_expired && needed < first_block {
            cursor.start_at(first_block);
            fills.iter_mut().for_each(|it| it.heights.from = it.heights.from.max(first_block));
            fills.retain(|fill| fill.heights.non_empty().is_some());
            warn!(
                "{} lacks blocks that have expired, and is complete only from {first_block} on",
                group.name()
            );
        }
        Ok((cursor, Fills(fills)))
    }
}
