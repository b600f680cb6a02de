//! The file that lists a DApp's contracts.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Abi, AbiError, Contracts};
use crate::util::files;
use crate::util::text::excerpt;
use crate::values::{Height, Id};

/// Some 30,000 contracts.
const MAX_FILE_MIB: u64 = 4;
const MAX_ABIS: usize = 1_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ContractsFile {
    #[serde(default)]
    contract: Vec<ListedContract>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListedContract {
    id: Id,
    abi: PathBuf,
    #[serde(default)]
    from: Height,
}

impl Contracts {
    /// Reads a TOML file with a `[[contract]]` for each contract and ABI. It has the `id`, the path of the
    /// `abi` from the file's folder, and optionally the height `from` which that holds.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, AbiError> {
        let path = path.as_ref();
        let wrong = |why: String| {
            let path = excerpt(&path.to_string_lossy());
            AbiError(format!("the contracts file {path} cannot be used: {why}"))
        };
        let text =
            files::read_text(path, MAX_FILE_MIB).map_err(|error| wrong(error.to_string()))?;
        let entries = entries(&text).map_err(wrong)?;

        let (mut contracts, mut abis) = (Self::new(), HashMap::<PathBuf, Abi>::new());
        for ListedContract { id, abi: file, from } in entries {
            if !abis.contains_key(&file) {
                let beside = path.parent().unwrap_or(Path::new("")).join(&file);
                abis.insert(file.clone(), Abi::read(beside)?);
            }
            contracts = contracts.with_from(id, &abis[&file], from);
        }
        Ok(contracts)
    }
}

fn entries(text: &str) -> Result<Vec<ListedContract>, String> {
    let ContractsFile { contract: entries } = toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, excerpt(error.message()))
    })?;
    let mut starts = HashSet::new();
    if let Some(ListedContract { id, from, .. }) =
        entries.iter().find(|it| !starts.insert((it.id, it.from)))
    {
        return Err(format!("it lists {id} twice from block {from}. Give the newer ABI a `from`"));
    }
    match entries.iter().map(|entry| &entry.abi).collect::<HashSet<_>>().len() {
        0 => Err("it has no [[contract]]".into()),
        1..=MAX_ABIS => Ok(entries),
        _ => Err(format!("it names more than {MAX_ABIS} ABIs")),
    }
}
