//! Makes sure that the archive is this deployment's, and of its chain, before anything is written to it.

use tracing::{info, warn};

use super::ownership::{check_ownership, held_by, is_running};
use super::{Attempt, Interruption, SessionLink};
use crate::archive::{self, Archive};
use crate::layout::{ArchiveState, Catalog, Head, LastPublished, Strategy};
use crate::reader::stored;
use crate::republisher::{Error, Policy, Republisher, StartBlock};
use crate::state::ArchiveChange;
use crate::store::{StreamStore, restore_schemas};
use crate::util::text::excerpt;
use crate::util::unique_name;
use crate::values::HeightRange;

/// Takes the archive for `owner`, and returns its newest head.
///
/// `has_catalog` if the stream's state names one. Also registers the schemas of the archive's records again, if NATS has lost them.
pub async fn claim(
    archive: &Archive,
    store: &dyn StreamStore,
    policy: &Policy,
    owner: &str,
    chain_id: u64,
    has_catalog: bool,
) -> Result<Option<Head>, Error> {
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
    if found != Some(held_by(owner, policy.lease_lifetime)) {
        archive.store_ownership(&held_by(owner, policy.lease_lifetime)).await?;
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
    Ok(head)
}

/// Whether the store has a commit that the state lacks.
fn is_ahead(head: &Head, own: Option<&ArchiveState>) -> bool {
    own.is_none_or(|own| {
        let (serial, own_serial) = (head.archive.contents.serial, own.contents.serial);
        serial > own_serial || (serial == own_serial && head.archive.owner != own.owner)
    })
}

/// Brings the state and the store into agreement, so that the duties can start.
pub(super) async fn open(task: &Republisher, session: &SessionLink) -> Attempt {
    let (state, policy, store) = (session.state(), &task.policy, &session.archive);
    let (published, own) = (state.published(), state.published().archive.as_ref());
    let owner = own.map_or(&policy.owner, |archive| &archive.owner).clone();
    let has_catalog = own.is_some_and(|archive| archive.contents.catalog.is_some());
    let head = claim(store, &*task.store, policy, &owner, published.chain_id, has_catalog).await?;
    let head = head.filter(|head| is_ahead(head, own));
    if let Some(head) = &head {
        check_adoptable(task, store, head, published).await?;
    }
    if own.is_none() {
        session.propose(ArchiveChange::Open { owner, start: published.first_block }).await?;
        info!("older blocks now go to the archive at {}", store.name());
    }
    if let Some(head) = head {
        warn!("the archive is ahead of NATS, so the stream goes on from the archive");
        let (head, generation) = (Box::new(head), unique_name());
        session.propose(ArchiveChange::Adopt { head, generation }).await?;
    }
    // An empty stream commits nothing before its first block, so it only answers claims until then.
    while let state = session.state()
        && state.published().block_number.is_none()
    {
        check_ownership(session).await?;
        session.commit_after(&state).await;
    }
    check_catalog(session).await?;
    let archive = session.current().await?.0;
    if let Some(StartBlock::At(start)) = policy.start_block.filter(|_| policy.is_publisher) {
        let lowest_held = archive.contents.held.hull().map_or(published.first_block, |it| it.from);
        if start.min(lowest_held) != archive.start {
            session.propose(ArchiveChange::SetStart(start)).await?;
        }
    }
    Ok(())
}

/// Going on from a head makes the window give up all heights below that head's end, so none of those may be in
/// NATS alone. A stream's own archive can lack some when NATS is restored during the backfill. If the node has
/// them, the backfill brings them back.
async fn check_adoptable(
    task: &Republisher,
    store: &Archive,
    head: &Head,
    published: &LastPublished,
) -> Result<(), Error> {
    let below =
        head.archive.top().and_then(|top| published.kept()?.overlap(HeightRange::new(0, top)));
    let Some(heights) = below.filter(|given_up| !head.archive.contents.held.covers(*given_up))
    else {
        return Ok(());
    };
    let advice = match published.archive {
        Some(_) if task.feed.fresh_info().await?.first <= heights.from => return Ok(()),
        Some(_) => "Use a node that has them",
        None => "Use another ARCHIVE_URL",
    };
    Err(Error::Refused(format!(
        "the archive at {} is ahead of NATS, but lacks some of the blocks {heights}, which NATS holds. {advice}",
        store.name()
    )))
}

/// A volume that is not mounted looks just like an archive that is lost, so only an operator gives one up.
async fn check_catalog(session: &SessionLink) -> Attempt {
    let Err(Interruption::Failed(Error::Archive(archive::Error::Damaged { path }))) =
        session.current().await
    else {
        return Ok(());
    };
    let (archive, store) = (session.archive_state()?, &session.archive);
    let is_asked_for = archive
        .jobs
        .iter()
        .any(|job| job.work.strategy == Strategy::Delete && !job.work.is_required);
    if !is_asked_for || archive.served().hull().is_some() {
        return Err(Error::Refused(format!(
            "the archive at {} lacks {path}, which lists its files. Point ARCHIVE_URL at the stream's archive, or \
             restore that. If it is lost, raise the stream's counter with the strategy `delete` and no range",
            store.name()
        ))
        .into());
    }
    warn!("the archive's catalog is lost, so it is filled anew");
    let contents = store.store_catalog(Catalog::default(), archive.contents.serial + 1).await?;
    session.propose(ArchiveChange::Replace(contents)).await
}
