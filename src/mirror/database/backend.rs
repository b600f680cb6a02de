//! Notices a server that has vanished without closing the connection. A statement has no time limit,
//! since altering a large table may take hours.

use std::time::Duration;

use tokio::sync::Mutex;

use super::{Database, DatabaseUrl, Error};

const WATCH_INTERVAL: Duration = Duration::from_secs(10);

/// The process that serves the connection; `None` in SQLite.
pub struct Backend(Option<String>);

impl Database {
    pub async fn backend(&mut self) -> Result<Backend, Error> {
        Ok(Backend(match self {
            Self::Sqlite { .. } => None,
            Self::Postgres { .. } => {
                self.query("SELECT pg_backend_pid()::text", []).await?.concat().pop()
            }
        }))
    }
}

impl Backend {
    /// While the connection is in use, asks now and then by another whether it still exists. Returns if not.
    pub async fn watch(&self, location: &DatabaseUrl, database: &Mutex<Database>) -> Error {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let Some(process) = self.0.as_deref().filter(|_| database.try_lock().is_err()) else {
                continue;
            };
            let ask = async |mut other: Database| {
                let select = "SELECT pid::text FROM pg_stat_activity WHERE pid::text = $1";
                let found = other.query(select, [process.into()]).await?;
                other.close().await.map(|()| found)
            };
            match Database::connect(location).await {
                Ok(other) => match tokio::time::timeout(super::CONNECT_TIMEOUT, ask(other)).await {
                    Ok(Ok(found)) if found.is_empty() => {
                        return Error::Away("its session is gone".into());
                    }
                    Err(_) => return Error::Silent,
                    Ok(_) => {}
                },
                Err(Error::Silent) => return Error::Silent,
                // Such as a server with no connection to spare.
                Err(_) => {}
            }
        }
    }
}
