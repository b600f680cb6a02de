//! Which ABI speaks for which contract, from which height on.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use super::{Abi, AbiError, DecodeError, Decoded, decode, names};
use crate::layout::Pattern;
use crate::streams::records::Log;
use crate::streams::{Filter, position_of};
use crate::util::text::excerpt;
use crate::values::{Height, Hex, Id, Status, U64};

/// A DApp's contracts with their ABIs. It decodes their logs, and needs no server for that.
///
/// ```no_run
/// # fn example(log: fuelcast::records::Log) -> Result<(), Box<dyn std::error::Error>> {
/// use fuelcast::{Abi, Contracts};
///
/// #[derive(serde::Deserialize)]
/// struct Swap {
///     amount_in: u64,
/// }
///
/// let contracts = Contracts::new().with(log.contract_id, &Abi::read("amm-abi.json")?);
/// let event = contracts.decode(&log)?;
/// if event.name() == "SwapEvent" {
///     println!("{}", event.parse::<Swap>()?.amount_in);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Contracts {
    /// Each ABI by the height from which it holds.
    listed: BTreeMap<Id, BTreeMap<Height, Abi>>,
    /// For every contract that is not listed.
    others: Option<Abi>,
    /// By the name with paths. They depend on all ABIs, so they are made once those are there.
    names: OnceLock<BTreeMap<Arc<str>, Arc<str>>>,
}

impl Contracts {
    /// Where the contract stands in a log's key.
    #[cfg(feature = "publisher")]
    pub(crate) const TOKEN: usize = position_of::<Log>("contract_id");

    /// No contract yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every contract and script, with one ABI. Anyone can log under that ABI's ids.
    pub fn any(abi: &Abi) -> Self {
        Self { others: Some(abi.clone()), ..Self::default() }
    }

    /// Adds a contract, over all of its history. For one behind a proxy, give the proxy's id.
    pub fn with(self, contract: Id, abi: &Abi) -> Self {
        self.with_from(contract, abi, 0)
    }

    /// The same from a height on, until the next ABI that the contract is given.
    pub fn with_from(mut self, contract: Id, abi: &Abi, from: Height) -> Self {
        self.listed.entry(contract).or_default().insert(from, abi.clone());
        Self { names: OnceLock::new(), ..self }
    }

    /// The logs of these contracts, in transactions that succeeded.
    pub fn filter(&self) -> Filter<Log> {
        self.logs().status(Status::Success)
    }

    fn logs(&self) -> Filter<Log> {
        match self.others {
            Some(_) => Filter::all(),
            None => Filter::<Log>::all().contract_in(self.listed.keys().copied()),
        }
    }

    /// The same keys, in transactions that succeeded unless they name a status.
    pub(crate) fn with_status(keys: &Pattern) -> Pattern {
        match keys.tokens().get(const { position_of::<Log>("status") }) {
            Some(Some(_)) => keys.clone(),
            _ => keys.and(&Filter::<Log>::all().status(Status::Success).keys()),
        }
    }

    /// Those of [`Self::with_status`] that are these contracts'.
    pub(crate) fn narrow(&self, keys: &Pattern) -> Pattern {
        Self::with_status(keys).and(&self.logs().keys())
    }

