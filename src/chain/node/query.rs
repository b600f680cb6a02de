//! The GraphQL that is sent to a node.

use serde_json::{Value, json};

use crate::values::Height;

// Every query asks for the chain, so that no reply from another chain is ever used.
macro_rules! chain {
    () => {
        "chain { consensusParameters { chainId } latestBlock { height id } }"
    };
}

const INFO: &str = "query Info { \
    chain { consensusParameters { chainId baseAssetId } latestBlock { height id \
      header { time consensusParametersVersion stateTransitionBytecodeVersion } } } \
    blocks(first: 1) { nodes { height id } } }";

const ID_AT: &str =
    concat!("query IdAt($height: U32) { ", chain!(), " block(height: $height) { height id } }");

const CHAIN_ID_AT: &str = concat!(
    "query ChainIdAt($version: Int!) { ",
    chain!(),
    " consensusParameters(version: $version) { chainId } }"
);

// One request is answered from one view of the chain, so `parent` ties the page to what came before.
const PAGE: &str = concat!(
    "query Page($first: Int, $after: String, $parent: U32) { ",
    chain!(),
    " parent: block(height: $parent) { height id }
blocks(first: $first, after: $after) { nodes {
  version id height
  header {
    version daHeight consensusParametersVersion stateTransitionBytecodeVersion transactionsCount
    messageReceiptCount transactionsRoot messageOutboxRoot eventInboxRoot prevRoot time applicationHash
  }
  consensus {
    __typename
    ... on PoAConsensus { signature }
    ... on Genesis { chainConfigHash coinsRoot contractsRoot messagesRoot transactionsRoot }
  }
  transactions { id rawPayload status {
    __typename
    ... on SuccessStatus { blockHeight totalGas totalFee receipts { ...Receipt } }
    ... on FailureStatus { blockHeight totalGas totalFee reason receipts { ...Receipt } }
  } }
} } }
fragment Receipt on Receipt {
  receiptType id pc is to toAddress amount assetId gas param1 param2 val ptr digest reason
  ra rb rc rd len result gasUsed data sender recipient nonce contractId subId
}"
);

pub fn info() -> Value {
    json!({ "operationName": "Info", "query": INFO })
}

pub fn id_at(height: Height) -> Value {
    json!({ "operationName": "IdAt", "query": ID_AT, "variables": { "height": height.to_string() } })
}

pub fn chain_id_at(version: u32) -> Value {
    json!({ "operationName": "ChainIdAt", "query": CHAIN_ID_AT, "variables": { "version": version } })
}

/// Makes a page's request do without the block before it.
pub fn without_parent(mut page: Value, from: Height) -> Value {
    page["variables"]["parent"] = from.to_string().into();
    page
}

pub fn page(from: Height, count: u32, wait: bool) -> Value {
    let after = from.checked_sub(1).map(|height| height.to_string());
    let parent = from.saturating_sub(1).to_string();
    let mut request = json!({
        "operationName": "Page",
        "query": PAGE,
        "variables": { "first": count, "after": after, "parent": parent },
    });
    if wait {
        request["extensions"] = json!({ "required_fuel_block_height": from });
    }
    request
}
