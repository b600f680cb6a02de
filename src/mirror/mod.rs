//! Keeps SQL tables equal to the streams, and to a DApp's events. It reads them through the client alone.

mod columns;
mod conninfo;
mod database;
mod error;
mod events;
mod fills;
mod group;
mod positions;
mod prepare;
mod records;
mod rows;
mod table;
mod url;
mod writer;

use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::Mutex;
use tracing::info;

#[cfg(feature = "internals")]
pub use self::columns::RecordColumns;
pub use self::database::Database;
pub use self::error::Error;
pub use self::group::TableGroup;
use self::positions::StoredPosition;
use self::prepare::{Preparation, Prepared};
#[cfg(feature = "internals")]
pub use self::rows::SqlRow;
pub use self::url::DatabaseUrl;
pub use self::writer::GroupReport;
use self::writer::{GroupWriter, Pending};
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
    pub from: Option<Height>,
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
        let writers = self.prepare(database).await?;
        if retry.reset() {
            info!("{} is in use again", self.location);
        }
        let last = self.to.unwrap_or(Height::MAX);
        try_join_all(writers.into_iter().map(|(writer, start)| writer.run(start, last)))
            .await
            .map(drop)
    }

    /// Checks everything first, and then makes all tables in one transaction, so that a refusal changes nothing.
    async fn prepare<'a>(
        &'a self,
        shared: &'a Mutex<Database>,
    ) -> Result<Vec<(GroupWriter<'a>, Start)>, Error> {
        let Self { client, from, skips_expired, on_commit, .. } = self;
        let mut database = shared.lock().await;
        let stored = &StoredPosition::read_all(&mut database).await?;
        let request = Preparation { client, stored, from: *from, skips_expired: *skips_expired };
        let mut all = Vec::new();
        for group in &self.tables {
            all.push((group, request.prepare(&mut database, group).await?));
        }

        database.tune().await?;
        database.begin().await?;
        StoredPosition::create_table(&mut database).await?;
        let mut writers = Vec::new();
        for (group, Prepared { tables, position, fills, start, has_moved }) in all {
            let pending = Pending::default();
            let mut writer = GroupWriter {
                client,
                database: shared,
                on_commit,
                group,
                tables,
                position,
                fills,
                pending,
            };
            writer.create(&mut database, has_moved).await?;
            writers.push((writer, start));
        }
        database.commit().await?;
        writers.iter().for_each(|(writer, _)| writer.report(0));
        Ok(writers)
    }
}
