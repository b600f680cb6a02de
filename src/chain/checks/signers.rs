//! `BLOCK_SIGNERS`: who may sign a block.

use std::str::FromStr;

use crate::values::{Height, Id};

const MAINNET_CHAIN_ID: u64 = 9889;
/// Mainnet's configuration names it for genesis, and it still signed block 62,724,775.
const MAINNET_SIGNER: Id = Id([
    0xda, 0x6b, 0x02, 0x1b, 0xf5, 0x70, 0xf1, 0x26, 0x86, 0x95, 0x91, 0xf2, 0x00, 0x9a, 0x95, 0xef,
    0xb8, 0x26, 0xf6, 0x92, 0x72, 0x98, 0x7d, 0xb6, 0x99, 0xfd, 0xea, 0x1d, 0xe8, 0x13, 0x69, 0x7e,
]);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Signers {
    /// Mainnet's key on mainnet, and any on another chain.
    #[default]
    Usual,
    Any,
    /// Each from its first height on.
    Only(Vec<(Id, Height)>),
}

impl Signers {
    /// `None` if any key will do.
    pub fn listed(&self, chain_ids: &[u64]) -> Option<&[(Id, Height)]> {
        match self {
            Self::Usual if chain_ids.contains(&MAINNET_CHAIN_ID) => Some(&[(MAINNET_SIGNER, 0)]),
            Self::Usual | Self::Any => None,
            Self::Only(listed) => Some(listed),
        }
    }

    pub(super) fn allow(&self, signer: Id, height: Height, chain_ids: &[u64]) -> bool {
        let allows = |(address, first): &(Id, Height)| *address == signer && *first <= height;
        self.listed(chain_ids).is_none_or(|listed| listed.iter().any(allows))
    }
}

impl FromStr for Signers {
    /// What is allowed.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("any") {
            return Ok(Self::Any);
        }
        let entry = |entry: &str| {
            let (address, first) = entry.split_once(['@', ':']).unwrap_or((entry, "0"));
            Some((address.parse().ok()?, first.replace('_', "").parse().ok()?))
        };
        let entries = text.split([',', ';', ' ', '\t', '\n', '\r']).filter(|it| !it.is_empty());
        let listed: Option<Vec<_>> = entries.map(entry).collect();
        listed.filter(|listed| !listed.is_empty()).map(Self::Only).ok_or_else(|| {
            "`any`, or addresses of 64 hex digits with commas between. ADDRESS@HEIGHT may sign from that height on".into()
        })
    }
}
