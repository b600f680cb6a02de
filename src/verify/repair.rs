//! Has faults mended by the stream's owner. If there is none, this process becomes it.

use tokio::time::sleep;

use super::Error;
use crate::layout::HeightRange;
use crate::reader::checkpoint;
use crate::republisher::{Republisher, Stall};
use crate::store::{LeaseValue, RepairRequest, StreamStore};

/// Returns once a job has covered `heights`. After an error the request stays pending.
pub async fn repair(standby: Republisher, heights: HeightRange) -> Result<(), Error> {
    let store = standby.store.clone();
    store.prepare().await?;
    RepairRequest::file(&*store, heights).await?;
    let watched = standby.run_until(carried_out(&*store)).await?;
    watched.unwrap_or_else(|| {
        Err(Error::CannotCheck("the repair was interrupted, and stays pending".into()))
    })
}

async fn carried_out(store: &dyn StreamStore) -> Result<(), Error> {
    let mut stall = Stall::from_now();
    loop {
        let request = RepairRequest::read(store).await?;
        let published = checkpoint(store).await?.1.unwrap_or_default();
        if request.is_none_or(|request| published.repaired == Some(request.id)) {
            return Ok(());
        }
        let (_, lease) = LeaseValue::read(store).await?;
        let status = lease
            .filter(|lease| lease.owner.is_some())
            .map(|lease| lease.status)
            .unwrap_or_default();
        if status.refuses_repair {
            let refusal = "the publisher has ALLOW_REPUBLISHING=false, so the repair is refused and stays pending";
            return Err(Error::CannotCheck(refusal.into()));
        }
        if stall.length(published.republish.as_ref()) > Stall::PATIENCE {
            let why: Vec<String> = status.problem.into_iter().chain(status.notices).collect();
            return Err(Error::CannotCheck(format!(
                "the repair is not moving, and stays pending. {}",
                why.join("; ")
            )));
        }
        sleep(Stall::LOOK_INTERVAL).await;
    }
}
