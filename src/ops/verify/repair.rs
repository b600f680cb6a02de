//! `verify` for one stream: a check, and if that is asked for, a repair and a second check.

use tokio::time::sleep;

use super::{Checked, Checker, Error, Report, Tally, files};
use crate::chain::Purpose;
use crate::ops::stall::StallTimer;
use crate::reader::stored;
use crate::rebuild::is_part;
use crate::republisher::Republisher;
use crate::store::{StreamStore, request_repair};
use crate::values::Height;

pub struct Verification {
    /// The stream's owner mends its faults. If there is none, this becomes it.
    pub standby: Republisher,
    pub from: Option<Height>,
    pub to: Option<Height>,
    pub repairs: bool,
}

impl Verification {
    /// `None` if the stream has no block yet. Each check tells what `checking` makes how far it is, and
    /// what `repairing` makes is kept for as long as the repair runs.
    pub async fn run<P: Fn(u64, u64), G>(
        self,
        checking: impl Fn() -> P,
        repairing: impl FnOnce() -> G,
    ) -> Result<Option<Report>, Error> {
        let Some(mut report) = self.check(checking()).await? else { return Ok(None) };
        if !report.tally.is_repairable() || !self.repairs {
            return Ok(Some(report));
        }
        if !self.standby.settings.borrow().allow {
            report.notes.push("the repair is refused, because ALLOW_REPUBLISHING is false".into());
            return Ok(Some(report));
        }
        let shown = repairing();
        if let Err(error) = self.repair(&report.tally).await {
            report.notes.push(error.to_string());
            return Ok(Some(report));
        }
        drop(shown);
        let (found, after) = (report.tally.faults(), self.check(checking()).await?);
        Ok(after
            .map(|after| Report { repaired: found.saturating_sub(after.tally.faults()), ..after }))
    }

    async fn check(&self, progress: impl Fn(u64, u64)) -> Result<Option<Report>, Error> {
        let Republisher { stream, store, feed, stop, archive, .. } = self.standby.clone();
        let purpose = if is_part(stream.name) { Purpose::CheckingPart } else { Purpose::Deriving };
        let feed = feed.beside(purpose);
        let archive = archive.map(|access| access.archive);
        let checked = async {
            match Checker::open(Checked { stream, reader: store, archive }, feed).await? {
                Some(checker) => checker.check(self.from, self.to, progress).await.map(Some),
                None => Ok(None),
            }
        };
        stop.run_until_cancelled(checked)
            .await
            .unwrap_or_else(|| Err(Error::CannotCheck("interrupted".into())))
    }

    /// Returns once a job has covered the faults. After an error the request stays pending.
    async fn repair(&self, found: &Tally) -> Result<(), Error> {
        let store = &*self.standby.store;
        store.prepare().await?;
        let done = async {
            if let Some(access) = &self.standby.archive {
                files::rebuilt(&self.standby, &access.archive, found.damaged_files.clone()).await?;
            }
            if found.faults() > 0 { carried_out(store).await } else { Ok(()) }
        };
        if let Some(heights) = found.faulty_heights() {
            request_repair(store, heights).await?;
        }
        let watched = self.standby.run_until(done).await?;
        watched.unwrap_or_else(|| {
            Err(Error::CannotCheck("the repair was interrupted, and stays pending".into()))
        })
    }
}

async fn carried_out(store: &dyn StreamStore) -> Result<(), Error> {
    let mut stall = StallTimer::from_now();
    loop {
        let request = stored::repair_request(store).await?;
        let published = stored::checkpoint(store).await?.unwrap_or_default();
        if request.is_none_or(|request| published.repaired == Some(request.id)) {
            return Ok(());
        }
        let lease = stored::lease(store).await?;
        let status = lease
            .filter(|lease| lease.owner.is_some())
            .map(|lease| lease.status)
            .unwrap_or_default();
        // The archive's jobs commit seldom, so only their owner can tell whether they move.
        let archive_problem = match status.archive {
            Some(archive) => archive.problem,
            None => published
                .archive
                .as_ref()
                .map(|_| "Archived heights need ARCHIVE_URL, or a running publisher".into()),
        };
        let is_archive_at_work = published.has_no_job()
            && !published.archive_jobs().is_empty()
            && archive_problem.is_none();
        if status.refuses_repair {
            let refusal = "the publisher has ALLOW_REPUBLISHING=false, so the repair is refused and stays pending";
            return Err(Error::CannotCheck(refusal.into()));
        }
        if stall.length(published.republish.as_ref()) > StallTimer::PATIENCE && !is_archive_at_work
        {
            let why: Vec<String> =
                status.problem.into_iter().chain(archive_problem).chain(status.notices).collect();
            return Err(Error::CannotCheck(format!(
                "the repair is not moving, and stays pending. {}",
                why.join("; ")
            )));
        }
        sleep(StallTimer::LOOK_INTERVAL).await;
    }
}
