//! The options that name contracts and their ABIs.

use std::path::PathBuf;

use crate::abi::{Abi, Contracts};
use crate::values::Id;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Decode by this ABI, which `forc build` writes as NAME-abi.json, or by the one in its `out` folder
    #[arg(long, value_name = "PATH", group = "decoding")]
    abi: Option<PathBuf>,
    /// The contracts that have that ABI; for one behind a proxy, the proxy
    #[arg(long, value_name = "ID[,ID…]", value_delimiter = ',', requires = "abi", value_parser = id)]
    contract: Vec<Id>,
    /// In the place of --contract: take that ABI's events from whoever logs them, which anyone can
    #[arg(long, requires = "abi", conflicts_with_all = ["contract", "contracts"])]
    any_contract: bool,
    /// A TOML file with the id, abi and from of each [[contract]], in the place of --abi and --contract
    #[arg(long, value_name = "FILE", group = "decoding", conflicts_with = "contract")]
    contracts: Option<PathBuf>,
}

fn id(text: &str) -> Result<Id, crate::values::ParseValueError> {
    text.trim().parse()
}

impl Args {
    /// As [`Self::read`], for a command that stores events, where nobody sees at once who has logged them.
    #[cfg(feature = "mirror")]
    pub fn read_for_tables(&self) -> anyhow::Result<Option<Contracts>> {
        anyhow::ensure!(
            self.abi.is_none() || self.any_contract || !self.contract.is_empty(),
            "--abi needs --contract, since any contract can log what looks like these events. \
             To take them from all, give --any-contract"
        );
        self.read()
    }
    pub fn read(&self) -> anyhow::Result<Option<Contracts>> {
        let Some(path) = &self.abi else {
            return Ok(self.contracts.as_ref().map(Contracts::read).transpose()?);
        };
        let abi = Abi::read(path)?;
        Ok(Some(match &self.contract[..] {
            [] => Contracts::any(&abi),
            ids => ids.iter().fold(Contracts::new(), |all, id| all.with(*id, &abi)),
        }))
    }
}
