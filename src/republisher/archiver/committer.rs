//! Commits changes of the catalog one at a time, and copies each commit to the store as a head and a manifest.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::ownership::check_ownership;
use super::{Attempt, Duty, Interruption, NextRound, Part, SessionLink};
use crate::archive::{Manifest, NewFile};
use crate::layout::{Catalog, Contents, DataFile, Formats, Head, LastPublished};
use crate::reader::{StreamReader, stored};
use crate::state::ArchiveChange;
use crate::values::Ranges;

/// Changes the newest catalog, and says whether the change still fits it. It owns the new files, which keeps
/// the cleaner away from them until the commit has ended.
type Edit = Box<dyn Fn(&mut Catalog) -> bool + Send + Sync>;

enum CommitRequest {
    Commit(Edit, Box<dyn FnOnce(Contents) -> ArchiveChange + Send>),
    Rearrange(Edit),
    StoreHead,
    StoreHeadAgain,
}

/// The way to the committer's task. Each answer is the path of the head that is stored by then.
#[derive(Clone)]
pub(super) struct Committer(
    mpsc::UnboundedSender<(CommitRequest, oneshot::Sender<Attempt<String>>)>,
);

impl Committer {
    /// Also returns the task, which the caller runs.
    pub fn new(
        session: SessionLink,
        nats: Arc<dyn StreamReader>,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, mut requests) = mpsc::unbounded_channel();
        let mut writer = CommitWriter { session, nats, stored: None, listed: None };
        (Self(sender), async move {
            while let Some((request, mut answer)) = requests.recv().await {
                tokio::select! {
                    biased;
                    // Its duty has turned to other work, for which this commit may be wrong.
                    () = answer.closed() => {}
                    done = writer.carry_out(request) => drop(answer.send(done)),
                }
            }
        })
    }

    async fn send(&self, request: CommitRequest) -> Attempt<String> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((request, answer));
        answered.await.unwrap_or(Err(Interruption::Displaced))
    }

    /// Returns once the edited catalog is committed with `change`, and its head is stored.
    pub async fn commit(
        &self,
        edit: impl Fn(&mut Catalog) -> bool + Send + Sync + 'static,
        change: impl FnOnce(Contents) -> ArchiveChange + Send + 'static,
    ) -> Attempt {
        self.send(CommitRequest::Commit(Box::new(edit), Box::new(change))).await.map(drop)
    }

    /// The same for an edit that changes no row, such as a merge. In a large archive it gets no new manifest.
    pub async fn rearrange(
        &self,
        edit: impl Fn(&mut Catalog) -> bool + Send + Sync + 'static,
    ) -> Attempt {
        self.send(CommitRequest::Rearrange(Box::new(edit))).await.map(drop)
    }

    /// Returns once every earlier request has ended, and the last commit's head and manifest are stored.
    pub async fn store_head(&self) -> Attempt<String> {
        self.send(CommitRequest::StoreHead).await
    }

    /// The same, for a head or a manifest that the store has lost.
    pub async fn store_head_again(&self) -> Attempt {
        self.send(CommitRequest::StoreHeadAgain).await.map(drop)
    }
}

/// Puts a new file and its part of the index in the place of `replaced`, if those are still there.
#[must_use]
pub(super) fn swap_in(catalog: &mut Catalog, replaced: &[DataFile], new: &NewFile) -> bool {
    catalog.index.extend(new.segment.clone());
    catalog.replace(replaced, new.file.clone())
}

/// The session also changes the archive's state by itself, as when a job begins. This has those commits copied.
pub(super) struct HeadKeeper(pub Committer);

impl Duty for HeadKeeper {
    const PART: Part = Part::HeadKeeper;

    async fn round(&mut self) -> Attempt<NextRound> {
        self.0.store_head().await.map(|_| NextRound::AfterCommit)
    }
}

struct CommitWriter {
    session: SessionLink,
    nats: Arc<dyn StreamReader>,
    /// The head that was stored last, and its path.
    stored: Option<(Head, String)>,
    /// The serial of the newest catalog whose rows the stored manifest has, and the heights that were served then.
    listed: Option<(u64, Ranges)>,
}

impl CommitWriter {
    async fn carry_out(&mut self, request: CommitRequest) -> Attempt<String> {
        match request {
            CommitRequest::StoreHead => {}
            CommitRequest::StoreHeadAgain => (self.stored, self.listed) = (None, None),
            CommitRequest::Commit(edit, change) => drop(self.commit(edit, change).await?),
            CommitRequest::Rearrange(edit) => {
                let serial = self.commit(edit, ArchiveChange::Replace).await?;
                let is_large = !self.session.current().await?.1.sublists.is_empty();
                if let Some((listed, _)) = &mut self.listed
                    && is_large
                    && *listed + 1 == serial
                {
                    *listed = serial;
                }
            }
        }
        self.store_head().await
    }

    /// Returns the new catalog's serial.
    async fn commit(
        &mut self,
        edit: Edit,
        change: impl FnOnce(Contents) -> ArchiveChange,
    ) -> Attempt<u64> {
        // The store's newest head is never more than one catalog behind.
        self.store_head().await?;
        let (archive, catalog) = self.session.current().await?;
        let mut catalog = Catalog::clone(&catalog);
        if !edit(&mut catalog) {
            return Err(Interruption::Outdated);
        }
        let serial = archive.contents.serial + 1;
        let contents = self.session.archive.store_catalog(catalog, serial).await?;
        check_ownership(&self.session).await?;
        self.session.propose(change(contents)).await.map(|()| serial)
    }

    async fn store_head(&mut self) -> Attempt<String> {
        let (state, store) = (self.session.state(), &self.session.archive);
        let published = state.published();
        if let Some((_, path)) =
            self.stored.as_ref().filter(|(head, _)| is_copy_of(head, published))
        {
            return Ok(path.clone());
        }
        let head = Head {
            formats: Formats::WITH_ARCHIVE,
            chain_id: published.chain_id,
            generation: published.generation.clone(),
            counters: published.counters,
            archive: published.archive.clone().ok_or(Interruption::Outdated)?,
            from_history: published.from_history.clone(),
            schemas: stored::schemas(&*self.nats).await?.1,
        };
        let catalog = store.catalog(&head.archive.contents).await?;
        check_ownership(&self.session).await?;
        let path = store.store_head(&head, published.serial).await?;
        let listed = Some((head.archive.contents.serial, head.archive.served()));
        if self.listed != listed {
            // A write that fails may land all the same.
            self.listed = None;
            store.store_manifest(&Manifest::of(&catalog, &head.archive)).await?;
            self.listed = listed;
        }
        self.stored = Some((head, path.clone()));
        Ok(path)
    }
}

/// Whether a head has all that a new NATS would need of this state. The rest changes with every block.
fn is_copy_of(head: &Head, published: &LastPublished) -> bool {
    let Head { generation, counters, archive: copy, .. } = head;
    (generation, counters) == (&published.generation, &published.counters)
        && published.archive.as_ref().is_some_and(|archive| {
            (&copy.contents, &copy.jobs, copy.start)
                == (&archive.contents, &archive.jobs, archive.start)
        })
}