    /// As [`Self::filter`], for the events of these names only.
    pub fn filter_for(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Filter<Log>, AbiError> {
        Ok(self.filter().log_id_in(self.log_ids(names)?))
    }

    /// A name may be in any case, and with or without its path.
    pub(crate) fn log_ids(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<BTreeSet<U64>, AbiError> {
        let (mut log_ids, abis) = (BTreeSet::new(), self.abis());
        for wanted in names {
            let wanted = wanted.as_ref().trim();
            let spelt = |is_it: fn(&str, &str) -> bool| {
                let logged = abis.iter().flat_map(|abi| abi.logged());
                let is_it =
                    |path: &Arc<str>| is_it(path, wanted) || is_it(self.name_of(path), wanted);
                let found = logged.filter(|(_, logged)| is_it(&logged.path));
                Some(found.map(|(id, _)| U64(*id)).collect::<Vec<_>>()).filter(|it| !it.is_empty())
            };
            let found = spelt(|name, wanted| name == wanted)
                .or_else(|| spelt(|name, wanted| name.eq_ignore_ascii_case(wanted)));
            log_ids.extend(found.ok_or_else(|| {
                let known: BTreeSet<_> = self.names().values().map(|name| excerpt(name)).collect();
                let known = Vec::from_iter(known).join(", ");
                AbiError(format!("no event is named {}. Allowed: {known}", excerpt(wanted)))
            })?);
        }
        Ok(log_ids)
    }

    /// Decodes a log with the ABI that its contract had at its height, in time and memory that follow its size.
    pub fn decode(&self, log: &Log) -> Result<Decoded, DecodeError> {
        self.decode_parts(log.contract_id, log.height, log.log_id, log.data.as_ref())
    }

    pub(super) fn decode_parts(
        &self,
        contract: Id,
        height: Height,
        log_id: U64,
        data: Option<&Hex>,
    ) -> Result<Decoded, DecodeError> {
        let abi = self.abi_at(contract, height);
        let abi =
            abi.ok_or_else(|| DecodeError("its contract has no ABI at this height".into()))?;
        let logged = abi.logged().get(&log_id.0);
        let logged =
            logged.ok_or_else(|| DecodeError(format!("the ABI has no log id {log_id}")))?;
        let name = self.name_of(&logged.path);
        let json = logged.of.as_ref().map_err(String::clone).and_then(|of| {
            decode::to_json(of, &data.ok_or("the log holds registers, and no data")?.0)
        });
        match json {
            Ok(json) => Ok(Decoded { name: name.clone(), json }),
            Err(why) => Err(DecodeError(format!("it is no {}: {why}", excerpt(name)))),
        }
    }

    pub(crate) fn abi_at(&self, contract: Id, height: Height) -> Option<&Abi> {
        match self.listed.get(&contract) {
            Some(abis) => abis.range(..=height).next_back().map(|(_, abi)| abi),
            None => self.others.as_ref(),
        }
    }

    /// Whether the log lies below the height from which its contract is wanted.
    pub(crate) fn is_too_early(&self, log: &Log) -> bool {
        let first = self.listed.get(&log.contract_id).and_then(|abis| abis.keys().next());
        first.is_some_and(|first| log.height < *first)
    }

    /// The lowest height at which any is wanted, unless that is the chain's start.
    pub(crate) fn first_height(&self) -> Option<Height> {
        let first = self.listed.values().filter_map(|abis| abis.keys().next().copied()).min();
        first.filter(|first| *first > 0 && self.others.is_none())
    }

    #[cfg(feature = "mirror")]
    pub(crate) fn listed(&self) -> &BTreeMap<Id, BTreeMap<Height, Abi>> {
        &self.listed
    }

    /// The ABI of every contract that is not listed.
    #[cfg(feature = "mirror")]
    pub(crate) fn others(&self) -> Option<&Abi> {
        self.others.as_ref()
    }

    /// Each once, however many contracts share it.
    pub(crate) fn abis(&self) -> Vec<&Abi> {
        let (all, mut seen) = (self.listed.values().flat_map(BTreeMap::values), HashSet::new());
        all.chain(&self.others).filter(|abi| seen.insert(abi.identity())).collect()
    }

    pub(crate) fn name_of<'a>(&'a self, path: &'a Arc<str>) -> &'a Arc<str> {
        self.names().get(path).unwrap_or(path)
    }

    fn names(&self) -> &BTreeMap<Arc<str>, Arc<str>> {
        self.names.get_or_init(|| {
            let logged = self.abis().into_iter().flat_map(|abi| abi.logged().values());
            names::of(logged.map(|logged| &logged.path))
        })
    }
}
