//! A contract's events: its logs, decoded as they come.

use super::{Client, Error, Query, Start, Subscription};
use crate::abi::{Contracts, DecodeError, Decoded};
use crate::streams::Filter;
use crate::streams::records::Log;

/// A log with its event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DecodedLog {
    /// The record.
    pub log: Log,
    /// Anyone can log any bytes, so an error here concerns this log alone.
    pub decoded: Result<Decoded, DecodeError>,
}

impl Client {
    /// Follows the events of `contracts`, each from its start height on.
    ///
    /// `filter` is [`Contracts::filter`] or [`Contracts::filter_for`], perhaps changed further.
    pub async fn subscribe_decoded(
        &self,
        contracts: &Contracts,
        filter: Filter<Log>,
        start: Start,
    ) -> Result<Subscription<DecodedLog>, Error> {
        let start = match (start, contracts.first_height()) {
            (Start::First, Some(first)) => Start::Height(first),
            (start, _) => start,
        };
        let (logs, contracts) =
            (self.open(&Query::new().stream(filter), true, start).await?, contracts.clone());
        Ok(Subscription::selecting(logs, move |record| {
            let log = Some(record.parse()?).filter(|log| !contracts.is_too_early(log));
            Ok(log.map(|log| DecodedLog { decoded: contracts.decode(&log), log }))
        }))
    }
}
