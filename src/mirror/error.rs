//! Why a mirror stops, sorted by whether waiting helps.

use std::io::ErrorKind;

use crate::util::Failure;
use crate::util::text::{cause_chain, excerpt};
use crate::values::Height;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] crate::client::Error),
    #[error(
        "the lowest height of {stream} is {first_block}, which is not known as a genesis block, so a new table's \
         totals would lack all before it. To accept that, give `--from first` or another start"
    )]
    NoGenesis { stream: &'static str, first_block: Height },
    #[error("{0}")]
    Away(#[source] Failure),
    #[error("it does not answer")]
    Silent,
    #[error("another mirror is writing to it")]
    Taken,
    #[error("{0}")]
    Unusable(#[source] Failure),
}

impl Error {
    pub(super) fn unusable(failure: impl Into<Failure>) -> Self {
        Self::Unusable(failure.into())
    }

    pub(super) fn not_own(table: &str) -> Self {
        Self::unusable(format!("it has a table {table} that fuelcast did not make"))
    }

    pub(super) fn lost_column(table: &str, column: &str) -> Self {
        let column = excerpt(column);
        Self::unusable(format!(
            "its table {table} has lost its column {column}. To start it over, drop the table"
        ))
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let (passes, text) = match &error {
            // rustls reports a certificate that it refuses as invalid data.
            sqlx::Error::Io(cause) => (cause.kind() != ErrorKind::InvalidData, cause.to_string()),
            sqlx::Error::Database(refusal) => {
                let (code, is_sqlite) = (
                    refusal.code().unwrap_or_default(),
                    refusal.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some(),
                );
                (
                    if is_sqlite {
                        passes_in_sqlite(&code)
                    } else {
                        passes_in_postgres(&code, refusal.message())
                    },
                    refusal.message().to_owned(),
                )
            }
            _ => (false, cause_chain(&error)),
        };
        let failure = Failure::caused_by(excerpt(&text), error);
        if passes { Self::Away(failure) } else { Self::Unusable(failure) }
    }
}

/// Busy, locked, out of memory, an IO error, or full.
fn passes_in_sqlite(code: &str) -> bool {
    code.parse::<u32>().is_ok_and(|code| [5, 6, 7, 10, 13].contains(&(code & 0xff)))
}

/// A lost connection, a server that has become read-only, a deadlock, a lack of resources, a lock's timeout,
/// a shutdown or an IO error.
fn passes_in_postgres(code: &str, message: &str) -> bool {
    // PgBouncer has one code for all its errors, that of a broken connection.
    let lasting = [
        "authentication failed",
        "no such database",
        "no such user",
        "unsupported startup parameter",
    ];
    ["08", "25006", "40", "53", "55P03", "57", "58"].iter().any(|class| code.starts_with(class))
        && !lasting.iter().any(|words| message.contains(words))
}
