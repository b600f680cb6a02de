//! The file of `tail --cursor`: the cursor as JSON, with its list and a checksum beside its fields.

use std::io;
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::replaced_file::ReplacedFile;
use crate::layout::{Cursor, CursorWithList, KeptList};
use crate::util::files;
use crate::values::Id;

/// Each of its streams may have a list of 100,000 ids, as many that are being searched for, and all that were removed.
const MAX_MIB: u64 = 1_024;

const CHECKSUM: &str = "sha256";
const LIST: &str = "list";

/// The text that the checksum is of. It is the same however the file is laid out.
fn canonical(value: &mut Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

fn checksum(parts: &[&str]) -> String {
    Id::sha256(&parts.iter().map(|part| part.as_bytes()).collect::<Vec<_>>()).to_string()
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
            claimed.is_none_or(|claimed| claimed == checksum(&[&canonical(&mut stored)])),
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

/// Saves one cursor after another. Its list may be megabytes and seldom changes, so that comes first in the file.
pub struct CursorFile {
    file: ReplacedFile,
    /// The list that was saved last, with the start of the file that holds it.
    list: Option<(KeptList, String)>,
}

impl CursorFile {
    pub fn at(path: &Path) -> Self {
        Self { file: ReplacedFile::at(path), list: None }
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn save(&mut self, cursor: &Cursor) -> io::Result<()> {
        let list = cursor.list.clone().unwrap_or_default();
        let start = match self.list.take().filter(|(saved, _)| *saved == list) {
            Some((_, start)) => start,
            None => {
                self.file.forget_start();
                format!(r#"{{"{LIST}":{}"#, canonical(&mut serde_json::to_value(&list)?))
            }
        };
        let mut fields = serde_json::to_value(cursor)?;
        fields[LIST] = Value::Null;
        // A quote within a string is escaped, so only the field itself can look like this.
        let (fields, stand_in) = (canonical(&mut fields), format!(r#","{LIST}":null"#));
        let (before, after) = fields.split_once(&stand_in).ok_or(io::ErrorKind::InvalidData)?;
        let checksum = checksum(&[before, ",", &start[1..], after]);
        let end = format!(r#","{CHECKSUM}":"{checksum}",{}{after}"#, &before[1..]);
        self.file.replace(start.as_bytes(), end.as_bytes())?;
        self.list = Some((list, start));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::{Correction, Pattern};

    #[test]
    fn each_save_loads_again_whether_or_not_its_list_has_changed() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = CursorFile::at(&folder.path().join("place.json"));
        for (values, last) in [(30_000, 5), (30_000, 1_000), (30_000, 6), (30_001, 7), (1, 8)] {
            let filters =
                vec![Pattern::from((0..values).map(|it| format!("{it},")).collect::<String>())];
            let mut cursor = Cursor::for_test(0, last);
            cursor.list = Some(KeptList { filters, ..KeptList::default() });
            cursor.owed.push_back(Correction::new(1, 2, r#","list":null"#));
            file.save(&cursor).unwrap();
            assert!(load(file.path()).unwrap() == Some(cursor));
        }
    }
}
