//! Makes sure that the archive is this deployment's, and of its chain, before anything is written to it.

use tracing::{info, warn};

use super::ownership::{check_ownership, held_by, holder, stored_name};
use super::restore::recover_catalog;
use super::{Attempt, SessionLink};
use crate::archive::{self, Archive};
use crate::layout::{ArchiveState, Head, LastPublished, Ownership};
use crate::reader::stored;
use crate::republisher::{Error, Policy, Republisher, StartBlock};
use crate::state::ArchiveChange;
use crate::store::{StreamStore, restore_schemas};
use crate::util::text::excerpt;
use crate::util::unique_name;
use crate::values::HeightRange;

/// The archive's newest head, unless it is of another chain. `has_catalog` if the stream's state names one.
pub(super) async fn newest_head(
    store: &Archive,
    chain_id: Option<u64>,
    has_catalog: bool,
) -> Result<Option<Head>, Error> {
    let refusal = match store.newest_head().await {
        Ok(head) => match head.as_ref().map(|head| head.chain_id).zip(chain_id) {
            Some((other, own)) if other != own => format!(
                "the archive at {} holds chain {other}, and this is chain {own}. Give it its own ARCHIVE_URL",
                store.name()
            ),
            _ => return Ok(head),
        },
        // A head is only a copy of what NATS has, and is stored again.
        Err(archive::Error::Damaged { .. }) if has_catalog => return Ok(None),
        Err(archive::Error::Damaged { path }) => format!(
            "the archive at {} has files, but {path} is damaged or missing, so they cannot be told from orphans. \
             Restore that, or use another ARCHIVE_URL",
            store.name()
        ),
        Err(error) if error.is_refusal() => {
            format!(
                "{error}. Check AWS_ACCESS_KEY_ID, its secret, and what it may do in that bucket"
            )
        }
        Err(error) => return Err(error.into()),
    };
    Err(Error::Refused(refusal))
}

/// Checks that this deployment may write the archive. Returns the deployment's name, and a head: the newest
/// whole one, if the store is ahead of NATS.
///
/// `own` is the archive as the stream's state has it. If NATS has lost the schemas of the archive's records,
/// they are registered again.
pub async fn claim(
    store: &Archive,
    nats: &dyn StreamStore,
    policy: &Policy,
    own: Option<&ArchiveState>,
    chain_id: u64,
) -> Result<(String, Option<Head>), Error> {
    let has_catalog = own.is_some_and(|own| own.contents.catalog.is_some());
    let mut head = newest_head(store, Some(chain_id), has_catalog).await?;
    let name = match own {
        Some(own) => own.owner.clone(),
        None => stored_name(nats, policy).await?,
    };
    if let Some(Ownership { holder, .. }) = holder(store, head.as_ref(), policy).await?
        && holder != name
        && holder != stored_name(nats, policy).await?
    {
        return Err(Error::Refused(format!(
            "another deployment, begun by {}, has written the archive at {}. Give this one its own ARCHIVE_URL or \
             BUCKET_PREFIX. If it takes that one's place, as after the loss of NATS, run `fuelcast archive adopt`",
            excerpt(&holder),
            store.name()
        )));
    }
    // A folder with no head, for a stream that has files, may be the mount point of a volume that is away.
    let ownership = held_by(&name, policy.lease_lifetime);
    if (head.is_some() || !has_catalog) && store.ownership().await?.as_ref() != Some(&ownership) {
        store.store_ownership(&ownership).await?;
    }
    if head.as_ref().is_some_and(|head| is_ahead(head, own)) {
        // A copy that was made while the archive was written may lack what its newest head names.
        head = store.newest_whole_head().await?.map(|whole| whole.head).or(head);
    }
    if let Some(head) = &head {
        let refused = |why| stored::unusable(&format!("the archive at {}", store.name()), why);
        head.formats.check_writable().map_err(refused)?;
        let catalog = match store.catalog(&head.archive.contents).await {
            // A later commit has replaced it, or it is told of when the archive is opened.
            Err(archive::Error::Damaged { .. }) => Default::default(),
            catalog => catalog?,
        };
        let is_used =
            |revision| catalog.files.iter().any(|file| file.schema_revisions.contains(&revision));
        restore_schemas(nats, head.schemas.schemas().filter(|schema| is_used(schema.revision)))
            .await?;
    }
    Ok((name, head))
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
    let (owner, head) = claim(store, &*task.store, policy, own, published.chain_id).await?;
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
    recover_catalog(session).await?;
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
/// NATS alone. A stream's own archive can lack some when NATS is restored during the backfill. If a source has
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
        Some(_) if task.background.backfill.can_serve(heights).await? => return Ok(()),
        Some(_) => "Name a place that has them in HISTORY_URL, or use such a node",
        None => "Use another ARCHIVE_URL",
    };
    Err(Error::Refused(format!(
        "the archive at {} is ahead of NATS, but lacks some of the blocks {heights}, which NATS holds. {advice}",
        store.name()
    )))
}
