//! Reads `ENV_FILE`: a dotenv file, or a folder with one file per variable.

use std::fs;
use std::path::Path;

use super::{SettingsError, Variables, dotenv};
use crate::util::files;
use crate::util::text::excerpt;

/// As much as a Kubernetes ConfigMap holds.
const MAX_MIB: u64 = 1;
const MAX_FILES: usize = 10_000;

pub fn read(path: &Path) -> Result<Variables, SettingsError> {
    let mut budget_bytes = (MAX_MIB << 20) as usize;
    let variables = match path.is_dir() {
        true => folder(path, &mut budget_bytes),
        false => text(path, &mut budget_bytes).and_then(|text| dotenv::parse(&text)),
    };
    variables.and_then(check_values).map_err(|problem| {
        SettingsError(vec![format!(
            "ENV_FILE={} cannot be used: {problem}",
            excerpt(&path.to_string_lossy())
        )])
    })
}

/// A password or a reason that has lost a letter would otherwise be used as it is.
fn check_values(variables: Variables) -> Result<Variables, String> {
    match variables.iter().find(|(_, value)| value.contains(['\0', char::REPLACEMENT_CHARACTER])) {
        Some((name, _)) => Err(format!(
            "the value of {} is not text in UTF-8, or in UTF-16 with a byte order mark. Save it as UTF-8",
            excerpt(name)
        )),
        None => Ok(variables),
    }
}

fn folder(path: &Path, budget_bytes: &mut usize) -> Result<Variables, String> {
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
        let value = dotenv::unquoted(value.trim());
        if !value.is_empty() {
            variables.insert(name, value.to_owned());
        }
    }
    Ok(variables)
}

/// A folder's files count together.
fn text(path: &Path, budget_bytes: &mut usize) -> Result<String, String> {
    let text = files::read_text(path, MAX_MIB).map_err(|error| error.to_string())?;
    *budget_bytes = budget_bytes
        .checked_sub(text.len())
        .ok_or_else(|| files::too_large(MAX_MIB).to_string())?;
    Ok(text)
}
