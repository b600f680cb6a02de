//! Carries a cursor from one API version to a newer one, so that what was derived so far can stay.

use super::{Client, Error, Query, corrections};
use crate::batches::{NotRead, Sources, held_by_all};
use crate::layout::Cursor;
use crate::values::{Height, HeightRange};

const NOT_THERE_YET: &str = "the newer API version does not have these blocks yet";
const OTHER_BLOCKS: &str = "the newer API version has other blocks";

impl Client {
    /// A cursor of this version that stands where `cursor` stands in `older`, for the same query. It owes a
    /// correction for all that `older` has changed since, and for all that any job of this version has.
    pub(crate) async fn carry_over(
        &self,
        query: &Query,
        older: &Self,
        cursor: Cursor,
    ) -> Result<Cursor, Error> {
        let (old, new) = (query.sources(older, false).await?, query.sources(self, false).await?);
        let (cursor, old_views) = loop {
            let (views, mut cursor) = (old.published_views().await?, cursor.clone());
            match old.bring_up_to(&views, &mut cursor).await {
                Ok(_) => break (cursor, views),
                Err(NotRead::Yet(_)) => {}
                Err(NotRead::Failed(error)) => return Err(error),
            }
        };
        let new_views = new.published_views().await?;
        let Cursor { start, next, replay, partial, owed, .. } = cursor;
        let mut cursor =
            Cursor { next, replay, partial, owed, ..new.cursor_at(&new_views, start).await? };
        for (source, view) in new.iter().zip(&new_views) {
            corrections::owe_every_job(source, view, &mut cursor).await?;
        }

        let from = |height| HeightRange::new(height, Height::MAX);
        let held = held_by_all(&new_views);
        cursor.correct(from(held.to.saturating_add(1)), NOT_THERE_YET);
        // The older publisher may have stopped on a fork that the newer one never saw.
        let newest = cursor.next.saturating_sub(1).min(held.to);
        let views: Vec<_> = old_views.into_iter().chain(new_views).collect();
        // Nobody may answer for its archive any more, so the lowest height in all windows stands in for an archived one.
        let compared = views.iter().map(|view| view.kept.from).fold(newest, Height::max);
        let compared = compared.min(held_by_all(&views).to).max(newest);
        let streams = old.iter().chain(&*new).cloned().zip(views.iter().cloned());
        let (both, in_window): (Vec<_>, Vec<_>) =
            streams.filter(|(_, view)| view.kept.contains(compared)).unzip();
        if !both.is_empty() && !Sources::new(both)?.agree(&in_window, compared).await? {
            let windows = views.iter().map(|view| view.kept.from);
            cursor.correct(from(windows.fold(newest, Height::min).max(held.from)), OTHER_BLOCKS);
        }
        Ok(cursor)
    }
}
