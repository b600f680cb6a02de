//! The options that name contracts and their ABIs.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::list_files::ListFiles;
use super::values_file::{self, Token};
use crate::abi::{Abi, Contracts};
use crate::values::{Id, ParseValueError};

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Decode by this ABI, which `forc build` writes as NAME-abi.json, or by the one in its `out` folder
    #[arg(long, value_name = "PATH", group = "decoding")]
    abi: Option<PathBuf>,
    /// The contracts that have that ABI, or @FILE for a list of them; for one behind a proxy, the proxy
    #[arg(long, value_name = "ID[,ID…]", value_delimiter = ',', requires = "abi", value_parser = named)]
    contract: Vec<Named>,
    /// In the place of --contract: take that ABI's events from whoever logs them, which anyone can
    #[arg(long, requires = "abi", conflicts_with_all = ["contract", "contracts"])]
    any_contract: bool,
    /// A TOML file with the id, abi and from of each [[contract]], in the place of --abi and --contract
    #[arg(long, value_name = "FILE", group = "decoding", conflicts_with = "contract")]
    contracts: Option<PathBuf>,
    /// A list that changes brings no other ABI with it.
    #[arg(skip)]
    first_read: OnceLock<Abi>,
}

/// One value of `--contract`.
#[derive(Clone)]
enum Named {
    Id(Id),
    File(String),
}

fn named(text: &str) -> Result<Named, ParseValueError> {
    match text.trim().strip_prefix('@') {
        Some(path) => Ok(Named::File(path.into())),
        None => text.trim().parse().map(Named::Id),
    }
}

impl Args {
    /// As [`Self::read`], for a command that stores events, where nobody sees at once who has logged them.
    #[cfg(feature = "mirror")]
    pub fn read_for_tables(&self, files: &mut ListFiles) -> anyhow::Result<Option<Contracts>> {
        anyhow::ensure!(
            self.abi.is_none() || self.any_contract || !self.contract.is_empty(),
            "--abi needs --contract, since any contract can log what looks like these events. \
             To take them from all, give --any-contract"
        );
        self.read(files)
    }

    pub fn read(&self, files: &mut ListFiles) -> anyhow::Result<Option<Contracts>> {
        let Some(path) = &self.abi else {
            let read =
                |path: &PathBuf| files.get(path, "--contracts", || Ok(Contracts::read(path)?));
            return self.contracts.as_ref().map(read).transpose();
        };
        let abi = self.first_read.get().cloned().map_or_else(|| Abi::read(path), Ok)?;
        let (abi, mut ids) = (self.first_read.get_or_init(|| abi), Vec::new());
        for named in &self.contract {
            match named {
                Named::Id(id) => ids.push(*id),
                Named::File(path) => {
                    ids.extend(files.get(Path::new(path), "--contract", || ids_in(path))?)
                }
            }
        }
        Ok(Some(match &ids[..] {
            [] => Contracts::any(abi),
            ids => ids.iter().fold(Contracts::new(), |all, id| all.with(*id, abi)),
        }))
    }
}

fn ids_in(path: &str) -> anyhow::Result<Vec<Id>> {
    let check = |text: &str| text.parse::<Id>().map(drop).map_err(|error| error.to_string());
    let values = values_file::read("--contract", path, &Token { name: "contract", check: &check })?;
    Ok(values.iter().map(|value| value.parse()).collect::<Result<_, _>>()?)
}
