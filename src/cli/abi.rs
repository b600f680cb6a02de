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
    /// A TOML file with the id, abi and from of each [[contract]], in the place of --abi and --contract
    #[arg(long, value_name = "FILE", group = "decoding", conflicts_with = "contract")]
    contracts: Option<PathBuf>,
}

fn id(text: &str) -> Result<Id, crate::values::ParseValueError> {
    text.trim().parse()
}

impl Args {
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
