//! Reads `ENV_FILE`: a dotenv file, or a folder with one file per variable.

use std::fs;
use std::io::Read;
use std::path::Path;

use super::{SettingsError, Variables, dotenv};
use crate::text::excerpt;

/// As much as a Kubernetes ConfigMap holds.
const MAX_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 10_000;

pub fn read(path: &Path) -> Result<Variables, SettingsError> {
    let mut budget_bytes = MAX_BYTES;
    let variables = match path.is_dir() {
        true => folder(path, &mut budget_bytes),
        false => text(path, &mut budget_bytes).and_then(|text| dotenv::parse(&text)),
    };
    variables.map_err(|problem| {
        SettingsError(vec![format!(
            "ENV_FILE={} cannot be used: {problem}",
            excerpt(&path.to_string_lossy())
        )])
    })
}

fn folder(path: &Path, budget_bytes: &mut u64) -> Result<Variables, String> {
    let mut variables = Variables::new();
    for (count, entry) in fs::read_dir(path).map_err(|error| error.to_string())?.enumerate() {
        if count == MAX_FILES {
            return Err(format!("it has more than {MAX_FILES} files"));
        }
        let entry = entry.map_err(|error| error.to_string())?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // Kubernetes keeps its own files under `..` names, and editors leave backups.
        if name.starts_with(['.', '#']) || name.ends_with('~') || entry.path().is_dir() {
            continue;
        }
        let value = text(&entry.path(), budget_bytes)
            .map_err(|problem| format!("{}: {problem}", excerpt(&name)))?;
        let value = dotenv::unquoted(value.trim_start_matches('\u{feff}').trim());
        if !value.is_empty() {
            variables.insert(name, value.to_owned());
        }
    }
    Ok(variables)
}

fn text(path: &Path, budget_bytes: &mut u64) -> Result<String, String> {
    // A pipe would block, and could not be read a second time.
    if !fs::metadata(path).map_err(|error| error.to_string())?.is_file() {
        return Err("it is neither a file nor a folder".into());
    }
    let mut bytes = Vec::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(*budget_bytes + 1).read_to_end(&mut bytes));
    let length = read.map_err(|error| error.to_string())? as u64;
    *budget_bytes = budget_bytes.checked_sub(length).ok_or("it is larger than 1 MiB")?;
    let text = decode(bytes).filter(|text| !text.contains('\0'));
    text.ok_or_else(|| {
        "it is not text in UTF-8, or in UTF-16 with a byte order mark. Save it as UTF-8".into()
    })
}

/// Windows PowerShell's `>` writes UTF-16.
fn decode(bytes: Vec<u8>) -> Option<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).ok(),
    };
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}
