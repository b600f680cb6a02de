//! Warns of a range that is still set from the last republish.

use crate::layout::{self, Cause, LastPublished};
use crate::reader::{Result, StreamReader, stored};
use crate::republisher::{ALL_STREAMS, RepublishSettings};
use crate::values::HeightRange;

/// How far back in the changelog the last republish is looked for, past reorgs and repairs.
const MAX_ENTRIES_BACK: usize = 200;

/// A warning, if the stream's next raise would get a bound that its last republish had.
pub async fn warning(
    reader: &dyn StreamReader,
    settings: &RepublishSettings,
    published: &LastPublished,
) -> Result<Option<String>> {
    let mut last = None;
    for number in (1..=published.changelog).rev().take(MAX_ENTRIES_BACK) {
        let entry = stored::changelog_entry(reader, number).await?;
        last = entry.filter(|entry| entry.cause == Cause::Republish);
        if last.is_some() {
            break;
        }
    }
    // While it runs, its settings are in use and not left over.
    let (done, wanted) = (published.counters_reached(), settings.counters(reader.stream()));
    let Some(last) = last.filter(|last| last.finished_at.is_some() || done.highest(wanted) != done)
    else {
        return Ok(None);
    };

    let own = reader.stream().to_ascii_uppercase();
    let only_all_is_raised = wanted.all > done.all && wanted.stream <= done.stream;
    let scopes = [own.as_str(), ALL_STREAMS].into_iter().skip(only_all_is_raised.into());
    let start =
        scopes.clone().find_map(|name| Some((name, "START", settings.scope(name).start_block?)));
    let end = scopes.clone().find_map(|name| Some((name, "END", settings.scope(name).end_block?)));
    // A job that was cancelled ends short of its setting.
    let stale = start.filter(|(.., height)| *height == last.from).into_iter().chain(
        end.filter(|(.., height)| *height == last.to || (last.cancelled && *height > last.to)),
    );
    let stale: Vec<String> = stale
        .map(|(scope, bound, height)| format!("{scope}_REPUBLISH_{bound}_BLOCK={height}"))
        .collect();
    Ok((!stale.is_empty()).then(|| {
        let (job, range) = (
            layout::keys::changelog_entry(reader.stream(), last.number),
            HeightRange::new(last.from, last.to),
        );
        format!(
            "{} may be left over from job {job} ({range}), and would narrow this one too",
            stale.join(" and ")
        )
    }))
}
