//! The file of `tail --cursor`: the cursor as JSON, with its list and a checksum beside its fields.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::layout::{Cursor, CursorWithList};
use crate::util::files;
use crate::values::Id;

/// Each of its streams may have a list of 100,000 ids, as many that are being searched for, and all that were removed.
const MAX_MIB: u64 = 1_024;

const CHECKSUM: &str = "sha256";

/// The same however the file's text is laid out.
fn checksum(mut cursor: Value) -> Value {
    cursor.sort_all_objects();
    Id::sha256(&[cursor.to_string().as_bytes()]).to_string().into()
}

/// `None` if there is no file. An empty one may be a cursor that was lost, and starting anew would skip records.
pub fn load(path: &Path) -> anyhow::Result<Option<Cursor>> {
    let read = || -> anyhow::Result<_> {
        let Some(text) = files::read_text_if_present(path, MAX_MIB)? else { return Ok(None) };
        ensure!(!text.trim().is_empty(), "it is empty");
        // Its error could quote the file.
        let mut stored: Value = serde_json::from_str(&text).ok().context("it is not JSON")?;
        // The libraries save none.
        let claimed = stored.as_object_mut().and_then(|fields| fields.remove(CHECKSUM));
        ensure!(
            claimed.is_none_or(|claimed| claimed == checksum(stored.clone())),
            "it has changed since tail saved it, so records could be skipped. If that was meant, remove its field {CHECKSUM}"
        );
        let stored: Option<CursorWithList> = serde_json::from_value(stored).ok();
        Ok(Some(stored.context("it has other fields")?.into()))
    };
    read().with_context(|| {
        format!(
            "{} holds no cursor. Remove it to start again, or name another file",
            path.display()
        )
    })
}

/// By renaming a file that is on disk, so that a crash or a power cut leaves the old cursor or the new one.
pub fn save(path: &Path, cursor: &Cursor) -> io::Result<()> {
    let mut stored = serde_json::to_value(CursorWithList::from(cursor.clone()))?;
    stored[CHECKSUM] = checksum(stored.clone());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let mut file = tempfile::NamedTempFile::new_in(folder.unwrap_or(Path::new(".")))?;
    file.write_all(stored.to_string().as_bytes())?;
    file.as_file().sync_data()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
