//! Keeps a store of the DApp's own equal to a subscription.

use std::future::poll_fn;
use std::time::Duration;

use tokio::time::timeout;

use super::{Given, Subscription};
use crate::client::{Correction, Cursor, Error};
use crate::layout::height_of;
use crate::values::Height;

/// How long a correction waits for its right records, so that one commit can replace the wrong ones.
const MAX_REFILL_WAIT: Duration = Duration::from_millis(500);

/// A table, a total or any other store that [`Subscription::mirror_into`] keeps right.
///
/// Make what `apply` and `undo` did durable in `commit` and not before, in one transaction with the
/// cursor, and subscribe from that cursor after a restart. Then a crash loses and doubles nothing.
pub trait Mirror<R> {
    /// Ends the mirroring.
    type Error: From<Error>;

    /// Takes in one block's matching records, in chain order. A block without any is left out. After a
    /// correction, heights go back.
    fn apply(
        &mut self,
        height: Height,
        records: Vec<R>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Drops all that came from these heights, and nothing from any other.
    fn undo(&mut self, wrong: &Correction) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Keeps the cursor, with all since the last commit: first any `undo`, then whole blocks.
    /// The store is then complete up to [`Cursor::height`].
    fn commit(&mut self, cursor: &Cursor) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Is told of an [`Error::NotARecord`]. By default that ends the mirroring before anything after the
    /// last commit is applied. `Ok` leaves the value out, and the repair that mends it brings a correction.
    fn unreadable(&mut self, error: Error) -> Result<(), Self::Error> {
        Err(error.into())
    }
}

/// What one commit covers.
struct Changes<R> {
    undone: Vec<Correction>,
    blocks: Vec<(Height, Vec<R>)>,
    unreadable: Vec<Error>,
    cursor: Cursor,
}

impl<R> Subscription<R> {
    /// Feeds `mirror` until the subscription ends or either fails. The next blocks are read while it commits.
    pub async fn mirror_into<M: Mirror<R>>(mut self, mirror: &mut M) -> Result<(), M::Error> {
        let mut next = self.next_changes().await?;
        while let Some(changes) = next {
            let ahead = async { Ok(self.next_changes().await) };
            next = tokio::try_join!(changes.store_in(mirror), ahead)?.1?;
        }
        Ok(())
    }

    async fn next_changes(&mut self) -> Result<Option<Changes<R>>, Error> {
        let (mut undone, mut unreadable, mut blocks) =
            (Vec::new(), Vec::new(), Vec::<(Height, Vec<R>)>::new());
        loop {
            let step = poll_fn(|context| self.raw.poll_given(context));
            // A batch's records and its end come without a wait, so this never cuts a block in two.
            let step = match undone.is_empty() {
                true => step.await,
                false => timeout(MAX_REFILL_WAIT, step).await.ok().flatten(),
            };
            match step {
                Some(Ok(Given::Record(raw))) => {
                    match (height_of(&raw.key), (self.read)(raw), blocks.last_mut()) {
                        (_, Err(error), _) => unreadable.push(error),
                        (_, Ok(None), _) => {}
                        (height, Ok(Some(record)), Some((last, records))) if *last == height => {
                            records.push(record)
                        }
                        (height, Ok(Some(record)), _) => blocks.push((height, vec![record])),
                    }
                }
                Some(Ok(Given::Correction(wrong))) => undone.push(wrong),
                Some(Err(error @ Error::DamagedValue { .. })) => tracing::warn!("{error}"),
                Some(Err(error)) => return Err(error),
                None if undone.is_empty() => return Ok(None),
                None | Some(Ok(Given::BlockEnd)) => {
                    return Ok(Some(Changes {
                        undone,
                        blocks,
                        unreadable,
                        cursor: self.cursor().clone(),
                    }));
                }
            }
        }
    }
}

impl<R> Changes<R> {
    async fn store_in<M: Mirror<R>>(self, mirror: &mut M) -> Result<(), M::Error> {
        self.unreadable.into_iter().try_for_each(|error| mirror.unreadable(error))?;
        for wrong in &self.undone {
            mirror.undo(wrong).await?;
        }
        for (height, records) in self.blocks {
            mirror.apply(height, records).await?;
        }
        mirror.commit(&self.cursor).await
    }
}
