//! Works out what each commit changes in one group of tables, and writes that.

use tracing::info;

use super::backlog::Portion;
use super::fills::{Fill, FillProgress, Fills};
use super::indexes::IndexChanges;
use super::positions::{StoredPosition, TableState};
use super::prepare::Prepared;
use super::tables::{TableRows, Tables};
use super::{Database, Error, TableGroup, corrections, removed};
use crate::client::Client;
use crate::layout::{Correction, Cursor};
use crate::util::text::printable;
use crate::values::{Height, HeightRange, Ranges};

/// How a group's tables stand after a commit.
pub struct GroupReport<'a> {
    /// Their [`TableGroup::name`].
    pub stream: &'a str,
    pub complete_height: Option<Height>,
    /// The stream that has long held back their new blocks.
    pub waits_for: Option<&'static str>,
    /// The rows that this commit added.
    pub rows: u64,
}

impl<'a> GroupReport<'a> {
    pub(super) fn of(position: &'a StoredPosition, rows: u64) -> Self {
        let StoredPosition { stream, complete_height, waits_for, .. } = position;
        Self { stream, complete_height: *complete_height, waits_for: *waits_for, rows }
    }
}

/// A group as it will stand once all its changes so far are committed.
pub struct GroupWriter<'a> {
    pub group: &'a TableGroup,
    tables: Tables,
    position: StoredPosition,
    fills: Fills,
    /// The tables are behind until they have this height, or the stream's newest if that is lower.
    goal: Option<Height>,
    /// What `fuelcast_positions` says while they are behind.
    state_behind: TableState,
    /// The indexes that are put off while the tables are behind.
    put_off: Vec<IndexChanges>,
    /// The indexes that are built before the next commit.
    due: Vec<IndexChanges>,
}

/// What one portion changes in a group's rows.
pub struct RowChange {
    replaces: Cursor,
    corrections: Vec<Correction>,
    added: TableRows,
    fill: Option<FillProgress>,
    /// The heights at which the fill has found records.
    filled: Ranges,
}

/// All that one commit changes in a group.
pub struct GroupChange {
    indexes: Vec<IndexChanges>,
    rows: RowChange,
    position: StoredPosition,
}

impl<'a> GroupWriter<'a> {
    pub fn new(group: &'a TableGroup, prepared: Prepared, put_off: Vec<IndexChanges>) -> Self {
        let Prepared { tables, position, fills, goal, newest, .. } = prepared;
        let goal = goal.max(newest.filter(|_| !put_off.is_empty()));
        let state_behind = match position.state {
            TableState::Following => TableState::Filling,
            state => state,
        };
        Self { group, tables, position, fills, goal, state_behind, put_off, due: Vec::new() }
    }

    pub fn cursor(&self) -> &Cursor {
        &self.position.cursor
    }

    pub fn fills(&self) -> &[Fill] {
        &self.fills.0
    }

