//! `BLOCK_SIGNERS`: who may sign a block.

use std::str::FromStr;

use super::{Check, Mismatch};
use crate::chain::Block;
use crate::layout::Signer;
use crate::values::{Height, Id};

pub const MAINNET_CHAIN_ID: u64 = 9889;
/// Mainnet's configuration names it for genesis, and it still signed block 62,724,775.
const MAINNET: [Signer; 1] =
    [signer(b"da6b021bf570f126869591f2009a95efb826f69272987db699fdea1de813697e", 0)];
/// Local chains have the same id as testnet, so only these keys tell it from them.
const TESTNET: [Signer; 2] = [
    signer(b"e8df6d432b2584a3ea9d0badf297c3b525bae71b577d22c1ccc12519adb64d92", 0),
    signer(b"d9173046b109cc24dfa1099d3c48d8b8b810e3279344cfc3d2bd13149e18c402", 7_625_610),
];

/// `address` is in hex. It is only called for constants, so a wrong one stops the build.
const fn signer(address: &[u8; 64], from: Height) -> Signer {
    match const_hex::const_decode_to_array(address) {
        Ok(address) => Signer { address: Id(address), from },
        Err(_) => unreachable!(),
    }
}

/// Any 64 bytes are some key's signature of a block. So unless the signer is held to a list, a block with
/// another block's signature passes, under a producer that does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Signers {
    /// The setting is unset. Off mainnet that allows nobody, until it is replaced by `Remembered`.
    #[default]
    Unset,
    /// The setting is unset, and the deployment has seen these. Mainnet still has only its known key.
    Remembered(Vec<Signer>),
    Only(Vec<Signer>),
    Any,
}

impl Signers {
    /// What holds for a deployment that has seen these signers.
    pub fn remembering(seen: Vec<Signer>) -> Self {
        let is_testnets = |seen: &Signer| TESTNET.iter().any(|key| key.address == seen.address);
        Self::Remembered(if seen.iter().any(is_testnets) { TESTNET.into() } else { seen })
    }

    /// Whether the chain's signers have yet to be found out.
    pub fn are_unknown(&self, chain_ids: &[u64]) -> bool {
        *self == Self::Unset && !chain_ids.contains(&MAINNET_CHAIN_ID)
    }

    /// Whether the list is the operator's or a known chain's, so that a deployment cannot have made it up.
    pub fn are_independent(&self, chain_ids: &[u64]) -> bool {
        let is_known = |listed: &[Signer]| listed == MAINNET || listed == TESTNET;
        matches!(self, Self::Only(_)) || self.listed(chain_ids).is_some_and(is_known)
    }

    /// `None` if any key will do.
    fn listed(&self, chain_ids: &[u64]) -> Option<&[Signer]> {
        match self {
            Self::Any => None,
            Self::Only(listed) => Some(listed),
            _ if chain_ids.contains(&MAINNET_CHAIN_ID) => Some(&MAINNET),
            Self::Remembered(listed) => Some(listed),
            Self::Unset => Some(&[]),
        }
    }

    /// Holds a signed block to the list. Whether it may lack a valid signature is for `check_block` to say.
    pub fn check(&self, block: &Block, chain_ids: &[u64]) -> Result<(), Mismatch> {
        let Some((listed, signer)) = self.listed(chain_ids).zip(block.producer()) else {
            return Ok(());
        };
        let allowed = in_charge(listed, block.height);
        if allowed.contains(&signer) {
            return Ok(());
        }
        let allowed = match allowed.iter().map(Id::to_string).collect::<Vec<_>>().join(" or ") {
            nobody if nobody.is_empty() => "no key".into(),
            keys => format!("only {keys}"),
        };
        let why = format!(
            "it is signed by {signer}, and {allowed} may sign at this height. \
             If the chain has really changed its key, set BLOCK_SIGNERS to OLD,NEW@HEIGHT"
        );
        Err(Mismatch { height: block.height, check: Check::Signer, why })
    }
}

/// The keys that have taken over last at or below `height`.
fn in_charge(listed: &[Signer], height: Height) -> Vec<Id> {
    let since = listed.iter().map(|signer| signer.from).filter(|from| *from <= height).max();
    listed.iter().filter(|signer| Some(signer.from) == since).map(|signer| signer.address).collect()
}

impl FromStr for Signers {
    /// What is allowed.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("any") {
            return Ok(Self::Any);
        }
        let entry = |entry: &str| {
            let (address, from) = entry.split_once(['@', ':']).unwrap_or((entry, "0"));
            Some(Signer {
                address: address.parse().ok()?,
                from: from.replace('_', "").parse().ok()?,
            })
        };
        let entries = text.split([',', ';', ' ', '\t', '\n', '\r']).filter(|it| !it.is_empty());
        let listed: Option<Vec<_>> = entries.map(entry).collect();
        listed.filter(|listed| !listed.is_empty()).map(Self::Only).ok_or_else(|| {
            "`any`, or addresses of 64 hex digits with commas between. ADDRESS@HEIGHT replaces the earlier ones from that height on".into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(signers: &Signers, chain_id: u64, height: Height) -> Vec<Id> {
        in_charge(signers.listed(&[chain_id]).unwrap(), height)
    }

    #[test]
    fn a_later_key_replaces_the_earlier_and_keys_of_one_height_share_it() {
        let [old, new, twin] = [1, 2, 3].map(|byte| Id([byte; 32]));
        let signers: Signers = format!("{twin}@10,{old}@2,{new}@10").parse().unwrap();
        let expected = [vec![], vec![old], vec![old], vec![twin, new]];
        assert_eq!([1, 2, 9, 10].map(|height| at(&signers, 0, height)), expected);
    }

    #[test]
    fn either_key_of_testnet_brings_the_other_and_nothing_seen_replaces_mainnets() {
        for Signer { address, .. } in TESTNET {
            let signers = Signers::remembering(vec![Signer { address, from: 0 }]);
            let found = [7_625_609, 7_625_610].map(|height| at(&signers, 0, height)[0].to_string());
            assert!(found[0].starts_with("0xe8df6d43") && found[1].starts_with("0xd9173046"));
            assert_eq!(at(&signers, MAINNET_CHAIN_ID, 1), [MAINNET[0].address]);
        }
        assert!(at(&Signers::Unset, 0, 1).is_empty());
    }
}
