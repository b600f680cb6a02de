//! Keeps SQL tables equal to the streams, and to a DApp's events, or writes the same tables as files. It reads
//! them through the client alone.

mod backlog;
mod columns;
mod conninfo;
mod corrections;
mod database;
mod error;
mod events;
mod export;
mod fills;
mod group;
mod holdup;
mod intake;
mod lockstep;
mod positions;
mod prepare;
mod records;
mod rows;
mod start;
mod table;
mod tables;
mod url;
mod writer;

use std::time::Duration;

use tokio::sync::Mutex;
use tracing::info;

#[cfg(feature = "internals")]
pub use self::columns::RecordColumns;
pub use self::database::Database;
pub use self::error::Error;
pub use self::export::{Export, ExportedTable, Period};
pub use self::group::TableGroup;
use self::positions::StoredPosition;
use self::prepare::Preparation;
#[cfg(feature = "internals")]
pub use self::rows::SqlRow;
pub use self::start::AskedStart;
pub use self::url::DatabaseUrl;
pub use self::writer::GroupReport;
use self::writer::GroupWriter;
use crate::client::Error::{BelowFirstBlock, DataLost, NotPublished, Unavailable};
use crate::client::{Client, Start};
use crate::util::Retry;
use crate::values::Height;

const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// One run of `fuelcast mirror`: its tables, with their cursors in the same database.
pub struct SqlMirror<F> {
    pub client: Client,
    pub location: DatabaseUrl,
    pub tables: Vec<TableGroup>,
    /// Where a new table starts, and how far back one that exists is filled.
    pub from: Option<AskedStart>,
    pub to: Option<Height>,
    /// Whether a table goes on when blocks that it needs have expired.
    pub skips_expired: bool,
    pub on_commit: F,
}

impl<F: Fn(GroupReport) + Sync> SqlMirror<F> {
    /// Returns once all tables have reached `to`. After a passing failure it goes on from the stored cursors.
    pub async fn run(&self) -> Result<(), Error> {
        let (mut retry, mut has_held_lock) = (Retry::up_to(MAX_RETRY_PAUSE), false);
        loop {
            let attempt = async {
                let mut database = Database::open(&self.location).await?;
                has_held_lock = true;
                let (backend, database) = (database.backend().await?, Mutex::new(database));
                tokio::select! {
                    fed = self.feed(&database, &mut retry) => fed?,
                    lost = backend.watch(&self.location, &database) => return Err(lost),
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
        let last = self.to.unwrap_or(Height::MAX);
        let groups = self.prepare(&mut *database.lock().await, last).await?;
        if retry.reset() {
            info!("{} is in use again", self.location);
        }
        lockstep::run(&self.client, database, groups, last, &self.on_commit).await
    }

    /// Checks everything first, and then makes all tables in one transaction, so that a refusal changes nothing.
    async fn prepare(
        &self,
        database: &mut Database,
        last: Height,
    ) -> Result<Vec<(GroupWriter<'_>, Start)>, Error> {
        let Self { client, from, skips_expired, on_commit, .. } = self;
        let stored = &StoredPosition::read_all(database).await?;
        let preparation =
            Preparation { client, stored, from: *from, last, skips_expired: *skips_expired };
        let mut all = Vec::new();
        for group in &self.tables {
            all.push((group, preparation.prepare(database, group).await?));
        }

        database.tune().await?;
        database.begin_altering().await?;
        StoredPosition::create_table(database).await?;
        StoredPosition::mark_all_idle(database).await?;
        corrections::create_table(database).await?;
        let (mut writers, mut starts) = (Vec::new(), Vec::new());
        for (group, prepared) in all {
            prepared.alter_tables(database).await?;
            starts.push(prepared.start.clone());
            writers.push(GroupWriter::new(group, prepared));
        }
        let highest = GroupWriter::highest(&writers);
        for writer in &mut writers {
            writer.save(database, highest).await?;
        }
        database.commit_altering().await?;
        writers.iter().for_each(|writer| on_commit(writer.report()));
        Ok(writers.into_iter().zip(starts).collect())
    }
}
