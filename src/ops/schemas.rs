//! Compares this build's schemas with the committed and the registered ones, and drops unused ones.

use std::path::Path;

use anyhow::{Context, bail};
use futures::TryStreamExt;
use serde::Serialize;

use crate::archive::Archive;
use crate::layout::{ApiVersion, SchemaHistory};
use crate::reader::{Detail, Kind, Registry, stored};
use crate::schema::{Comparison, Schema, revision_of};
use crate::store::{self, StreamStore};
use crate::streams::StreamDef;
use crate::util::files;
use crate::util::text::printable;

/// Far above the history that one NATS value can hold.
const MAX_FILE_MIB: u64 = 16;

/// Whether one stream's schema may stand beside those in one place.
#[derive(Serialize)]
pub struct Finding {
    pub stream: &'static str,
    pub revision: u32,
    /// A file, or the versions bucket.
    pub against: String,
    pub ok: bool,
    pub verdict: String,
}

impl Finding {
    fn new(stream: &StreamDef, against: String, verdict: Result<String, String>) -> Self {
        let (ok, verdict) = (verdict.is_ok(), verdict.unwrap_or_else(|refusal| refusal));
        Self { stream: stream.name, revision: stream.revision, against, ok, verdict }
    }
}

fn news(history: &SchemaHistory, schema: &Schema) -> String {
    let changes = history
        .schemas()
        .last()
        .map(|last| Comparison::of(last, schema).changes)
        .unwrap_or_default();
    if changes.is_empty() { String::new() } else { format!(" ({})", changes.join("; ")) }
}

/// With `write`, a schema revision that is allowed is added to the file.
pub fn check_file(stream: &StreamDef, path: &Path, write: bool) -> anyhow::Result<Finding> {
    let before = read(path).with_context(|| format!("{} holds no schemas", path.display()))?;
    let (mut history, schema) = (before.clone(), (stream.schema)());
    let verdict = match history.admit(&schema) {
        Err(refusal) => Err(refusal.to_string()),
        Ok(()) if history == before => Ok("is committed".into()),
        Ok(()) if write => {
            let text = serde_json::to_string_pretty(&history)? + "\n";
            let written = path
                .parent()
                .map_or(Ok(()), std::fs::create_dir_all)
                .and_then(|()| std::fs::write(path, text));
            written.with_context(|| format!("cannot write {}", path.display()))?;
            Ok(format!("is added{}", news(&before, &schema)))
        }
        Ok(()) => Err(format!(
            "is allowed{}, but not committed. Run `fuelcast schema check --write`",
            news(&before, &schema)
        )),
    };
    Ok(Finding::new(stream, path.display().to_string(), verdict))
}

fn read(path: &Path) -> anyhow::Result<SchemaHistory> {
    let text = files::read_text_if_present(path, MAX_FILE_MIB)?;
    Ok(text.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
}

pub async fn check_registered(
    stream: &StreamDef,
    registry: &Registry,
    version: ApiVersion,
) -> anyhow::Result<Finding> {
    let (_, history) = stored::schemas(&registry.reader(version, stream.name)).await?;
    let schema = (stream.schema)();
    let verdict = match history.allows(&schema) {
        Ok(()) if history.get(schema.revision).is_some() => Ok("is registered".into()),
        Ok(()) => Ok(format!("would be registered{}", news(&history, &schema))),
        Err(refusal) => Err(refusal.to_string()),
    };
    Ok(Finding::new(stream, registry.bucket().name().to_owned(), verdict))
}

/// Unregisters a schema revision, once it has read every record and found none that uses it.
pub async fn drop_revision(
    store: &dyn StreamStore,
    archive: Option<&Archive>,
    revision: u32,
    progress: impl Fn(u64, u64),
) -> anyhow::Result<()> {
    let name = store.stream();
    let read = stored::schemas(store).await?;
    if read.1.get(revision).is_none() {
        bail!(
            "{name} has no revision {revision}. `fuelcast schema show {name} --registered` lists them"
        );
    }
    if read.1.in_use() == Some(revision) {
        bail!("revision {revision} is the one that {name} is written in");
    }
    let span = store.span().await?;
    let (mut messages, mut seen) = (store.messages(span.first..=span.last, Detail::Values), 0);
    while let Some(message) = messages.try_next().await? {
        if message.kind == Kind::Record && revision_of(&message.value) == Some(revision) {
            let key = printable(&message.name);
            bail!(
                "revision {revision} is still used, such as by {key}. A `put` job over all of {name} renews older records"
            );
        }
        seen += 1;
        progress(seen, span.messages);
    }
    // After the window, since blocks may have moved from there meanwhile.
    if let Some(state) = store.state().await?.1.and_then(|state| state.published().archive.clone())
    {
        let archive = archive.with_context(|| {
            format!("{name} has an archive, which may use it. Set ARCHIVE_URL to that")
        })?;
        let catalog = archive.catalog(&state.contents).await?;
        if let Some(file) =
            catalog.files.iter().find(|file| file.schema_revisions.contains(&revision))
        {
            bail!(
                "revision {revision} is still used in the archive, such as in {}. A `put` job over all of {name} renews older records",
                file.heights()
            );
        }
    }
    Ok(store::drop_revision(store, read, revision).await?)
}
