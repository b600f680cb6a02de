//! Makes sure that the archive is this deployment's, and of its chain, before anything is written to it.
//!
//! A deployment that has lost its NATS looks like any other stranger. So a stranger writes a claim, which
//! a holder that is running strikes out. No clock and no conditional write is needed for that.

use std::time::Duration;

use tokio::time::sleep;
use tracing::{info, warn};

use super::{Archiver, Duty, Halt, Step};
use crate::archive::{self, Archive};
use crate::layout::{ArchiveState, Catalog, Head, LastPublished, Strategy, Ownership};
use crate::reader::stored;
use crate::republisher::{Error, Policy, StartBlock};
use crate::state::ArchiveChange;
use crate::store::{StreamStore, restore_schemas};
use crate::util::text::excerpt;
use crate::util::unique_name;
use crate::values::HeightRange;

/// A claim stands for this many of the holder's looks.
const LOOKS_AT_A_CLAIM: u32 = 3;
/// An owner that has just lost its NATS objects until its lease ends, which is before the last of these.
const CLAIMS: u32 = 4;
/// No lease is longer than twice this.
const MAX_LOOK_INTERVAL: Duration = Duration::from_secs(300);

/// What an archive held when it was claimed.
pub struct Found {
    pub owner: String,
    pub head: Option<Head>,
}

fn ownership(holder: &str, policy: &Policy) -> Ownership {
    Ownership {
        holder: holder.to_owned(),
        looks_every_ms: (policy.lease_lifetime / 2).as_millis() as u64,
        claimant: None,
    }
}

/// `has_catalog` if the stream's state names one. Also registers the schemas of the archive's records again, if NATS has lost them.
pub async fn claim(
    archive: &Archive,
    store: &dyn StreamStore,
    policy: &Policy,
    owner: &str,
    chain_id: u64,
    has_catalog: bool,
) -> Result<Found, Error> {
    let head = async || {
        let head = match archive.newest_head().await {
            // It is only a copy of what NATS has, and is stored again.
            Err(archive::Error::Damaged { .. }) if has_catalog => None,
            Err(archive::Error::Damaged { path }) => {
                return Err(Error::Refused(format!(
                    "the archive at {} has files, but {path} is damaged or missing, so they cannot be told from orphans. \
                     Restore that, or use another ARCHIVE_URL",
                    archive.name()
                )));
            }
            head => head?,
        };
        match head.as_ref().map(|head| head.chain_id).filter(|other| *other != chain_id) {
            None => Ok(head),
            Some(other) => Err(Error::Refused(format!(
                "the archive at {} holds chain {other}, and this is chain {chain_id}. Give it its own ARCHIVE_URL",
                archive.name()
            ))),
        }
    };
    let found = archive.ownership().await.map_err(|error| match error.is_refusal() {
        true => Error::Refused(format!(
            "{error}. Check AWS_ACCESS_KEY_ID, its secret, and what it may do in that bucket"
        )),
        false => error.into(),
    })?;
    if let Some(other) = found.as_ref().filter(|found| found.holder != owner) {
        head().await?;
        info!("another deployment has written the archive, and is asked whether it still does");
        if is_running(archive, other, owner).await? {
            return Err(Error::Refused(format!(
                "another deployment, begun by {}, is writing the archive at {}. Give this one its own ARCHIVE_URL or BUCKET_PREFIX",
                excerpt(&other.holder),
                archive.name()
            )));
        }
    }
    if found != Some(ownership(owner, policy)) {
        archive.store_ownership(&ownership(owner, policy)).await?;
    }
    let head = head().await?;
    if let Some(head) = &head {
        let refused = |why| stored::unusable(&format!("the archive at {}", archive.name()), why);
        head.formats.check_writable().map_err(refused)?;
        let catalog = match archive.catalog(&head.archive.contents).await {
            // A later commit has replaced it, or it is told of when the archive is opened.
            Err(archive::Error::Damaged { .. }) => Default::default(),
            catalog => catalog?,
        };
        let is_used =
            |revision| catalog.files.iter().any(|file| file.schema_revisions.contains(&revision));
        restore_schemas(store, head.schemas.schemas().filter(|schema| is_used(schema.revision)))
            .await?;
    }
    Ok(Found { owner: owner.to_owned(), head })
}

/// Claims the archive, and says whether its holder objects. A new holder is asked in its turn, since a
/// damaged name looks like one.
async fn is_running(archive: &Archive, holder: &Ownership, owner: &str) -> Result<bool, Error> {
    let mut holder = holder.clone();
    'claims: for _ in 0..CLAIMS {
        let interval = Duration::from_millis(holder.looks_every_ms).min(MAX_LOOK_INTERVAL);
        let claimed = Ownership { claimant: Some(owner.to_owned()), ..holder.clone() };
        archive.store_ownership(&claimed).await?;
        for _ in 0..LOOKS_AT_A_CLAIM {
            sleep(interval).await;
            match archive.ownership().await? {
                Some(found) if found == claimed => {}
                Some(found) if found.holder == owner => return Ok(false),
                found => {
                    holder = found.unwrap_or(holder);
                    continue 'claims;
                }
            }
        }
        return Ok(false);
    }
    Ok(true)
}

