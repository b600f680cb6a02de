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
mod first_blocks;
mod group;
mod holdup;
mod indexes;
mod intake;
mod lockstep;
mod positions;
mod prepare;
mod prune;
mod records;
mod removed;
mod rows;
mod start;
mod table;
mod tables;
mod url;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

pub use self::database::Database;
pub use self::error::Error;
pub use self::export::{Export, ExportedTable, Period};
pub use self::first_blocks::wait_for_first_blocks;
pub use self::group::TableGroup;
use self::indexes::{IndexChanges, upgrade_in_background};
use self::lockstep::Ending;
use self::positions::StoredPosition;
use self::prepare::Preparation;
pub use self::start::AskedStart;
pub use self::url::DatabaseUrl;
pub use self::writer::GroupReport;
use self::writer::GroupWriter;
use crate::client::Error::{BelowFirstBlock, DataLost, NotPublished, Unavailable};
use crate::client::{Client, Start};
use crate::util::Retry;
use crate::values::Height;

const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// How long a run that has reached its last height waits for an upgrade of indexes, which can take hours.
const MAX_WAIT_FOR_UPGRADE: Duration = Duration::from_secs(20);

/// A new column would wait hours for an upgrade's lock, and all queries behind it. After this timeout both connections
/// start again, and the column comes first.
const LOCK_TIMEOUT: &str = "SET lock_timeout = '5s'";

/// The task that replaces the indexes of an earlier release, if one was started.
type Upgrade = Option<AbortOnDropHandle<()>>;

/// One run of `fuelcast mirror`: its tables, with their cursors in the same database.
pub struct SqlMirror<F> {
    pub client: Client,
    pub location: DatabaseUrl,
    /// The same tables at any time, while their filters may change.
    pub tables: watch::Receiver<Arc<[TableGroup]>>,
    /// Where a new table starts, and how far back one that exists is filled.
    pub from: Option<AskedStart>,
    pub to: Option<Height>,
    /// Whether a table goes on when blocks that it needs have expired.
    pub skips_expired: bool,
    /// Whether the rows of values that have left a filter are deleted.
    pub prunes: bool,
    pub on_commit: F,
}

impl<F: Fn(GroupReport) + Sync> SqlMirror<F> {
    /// Returns once all tables have reached `to`. After a passing failure it goes on from the stored cursors.
    pub async fn run(&self) -> Result<(), Error> {
        let (mut retry, mut has_held_lock) = (Retry::up_to(MAX_RETRY_PAUSE), false);
        let mut upgrade = Upgrade::None;
        loop {
            let attempt = async {
                let mut database = Database::open(&self.location).await?;
                has_held_lock = true;
                let (backend, database) =
                    (database.backend().await?, Arc::new(Mutex::new(database)));
                tokio::select! {
                    written = self.write(&database, &mut retry, &mut upgrade) => written?,
                    lost = backend.watch(&self.location, &database) => return Err(lost),
                }
                if let Some(upgrade) = upgrade.take()
                    && timeout(MAX_WAIT_FOR_UPGRADE, upgrade).await.is_err()
                {
                    warn!(
                        "the indexes of an earlier release stay until a run with no --to has replaced them"
                    );
                }
                match Arc::into_inner(database) {
                    Some(database) => database.into_inner().close().await,
                    None => Ok(()),
                }
            };
            let ended = attempt.await;
            // After the database's own failure, the upgrade may be what is in the way.
            upgrade.take_if(|_| !matches!(ended, Err(Error::Source(_))));
            let problem = match ended {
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

    /// Writes the tables, and meanwhile upgrades the indexes of those that an earlier release made.
    async fn write(
        &self,
        database: &Arc<Mutex<Database>>,
        retry: &mut Retry,
        upgrade: &mut Upgrade,
    ) -> Result<(), Error> {
        let (last, mut changes) = (self.to.unwrap_or(Height::MAX), self.tables.clone());
        if upgrade.as_ref().is_some_and(|upgrade| !upgrade.is_finished()) {
            database.lock().await.run(LOCK_TIMEOUT).await?;
        }
        loop {
            let tables = changes.borrow_and_update().clone();
            let (groups, upgrades) =
                self.prepare(&mut *database.lock().await, &tables, last).await?;
            if !upgrades.is_empty() {
                database.lock().await.run(LOCK_TIMEOUT).await?;
                let start = || tokio::spawn(upgrade_in_background(self.location.clone(), upgrades));
                upgrade.get_or_insert_with(|| AbortOnDropHandle::new(start()));
            }
            if retry.reset() {
                info!("{} is in use again", self.location);
            }
            let change = async {
                if changes.changed().await.is_err() {
                    std::future::pending().await
                }
            };
            match lockstep::run(&self.client, database, groups, last, &self.on_commit, change)
                .await?
            {
                Ending::Complete => return Ok(()),
                Ending::Changed => {}
            }
        }
    }

    /// Checks everything first, and then makes all tables in one transaction, so that a refusal changes nothing.
    /// Also returns the changes of indexes that are left to a second connection, which SQLite would not let write.
    async fn prepare<'a>(
        &self,
        database: &mut Database,
        tables: &'a [TableGroup],
        last: Height,
    ) -> Result<(Vec<(GroupWriter<'a>, Start)>, Vec<IndexChanges>), Error> {
        let Self { client, from, skips_expired, prunes, on_commit, .. } = self;
        let stored = &StoredPosition::read_all(database).await?;
        let preparation = Preparation {
            client,
            stored,
            from: *from,
            last,
            skips_expired: *skips_expired,
            prunes: *prunes,
        };
        let mut all = Vec::new();
        for group in tables {
            all.push(preparation.prepare(database, group).await?);
        }

        database.tune().await?;
        database.begin_altering().await?;
        StoredPosition::create_table(database).await?;
        StoredPosition::mark_all_idle(database).await?;
        corrections::create_table(database).await?;
        for (place, group) in tables.iter().enumerate() {
            let (earlier, rest) = all.split_at_mut(place);
            rest[0].alter_tables(database).await?;
            rest[0].prune(database, group, earlier).await?;
        }
        let (mut writers, mut starts, mut upgrades) = (Vec::new(), Vec::new(), Vec::new());
        for (group, prepared) in tables.iter().zip(all) {
            starts.push(prepared.start.clone());
            let mut indexes = prepared.index_changes(database).await?;
            upgrades.extend(indexes.extract_if(.., |it| it.is_upgrade() && !database.is_sqlite()));
            writers.push(GroupWriter::new(group, prepared, indexes));
        }
        let highest = GroupWriter::highest(&writers);
        for writer in &mut writers {
            writer.save(database, highest).await?;
        }
        database.commit_altering().await?;
        writers.iter().for_each(|writer| on_commit(writer.report()));
        Ok((writers.into_iter().zip(starts).collect(), upgrades))
    }
}
