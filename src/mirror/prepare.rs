//! Works out how the stored tables become the wanted ones. All checks come before any change, so that a
//! refusal changes nothing.

use tracing::{info, warn};

use super::events::EventTables;
use super::fills::{Fill, Fills};
use super::group::Widening;
use super::positions::{StoredPosition, TableState};
use super::records::RecordTable;
use super::start::{self, AskedStart};
use super::tables::Tables;
use super::writer::newest_seen;
use super::{Database, Error, TableGroup, corrections};
use crate::client::{self, Client, Start};
use crate::layout::{ApiVersion, Cursor, Pattern, VersionStatus};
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
}

pub struct Prepared {
    pub tables: Tables,
    pub position: StoredPosition,
    pub fills: Fills,
    /// Where its subscription starts. A new one may begin above its stored cursor, if that expires first.
    pub start: Start,
    /// If the tables are being filled or corrected, the height with which that ends.
    pub goal: Option<Height>,
    /// Whether the tables are of an older API version.
    has_moved: bool,
    /// Whether an older release has written the tables.
    is_outdated: bool,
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
                if self.is_outdated {
                    records.index_utxo_ids(database).await?;
                }
                if self.has_moved {
                    records.renumber(database).await?;
                }
            }
        }
        Ok(())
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
                let (events, goes_on) = EventTables::prepare(database, contracts, earlier).await?;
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

        let (start, cursor, fills) = match earlier {
            Some(earlier) => {
                let fills = Fills::read(database, group.name()).await?;
                let cursor = self.moved(group, earlier, &schemas, &fresh).await?;
                if let Tables::Events(events) = &tables {
                    // A contract that is new to the tables is wanted as far back as the stream goes.
                    let is_unbounded = events.newly_wanted_from() == Some(0) && self.from.is_none();
                    if is_unbounded && cursor.first_height() > 0 {
                        start::check_genesis(client, group, first_block).await?;
                    }
                }
                let (cursor, fills) =
                    self.widened(group, earlier, &tables, cursor, fills, first_block)?;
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
        let goal = match position.state {
            TableState::Following => None,
            TableState::Filling => newest_seen(&fresh).map(|newest| newest.min(self.last)),
            TableState::Correcting => corrections::highest(database, group.name()).await?,
        };
        Ok(Prepared {
            tables,
            position,
            fills,
            start,
            goal,
            has_moved: earlier.is_some_and(|earlier| earlier.version != version),
            is_outdated: earlier.is_some_and(|earlier| earlier.is_outdated),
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

    /// Adds a fill for all that is wanted now and was not before.
    fn widened(
        &self,
        group: &TableGroup,
        earlier: &StoredPosition,
        tables: &Tables,
        mut cursor: Cursor,
        Fills(mut fills): Fills,
        first_block: Height,
    ) -> Result<(Cursor, Fills), Error> {
        let (start, all) = (cursor.first_height(), HeightRange::new(0, Height::MAX));
        let (mut missing, new_from) = match tables {
            Tables::Events(events) => (events.missing(), events.newly_wanted_from()),
            Tables::Records(_) => (Vec::new(), None),
        };
        let new_from = new_from.map(|from| if from == 0 { first_block } else { from });
        let lowest = self.from.and(start::asked(group, self.from, first_block)).or(new_from);
        match group.beside(&earlier.pattern) {
            Widening::Same => {}
            Widening::By(keys) => missing.push(Fill { keys, heights: all }),
            Widening::Narrower => {
                let named = |filter: &str| excerpt(&Pattern::from(filter).name());
                let (old, new) = (named(&earlier.pattern), named(&group.filter()));
                let why = format!("has the filter {old}, and {new} would leave some of that out");
                return Err(earlier.refusal(&why));
            }
        }
        let passed = cursor.delivered().into_iter().reduce(HeightRange::hull);
        fills.extend(missing.into_iter().filter_map(|Fill { keys, heights }| {
            Some(Fill { keys, heights: heights.overlap(passed?)? })
        }));
        let lowest = lowest.map(|it| if self.skips_expired { it.max(first_block) } else { it });
        match lowest.filter(|lowest| *lowest < start) {
            // Its start may lie far beyond the tip, and a fill up to there would put off all corrections.
            Some(lowest) if passed.is_none() => {
                cursor = Cursor { start: lowest, next: lowest, replay: Vec::new(), ..cursor };
                fills.clear();
            }
            Some(lowest) => {
                cursor.start_at(lowest);
                fills.push(Fill { keys: None, heights: HeightRange::new(lowest, start - 1) });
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
