//! `owner.json`, which names the one deployment that may write an archive.
//!
//! A deployment that has lost its NATS looks like any other, and one that is silent may only be down for a
//! moment. So an archive changes hands only when an operator says so, with [`adopt`]. That writes a claim into
//! the file, which a holder that is running strikes out. None of this needs a clock or a conditional write.

use std::time::Duration;

use tokio::time::sleep;

use super::{Attempt, Duty, Interruption, NextRound, Part, SessionLink};
use crate::archive::Archive;
use crate::layout::{Head, Ownership, keys};
use crate::reader::{SharedBucket, stored};
use crate::republisher::{Error, Policy};
use crate::store::{StreamStore, to_json};
use crate::util::text::excerpt;

/// A claim stands for this many of the holder's looks.
const LOOKS_AT_A_CLAIM: u32 = 3;
/// An owner that has just lost its NATS objects until its lease ends, which is before the last of these.
const CLAIMS: u32 = 4;
/// No lease is longer than twice this.
const MAX_LOOK_INTERVAL: Duration = Duration::from_secs(300);

/// What `owner.json` says while `holder` has the archive, and nobody claims it.
pub(super) fn held_by(holder: &str, lease_lifetime: Duration) -> Ownership {
    let looks_every_ms = (lease_lifetime / 2).as_millis() as u64;
    Ownership { holder: holder.to_owned(), looks_every_ms, claimant: None }
}

/// The name that this NATS has for its deployment. The first process to ask gives it its own.
pub(super) async fn stored_name(nats: &dyn StreamStore, policy: &Policy) -> Result<String, Error> {
    let key = keys::archive_owner(nats.stream());
    let entry = nats.entry(SharedBucket::Checkpoints, &key).await?;
    if let Some(name) = entry.understood() {
        return Ok(name);
    }
    nats.set(SharedBucket::Checkpoints, &key, to_json(&policy.owner)?, Some(entry.kv_revision))
        .await?;
    Ok(policy.owner.clone())
}

/// Who has written the archive. `None` if it has no head, and so nothing that could be lost.
pub(super) async fn holder(
    store: &Archive,
    head: Option<&Head>,
    policy: &Policy,
) -> Result<Option<Ownership>, Error> {
    let Some(head) = head else { return Ok(None) };
    let of_head = || held_by(&head.archive.owner, policy.lease_lifetime);
    Ok(Some(store.ownership().await?.unwrap_or_else(of_head)))
}

/// What [`adopt`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Adoption {
    NoArchive,
    OwnAlready,
    Adopted,
}

/// Makes an archive this deployment's, unless its holder is running. `chain_id` is the node's, if that is known.
pub async fn adopt(
    store: &Archive,
    nats: &dyn StreamStore,
    policy: &Policy,
    chain_id: Option<u64>,
) -> Result<Adoption, Error> {
    let published = stored::checkpoint(nats).await?;
    let chain_id = published.as_ref().map(|published| published.chain_id).or(chain_id);
    let head = super::open::newest_head(store, chain_id, false).await?;
    let Some(holder) = holder(store, head.as_ref(), policy).await? else {
        return Ok(Adoption::NoArchive);
    };
    nats.prepare().await?;
    let name = stored_name(nats, policy).await?;
    let in_state = published.and_then(|published| published.archive).map(|archive| archive.owner);
    if holder.holder == name || Some(&holder.holder) == in_state.as_ref() {
        return Ok(Adoption::OwnAlready);
    }
    if is_running(store, &holder, &name).await? {
        return Err(Error::Refused(format!(
            "another deployment, begun by {}, is writing the archive at {}. Stop it first, or give this one its own \
             ARCHIVE_URL or BUCKET_PREFIX",
            excerpt(&holder.holder),
            store.name()
        )));
    }
    store.store_ownership(&held_by(&name, policy.lease_lifetime)).await?;
    Ok(Adoption::Adopted)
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

/// Fails unless the store holds this deployment's archive as the state has it, and strikes out any claim.
///
/// A volume that has dropped out leaves an empty folder, and a backup that was put back lacks the newest catalog.
/// A commit on top of either would name files that are not there.
pub(super) async fn check_ownership(session: &SessionLink) -> Attempt {
    let (store, archive) = (&session.archive, session.archive_state()?);
    let own = held_by(&archive.owner, session.lease_lifetime);
    match tokio::try_join!(store.ownership(), store.has_catalog(&archive.contents))? {
        (_, false) => Err(Interruption::Displaced),
        (Some(found), _) if found.holder != own.holder => Err(Interruption::Displaced),
        (Some(found), _) if found == own => Ok(()),
        _ => Ok(store.store_ownership(&own).await?),
    }
}

pub(super) struct OwnershipKeeper(pub SessionLink);

impl Duty for OwnershipKeeper {
    const PART: Part = Part::Ownership;

    async fn round(&mut self) -> Attempt<NextRound> {
        check_ownership(&self.0).await.map(|()| NextRound::After(self.0.lease_lifetime / 2))
    }
}