    pub fn report(&self) -> GroupReport<'_> {
        GroupReport::of(&self.position, 0)
    }

    /// The next height of the group that is furthest ahead.
    pub fn highest(all: &[Self]) -> Height {
        let begun = all.iter().map(Self::cursor).filter(|cursor| cursor.next > cursor.start);
        begun.map(|cursor| cursor.next).max().unwrap_or(0)
    }

    /// Stores where the tables stand at the start of a run.
    pub async fn save(&mut self, database: &mut Database, highest: Height) -> Result<(), Error> {
        self.settle(highest);
        self.fills.save(database, self.group.name()).await?;
        let list = self.cursor().list.clone().unwrap_or_default();
        removed::save(database, self.group.name(), &list.removed).await?;
        self.position.save(database, None).await
    }

    pub async fn advance(&mut self, client: &Client, portion: Portion) -> Result<RowChange, Error> {
        let Portion { corrections, records, cursor, filled_below } = portion;
        for Correction { from, to, reason } in &corrections {
            info!("{}: replacing {from} to {to} ({})", self.group.name(), printable(reason));
            self.goal = self.goal.max(Some(*to));
            if self.position.state == TableState::Following {
                self.state_behind = TableState::Correcting;
            }
        }
        let added = self.tables.rows(client, &records).await?;
        let fill = filled_below.and_then(|height| self.fills.advance(height));
        let replaces = std::mem::replace(&mut self.position.cursor, cursor);
        let filled = records.iter().filter(|_| fill.is_some()).map(|(height, _)| *height).collect();
        Ok(RowChange { replaces, corrections, added, fill, filled })
    }

    /// The group's part of a commit, if its rows or its row in `fuelcast_positions` have changed.
    pub fn change(
        &mut self,
        rows: Option<RowChange>,
        highest: Height,
        waits_for: Option<&'static str>,
    ) -> Option<GroupChange> {
        let before = (self.position.state, self.position.waits_for);
        self.settle(highest);
        if self.goal.is_none() && self.fills.first().is_none() && self.release_indexes() {
            self.settle(highest);
        }
        let indexes = std::mem::take(&mut self.due);
        self.position.waits_for = waits_for;
        let no_rows = || RowChange {
            replaces: self.cursor().clone(),
            corrections: Vec::new(),
            added: TableRows::default(),
            fill: None,
            filled: Ranges::default(),
        };
        let has_changed = before != (self.position.state, waits_for) || !indexes.is_empty();
        let rows = rows.or_else(|| has_changed.then(no_rows))?;
        Some(GroupChange { indexes, rows, position: self.position.clone() })
    }

    /// Has the indexes that were put off built before the next commit. Returns whether there are any.
    pub fn release_indexes(&mut self) -> bool {
        self.due.append(&mut self.put_off);
        !self.due.is_empty()
    }

    /// Brings the rest of the position in line with its cursor.
    fn settle(&mut self, highest: Height) {
        let Self { position, fills, goal, put_off, .. } = self;
        let cursor = &position.cursor;
        let whole = fills.first().map_or(Some(Height::MAX), |first| first.checked_sub(1));
        position.complete_height =
            cursor.height().min(whole).filter(|height| *height >= cursor.first_height());
        if let Tables::Records(records) = &self.tables {
            position.revision = records.revision();
        }
        // After a reorg the chain may end below the heights that were corrected.
        goal.take_if(|goal| cursor.next > newest_seen(cursor).map_or(*goal, |tip| tip.min(*goal)));
        position.state = if fills.first().is_some() {
            TableState::Filling
        } else if !cursor.replay.is_empty() || !cursor.owed.is_empty() {
            TableState::Correcting
        } else if goal.is_some() || cursor.next < highest || !put_off.is_empty() {
            self.state_behind
        } else {
            self.state_behind = TableState::Filling;
            TableState::Following
        };
    }
}

/// The newest height that all of a cursor's streams had when it last looked.
pub fn newest_seen(cursor: &Cursor) -> Option<Height> {
    cursor.all_seen().into_iter().filter_map(|seen| Some(seen.tip?.0)).min()
}

impl GroupChange {
    /// Runs before the transaction, so that whoever sees the tables up to date also finds their indexes.
    pub async fn build_indexes(&self, database: &mut Database) -> Result<(), Error> {
        for changes in &self.indexes {
            changes.apply(database).await?;
        }
        Ok(())
    }

    /// Runs within a transaction. Returns the position that it stored, and how many rows it added.
    pub async fn write(self, database: &mut Database) -> Result<(StoredPosition, u64), Error> {
        let Self {
            rows: RowChange { replaces, corrections, added, fill, filled }, position, ..
        } = self;
        position.save(database, Some(&replaces)).await?;
        if let Some(fill) = &fill {
            fill.save(database, &position.stream).await?;
        }
        for Correction { from, to, reason } in &corrections {
            corrections::list(database, &position.stream, &[HeightRange::new(*from, *to)], reason)
                .await?;
        }
        corrections::list(database, &position.stream, filled.as_slice(), corrections::FILLED)
            .await?;
        let mut count = 0;
        for (table, rows) in added.tables.iter().zip(added.rows) {
            if added.has_new_columns {
                table.fit(database).await?;
            }
            for Correction { from, to, .. } in &corrections {
                table.delete(database, HeightRange::new(*from, *to)).await?;
            }
            count += database.insert(table, rows, fill.is_some()).await?;
        }
        Ok((position, count))
    }
}
