//! Serves a simulated chain. It knows the queries of fuelcast's own client by their names.

use std::sync::Arc;
use std::time::Duration;

use axum::routing::post;
use axum::{Json, Router};
use parking_lot::RwLock;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::SimChain;
use super::traffic::BASE_ASSET;
use crate::values::{Height, Id, U64};

// What a default fuel-core does.
const MAX_PAGE_BLOCKS: u64 = 10;
const MAX_WAIT_BLOCKS: u64 = 10;
const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct SimNode(Arc<(RwLock<SimChain>, Notify)>);

impl SimNode {
    pub fn new(chain: SimChain) -> Self {
        Self(Arc::new((RwLock::new(chain), Notify::new())))
    }

    /// Reads or changes the chain, then answers the long polls that this satisfies.
    pub fn with_chain<T>(&self, change: impl FnOnce(&mut SimChain) -> T) -> T {
        let result = change(&mut self.0.0.write());
        self.0.1.notify_waiters();
        result
    }

    pub fn router(&self) -> Router {
        let node = self.clone();
        let answer = async move |Json(request): Json<Value>| {
            ([("content-type", "application/json")], node.answer(&request).await)
        };
        Router::new().route("/v1/graphql", post(answer))
    }

    /// The body of the reply to one request.
    pub async fn answer(&self, request: &Value) -> String {
        if let Some(required) = request["extensions"]["required_fuel_block_height"].as_u64()
            && tokio::time::timeout(MAX_WAIT, self.reach(required)).await != Ok(true)
        {
            return error("Failed to wait for the required fuel block height");
        }
        let chain = self.0.0.read();
        let variables = &request["variables"];
        let height =
            |name: &str| variables[name].as_str().and_then(|text| text.parse::<Height>().ok());
        let reference = |height: Option<Height>| {
            let block = height.and_then(|height| Some((height, chain.served(height)?)));
            json!(block.map(|(height, block)| json!({
                "height": U64(height.into()),
                "id": block.id,
                "header": {
                    "time": block.tai64,
                    "consensusParametersVersion": U64(chain.former_chain_ids.len() as u64),
                    "stateTransitionBytecodeVersion": U64(chain.executor_version.into()),
                },
            })))
        };
        let summary = json!({
            "consensusParameters": { "chainId": U64(chain.chain_id), "baseAssetId": Id(*BASE_ASSET) },
            "latestBlock": reference(Some(chain.tip())),
        });
        let start = format!(r#"{{"data":{{"chain":{summary},"#);
        match request["operationName"].as_str() {
            Some("Info") => {
                format!(r#"{start}"blocks":{{"nodes":[{}]}}}}}}"#, reference(Some(chain.first)))
            }
            Some("IdAt") => format!(r#"{start}"block":{}}}}}"#, reference(height("height"))),
            Some("ChainIdAt") => {
                let version = variables["version"].as_u64().unwrap_or(0) as usize;
                let id = chain.former_chain_ids.get(version).unwrap_or(&chain.chain_id);
                format!(r#"{start}"consensusParameters":{{"chainId":"{id}"}}}}}}"#)
            }
            Some("Page") => {
                let count = variables["first"].as_u64().unwrap_or(0);
                if count > MAX_PAGE_BLOCKS {
                    return error("Query is too complex.");
                }
                let from =
                    height("after").map_or(0, |after| after.saturating_add(1)).max(chain.first);
                let blocks = (from..=Height::MAX).map_while(|height| chain.served(height));
                let start = format!(
                    r#"{start}"parent":{},"blocks":{{"nodes":["#,
                    reference(height("parent"))
                );
                // In one copy, since a benchmark's node shares its cores with what is measured.
                let texts: Vec<_> =
                    blocks.take(count as usize).map(|block| block.json.text()).collect();
                let nodes = texts.iter().flat_map(|text| [",", &**text]).skip(1);
                [&*start].into_iter().chain(nodes).chain(["]}}}"]).collect::<Vec<_>>().concat()
            }
            _ => error("The simulated node answers only fuelcast's own queries."),
        }
    }

    /// Waits for a height, unless it is too far ahead to wait for.
    async fn reach(&self, required: u64) -> bool {
        loop {
            let changed = self.0.1.notified();
            let tip = u64::from(self.0.0.read().tip());
            if required <= tip || required > tip + MAX_WAIT_BLOCKS {
                return required <= tip;
            }
            changed.await;
        }
    }
}

fn error(message: &str) -> String {
    json!({ "data": null, "errors": [{ "message": message }] }).to_string()
}