/// Whether the store has a commit that the state lacks.
fn is_ahead(head: &Head, own: Option<&ArchiveState>) -> bool {
    own.is_none_or(|own| {
        let (serial, own_serial) = (head.archive.contents.serial, own.contents.serial);
        serial > own_serial || (serial == own_serial && head.archive.owner != own.owner)
    })
}

impl Archiver {
    pub(super) async fn open(&self) -> Step {
        let (state, policy) = (self.state(), &self.task.policy);
        let published = state.published();
        let owner = published.archive.as_ref().map_or(&policy.owner, |archive| &archive.owner);
        let has_catalog =
            published.archive.as_ref().is_some_and(|archive| archive.contents.catalog.is_some());
        let Found { owner, head } =
            claim(&self.archive, &*self.task.store, policy, owner, published.chain_id, has_catalog)
                .await?;
        let head = head.filter(|head| is_ahead(head, published.archive.as_ref()));
        if let Some(head) = &head {
            self.check_adoptable(head, published).await?;
        }
        if published.archive.is_none() {
            self.propose(ArchiveChange::Open { owner, start: published.first_block }).await?;
            info!("older blocks now go to the archive at {}", self.archive.name());
        }
        if let Some(head) = head {
            warn!("the archive is ahead of NATS, so the stream goes on from the archive");
            self.propose(ArchiveChange::Adopt { head: Box::new(head), generation: unique_name() })
                .await?;
        }
        // An empty stream commits nothing before its first block, so it only answers claims until then.
        while let state = self.state()
            && state.published().block_number.is_none()
        {
            self.check_ownership().await?;
            self.idle(&state).await?;
        }
        self.check_catalog().await?;
        let archive = self.current().await?.1;
        if let Some(StartBlock::At(start)) = policy.start_block.filter(|_| policy.is_publisher) {
            let lowest_held =
                archive.contents.held.hull().map_or(published.first_block, |held| held.from);
            if start.min(lowest_held) != archive.start {
                self.propose(ArchiveChange::SetStart(start)).await?;
            }
        }
        Ok(())
    }

    /// The window gives up all that lies below the archive's end, so nothing there may be in NATS alone.
    ///
    /// A stream's own archive can lack such blocks when NATS is restored while the archive is being backfilled.
    /// If the node has them, the backfill brings them back.
    async fn check_adoptable(&self, head: &Head, published: &LastPublished) -> Result<(), Error> {
        let below =
            head.archive.top().and_then(|top| published.kept()?.overlap(HeightRange::new(0, top)));
        let Some(heights) = below.filter(|given_up| !head.archive.contents.held.covers(*given_up))
        else {
            return Ok(());
        };
        let advice = match published.archive {
            Some(_) if self.feed.fresh_info().await?.first <= heights.from => return Ok(()),
            Some(_) => "Use a node that has them",
            None => "Use another ARCHIVE_URL",
        };
        Err(Error::Refused(format!(
            "the archive at {} is ahead of NATS, but lacks some of the blocks {heights}, which NATS holds. {advice}",
            self.archive.name()
        )))
    }

    /// A volume that is not mounted looks just like an archive that is lost, so only an operator gives one up.
    async fn check_catalog(&self) -> Step {
        let Err(Halt::Failed(Error::Archive(archive::Error::Damaged { path }))) =
            self.current().await
        else {
            return Ok(());
        };
        let archive = self.state().published().archive.clone().ok_or(Halt::Outdated)?;
        let is_asked_for = archive
            .jobs
            .iter()
            .any(|job| job.work.strategy == Strategy::Delete && !job.work.is_required);
        if !is_asked_for || archive.served().hull().is_some() {
            return Err(Error::Refused(format!(
                "the archive at {} lacks {path}, which lists its files. Point ARCHIVE_URL at the stream's archive, or \
                 restore that. If it is lost, raise the stream's counter with the strategy `delete` and no range",
                self.archive.name()
            ))
            .into());
        }
        warn!("the archive's catalog is lost, so it is filled anew");
        let contents =
            self.archive.store_catalog(Catalog::default(), archive.contents.serial + 1).await?;
        self.propose(ArchiveChange::Replace(contents)).await
    }

    /// Fails if another deployment has the archive, and else strikes out any claim.
    pub(super) async fn check_ownership(&self) -> Step {
        let own = ownership(
            &self.state().published().archive.as_ref().ok_or(Halt::Outdated)?.owner,
            &self.task.policy,
        );
        match self.archive.ownership().await? {
            Some(found) if found.holder != own.holder => Err(Halt::Displaced),
            Some(found) if found == own => Ok(()),
            _ => Ok(self.archive.store_ownership(&own).await?),
        }
    }

    pub(super) async fn hold(&self) -> Step {
        self.check_ownership().await?;
        self.show_problem(Duty::Hold, None);
        sleep(self.task.policy.lease_lifetime / 2).await;
        Ok(())
    }
}
