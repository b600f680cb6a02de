//! `owner.json`, which names the one deployment that may write an archive.
//!
//! Another deployment asks for the archive by writing a claim into that file. A holder that is running
//! strikes the claim out. This needs no clock and no conditional write.

use std::time::Duration;

use tokio::time::sleep;

use super::{Attempt, Duty, Interruption, NextRound, Part, SessionLink};
use crate::archive::Archive;
use crate::layout::Ownership;
use crate::republisher::Error;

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

/// Claims the archive, and says whether its holder objects. A new holder is asked in its turn, since a
/// damaged name looks like one.
pub(super) async fn is_running(
    archive: &Archive,
    holder: &Ownership,
    owner: &str,
) -> Result<bool, Error> {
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

/// Fails if another deployment has the archive, and else strikes out any claim.
pub(super) async fn check_ownership(session: &SessionLink) -> Attempt {
    let own = held_by(&session.archive_state()?.owner, session.lease_lifetime);
    match session.archive.ownership().await? {
        Some(found) if found.holder != own.holder => Err(Interruption::Displaced),
        Some(found) if found == own => Ok(()),
        _ => Ok(session.archive.store_ownership(&own).await?),
    }
}

pub(super) struct OwnershipKeeper(pub SessionLink);

impl Duty for OwnershipKeeper {
    const PART: Part = Part::Ownership;

    async fn round(&mut self) -> Attempt<NextRound> {
        check_ownership(&self.0).await.map(|()| NextRound::After(self.0.lease_lifetime / 2))
    }
}
