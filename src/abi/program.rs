//! One program's ABI, as `forc` writes it.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use fuel_abi_types::abi::program::ProgramABI;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::resolve::{MAX_STEPS, Resolver};
use super::types::Type;
use super::{AbiError, names, out_folder};
use crate::util::files;
use crate::util::text::excerpt;

/// Real ones are below one.
const MAX_FILE_MIB: u64 = 16;
const MAX_NAME_BYTES: usize = 4 << 10;
const MAX_LOGGED_TYPES: usize = 10_000;

/// The types that a Sway program logs, from the `-abi.json` file that `forc build` writes. It is cheap to clone.
///
/// Read one with [`Abi::read`], or from its text with [`str::parse`].
#[derive(Clone)]
pub struct Abi(Arc<Program>);

struct Program {
    logged: BTreeMap<u64, Logged>,
    declared: ProgramABI,
}

pub struct Logged {
    /// The type's name with all paths.
    pub path: Arc<str>,
    /// The error says why no log of it can be decoded.
    pub of: Result<Arc<Type>, String>,
}

/// What is looked at first, since other versions may differ in all the rest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versions {
    spec_version: Option<String>,
    encoding_version: Option<String>,
    types: Option<IgnoredAny>,
}

impl Abi {
    /// Reads a file of up to 16 MiB, or the one ABI in the `out` folder that `forc build` writes.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, AbiError> {
        let path = path.as_ref();
        let read = |file: &Path| files::read_text(file, MAX_FILE_MIB).map_err(|it| it.to_string());
        let text = if path.is_dir() { out_folder::only_abi(path, read) } else { read(path) };
        text.and_then(|text| Self::of(&text)).map_err(|why| {
            AbiError(format!("the ABI {} cannot be used: {why}", excerpt(&path.to_string_lossy())))
        })
    }

    fn of(json: &str) -> Result<Self, String> {
        check_versions(json)?;
        let declared: ProgramABI = serde_json::from_str(json).map_err(not_an_abi)?;
        let (mut resolver, mut logged) = (Resolver::new(&declared), BTreeMap::new());
        for (place, entry) in declared.logged_types.iter().flatten().enumerate() {
            if place == MAX_LOGGED_TYPES {
                return Err(format!("it logs more than {MAX_LOGGED_TYPES} types"));
            }
            let wrong = |what: &str| format!("the log id {} {what}", excerpt(&entry.log_id));
            let log_id: u64 = entry.log_id.parse().map_err(|_| wrong("is no number below 2^64"))?;
            let declaration = resolver.declaration_of(&entry.concrete_type_id);
            let declaration = declaration.ok_or_else(|| wrong("names no declared type"))?;
            if declaration.len() > MAX_NAME_BYTES {
                return Err(wrong(&format!("has a name of more than {MAX_NAME_BYTES} bytes")));
            }
            let path: Arc<str> = names::with_paths(declaration).into();
            let of = resolver.concrete(&entry.concrete_type_id, 0);
            let other = logged.insert(log_id, Logged { path: path.clone(), of });
            if other.is_some_and(|other| other.path != path) {
                return Err(wrong("is given to two types"));
            }
        }
        if resolver.steps > MAX_STEPS {
            return Err(format!("its logged types have more than {MAX_STEPS} parts"));
        }
        Ok(Self(Arc::new(Program { logged, declared })))
    }

    pub(crate) fn logged(&self) -> &BTreeMap<u64, Logged> {
        &self.0.logged
    }

    pub(super) fn declared(&self) -> &ProgramABI {
        &self.0.declared
    }

    /// The same for all clones of one.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl FromStr for Abi {
    type Err = AbiError;

    fn from_str(json: &str) -> Result<Self, AbiError> {
        Self::of(json).map_err(|why| AbiError(format!("the ABI cannot be used: {why}")))
    }
}

impl std::fmt::Debug for Abi {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.logged().iter().map(|(id, logged)| (id, &logged.path))).finish()
    }
}

fn not_an_abi(why: impl ToString) -> String {
    let why = excerpt(&why.to_string());
    format!("{why}. Give the file that `forc build` writes as out/release/NAME-abi.json")
}

fn check_versions(json: &str) -> Result<(), String> {
    if !json.trim_start().starts_with('{') {
        return Err(not_an_abi("it is no JSON object"));
    }
    let Versions { spec_version, encoding_version, types } =
        serde_json::from_str(json).map_err(not_an_abi)?;
    match (spec_version.as_deref(), encoding_version.as_deref()) {
        (None, _) if types.is_some() => {
            Err("it is older than version 1 of the specification. Build it with a newer forc"
                .into())
        }
        (None, _) => Err(not_an_abi("it has no specVersion")),
        (Some(spec), _) if spec.split('.').next() != Some("1") => {
            Err(format!("its specVersion is {}, and only 1 and 1.x are read", excerpt(spec)))
        }
        (_, Some("1")) => Ok(()),
        (_, other) => Err(format!(
            "its encodingVersion is {}, and only 1 is decoded",
            excerpt(other.unwrap_or("missing"))
        )),
    }
}
