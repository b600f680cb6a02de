//! Notices what others have done to a stream's buckets: requests, losses and dropped schemas.

use std::time::Duration;

use tokio::time::Instant;
use tracing::error;

use super::StreamWriter;
use crate::layout::{CancelRequest, RepairRequest, Work, keys};
use crate::reader::{SharedBucket, stored};
use crate::republisher::{Error, ErrorCause, Measurement};
use crate::state::Transition;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What a session last saw in the shared buckets, and when it looks again.
pub(super) struct BucketWatch {
    pub repair: Option<RepairRequest>,
    pub cancel: Option<CancelRequest>,
    pub check_due: Instant,
    /// Of the key that this owner's schema is registered in.
    schema_kv_revision: u64,
}

impl BucketWatch {
    /// Registers the stream's schema, which must be done before a record is written.
    pub async fn open(writer: &StreamWriter<'_>) -> Result<Self, Error> {
        Ok(Self {
            repair: None,
            // At once, so that a job which was cancelled while nobody ran it does no more.
            cancel: stored::cancel_request(&*writer.task.store).await?,
            check_due: Instant::now(),
            schema_kv_revision: register_schema(writer).await?,
        })
    }

    /// A little different for each stream, so that a new block never meets the checks of all at once.
    pub fn schedule_next_check(&mut self, stream: &str) {
        let head_start_ms = stream.bytes().map(u64::from).sum::<u64>() % 100;
        self.check_due = Instant::now() + CHECK_INTERVAL - Duration::from_millis(head_start_ms);
    }

    pub async fn check(&mut self, writer: &mut StreamWriter<'_>) -> Result<(), Error> {
        let reader = writer.journal.reader();
        let schema_key = keys::schema(reader.stream());
        let (has_lost_records, repair, cancel, schemas) = tokio::try_join!(
            writer.journal.check(),
            stored::repair_request(&*reader),
            stored::cancel_request(&*reader),
            reader.entry(SharedBucket::Schemas, &schema_key),
        )?;
        (self.repair, self.cancel) = (repair, cancel);
        if has_lost_records {
            writer.recover(writer.published().first_block).await?;
        }
        if schemas.kv_revision != self.schema_kv_revision {
            self.schema_kv_revision = register_schema(writer).await?;
        }
        if let Some(heights) = writer.journal.take_lost_objects().await? {
            const REASON: &str = "the object store lost data";
            error!("{REASON}; mending {heights}");
            writer.task.status.measure(Measurement::Error(ErrorCause::Loss));
            writer.apply_and_commit(Transition::Enqueue(Work::mend(heights, REASON))).await?;
        }
        writer.commit_soon_if_lag_changed();
        writer.commit_soon_if_window_is_due();
        Ok(())
    }
}

async fn register_schema(writer: &StreamWriter<'_>) -> Result<u64, Error> {
    Ok(writer.journal.register_schema(&(writer.task.stream.schema)()).await?)
}
