//! Keeps SQL tables equal to the streams. It reads them through the public client alone.

mod columns;
mod conninfo;
mod database;
mod error;
mod location;
mod positions;
mod rows;
mod table;

use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::Mutex;
use tracing::{info, warn};

#[cfg(feature = "internals")]
pub use self::columns::Columns;
pub use self::database::Database;
pub use self::error::Error;
pub use self::location::Location;
use self::positions::Position;
#[cfg(feature = "internals")]
pub use self::rows::Row;
pub use self::table::Commit;
use self::table::Table;
use crate::client::Error::{BelowFirstBlock, DataLost, NotPublished, Unavailable};
use crate::client::{Client, Query, RawRecord, Start, Subscription};
use crate::layout::Cursor;
use crate::util::Retry;
use crate::values::Height;

const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// What one table is to hold.
pub struct Wanted {
    pub stream: &'static str,
    /// It may have other streams, whose records only choose this one's.
    pub query: Query,
    /// Stored with the table, so that it never goes on with another query.
    pub filter: String,
}

/// One run of `fuelcast mirror`: a table for each stream, with its cursor in the same database.
pub struct SqlMirror<F> {
    pub client: Client,
    pub location: Location,
    pub tables: Vec<Wanted>,
    /// Where a new table starts.
    pub from: Option<Height>,
    pub to: Option<Height>,
    /// Whether a table goes on when blocks that it needs have expired.
    pub skips_expired: bool,
    pub on_commit: F,
}

impl<F: Fn(Commit) + Sync> SqlMirror<F> {
    /// Returns once all tables have reached `to`. After a passing failure it goes on from the stored cursors.
    pub async fn run(&self) -> Result<(), Error> {
        let (mut retry, mut has_held_lock) = (Retry::up_to(MAX_RETRY_PAUSE), false);
        loop {
            let attempt = async {
                let mut database = Database::open(&self.location).await?;
                has_held_lock = true;
                let (session, database) = (database.session().await?, Mutex::new(database));
                tokio::select! {
                    fed = self.feed(&database, &mut retry) => fed?,
                    lost = session.watch(&self.location, &database) => return Err(lost),
                }
                database.into_inner().close().await
            };
            let problem = match attempt.await {
                Err(
                    error @ (Error::Away(_)
                    | Error::Silent
                    | Error::Source(
                        Unavailable { .. } | NotPublished { .. } | DataLost { .. },
                    )),
                ) => error.to_string(),
                // The server may not have noticed yet that this mirror's last connection is gone.
                Err(error @ Error::Taken) if has_held_lock => error.to_string(),
                Err(error @ Error::Source(BelowFirstBlock { .. })) if self.skips_expired => {
                    error.to_string()
                }
                ended => return ended,
            };
            retry.warn_and_wait(format!("{}: {problem}", self.location)).await;
        }
    }

    async fn feed(&self, database: &Mutex<Database>, retry: &mut Retry) -> Result<(), Error> {
        let tables = self.prepare(database).await?;
        if retry.reset() {
            info!("{} is in use again", self.location);
        }
        let fed = tables.into_iter().map(|(mut table, records)| async move {
            records.until(self.to.unwrap_or(Height::MAX)).mirror_into(&mut table).await
        });
        try_join_all(fed).await.map(drop)
    }

    fn resumed(&self, position: &Position, first_block: Height) -> Cursor {
        let mut cursor = position.cursor.clone();
        if self.skips_expired {
            cursor.skip_expired(first_block);
        }
        if cursor != position.cursor {
            warn!(
                "{} lacks blocks that have expired, and is complete only from {first_block} on",
                position.stream
            );
        }
        cursor
    }

    /// Checks everything first, and then makes all tables in one transaction, so that a refusal changes nothing.
    async fn prepare<'a>(
        &'a self,
        shared: &'a Mutex<Database>,
    ) -> Result<Vec<(Table<'a>, Subscription<RawRecord>)>, Error> {
        let mut database = shared.lock().await;
        let stored = Position::read_all(&mut database).await?;
        let mut tables = Vec::new();
        for Wanted { stream, query, filter: pattern } in &self.tables {
            let earlier = stored.iter().find(|position| position.stream == *stream);
            let present = database.columns_of(stream).await?;
            let schemas = self.client.schemas(stream).await?;
            let fresh = self.client.follow_raw(query, Start::First).await?;
            let first_block = fresh.cursor().first_height();
            let from = self.from.filter(|from| !self.skips_expired || *from >= first_block);
            let (version, chain_id) = (self.client.api_version(), fresh.cursor().chain_id());
            stored.iter().try_for_each(|position| position.check_source(version, chain_id))?;

            let start = match earlier {
                // Dropping a table is how to start it over.
                _ if present.is_empty() => from.map_or(Start::First, Start::Height),
                Some(earlier) => {
                    earlier.check_request(pattern, from)?;
                    earlier.check_columns(&schemas, &present)?;
                    self.resumed(earlier, first_block).into()
                }
                None => {
                    return Err(Error::unusable(format!(
                        "it has a table {stream} that fuelcast did not make"
                    )));
                }
            };
            let records = self.client.follow_raw(query, start).await?;
            let position = Position::new(stream, pattern, version, records.cursor().clone());
            tables.push((
                Table::new(&self.client, shared, position, &schemas, &self.on_commit)?,
                records,
            ));
        }

        database.tune().await?;
        database.begin().await?;
        Position::create_table(&mut database).await?;
        for (table, _) in &mut tables {
            table.create(&mut database).await?;
        }
        database.commit().await?;
        tables.iter().for_each(|(table, _)| table.report(0));
        Ok(tables)
    }
}
