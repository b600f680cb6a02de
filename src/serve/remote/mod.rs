//! The two routes through which the Rust client reads a service's URL. `reader::remote` has the other end.
//!
//! They are no part of the OpenAPI document, since only that client can read their answers.

mod batches;
mod bookkeeping;
mod filters;

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::batches::Batches;
pub use self::filters::KeptFilters;
use super::limits::Allowance;
use super::problem::{Code, Problem};
use super::{Service, within_limits};
use crate::layout::ApiVersion;
use crate::reader::remote::{BATCHES_ROUTE, BOOKKEEPING_ROUTE, frame};
use crate::util::text::excerpt;

#[derive(Clone, Copy)]
pub struct RemoteRoute {
    pub name: &'static str,
    /// It may be another than the service's, since a mirror that moves to a newer version looks at the older one.
    version: ApiVersion,
}

pub enum RemoteAnswer {
    Frame(Vec<u8>),
    Batches(Box<Batches>),
}

impl RemoteRoute {
    pub fn of(path: &str) -> Option<Self> {
        let (version, name) = path.strip_prefix("/v")?.split_once('/')?;
        let name = [BOOKKEEPING_ROUTE, BATCHES_ROUTE].into_iter().find(|own| *own == name)?;
        Some(Self { name, version: version.parse().ok()? })
    }

    pub async fn answer(
        self,
        service: &Arc<Service>,
        allowance: &Allowance,
        json: &[u8],
    ) -> Result<RemoteAnswer, Problem> {
        let answer = async {
            let client = &service.streams()?.client;
            let is_own = self.version == service.version;
            let client = if is_own { client.clone() } else { client.at_version(self.version) };
            match self.name {
                BATCHES_ROUTE => Batches::open(service, allowance, &client, parse(json)?),
                _ => bookkeeping::answer(service, &client, parse(json)?)
                    .await
                    .map(RemoteAnswer::Frame),
            }
        };
        within_limits(allowance, answer).await
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Problem> {
    let not_understood = |error: serde_json::Error| {
        let why = excerpt(&error.to_string());
        Problem::bad(format!("the request is not as this release knows it: {why}"))
    };
    serde_json::from_slice(json).map_err(not_understood)
}

/// An answer that is one frame, with no records.
fn only_frame(head: &impl Serialize) -> Result<Vec<u8>, Problem> {
    frame::encode(head, &[], true)
        .map_err(|error| Problem::new(Code::Unavailable, error.to_string()))
}
