//! Runs an in-memory fuel-core on a free loopback port and prints its URL, its producer's address and its consensus parameters.
//!
//! The one argument is a [`Genesis`] as JSON. Each line of standard input is a transaction as JSON, which gets a block of its
//! own without passing the pool. The node stops when standard input closes, so it cannot outlive the test that started it.

use anyhow::Context;
use fuel_core::chain_config::{
    ChainConfig, CoinConfig, LastBlockConfig, MessageConfig, StateConfig,
};
use fuel_core::service::{Config, FuelService};
use fuel_core_poa::service::Mode;
use fuel_core_types::fuel_types::{Address, AssetId, Bytes32, Nonce};
use serde::Deserialize;

#[derive(Deserialize)]
struct Genesis {
    chain_id: u64,
    base_asset: AssetId,
    coins: Vec<Coin>,
    messages: Vec<Message>,
    /// Who may upgrade the chain.
    privileged: Address,
    /// For a regenesis.
    last_block: Option<LastBlockConfig>,
}

#[derive(Deserialize)]
struct Coin {
    tx_id: Bytes32,
    owner: Address,
    amount: u64,
    asset_id: AssetId,
}

#[derive(Deserialize)]
struct Message {
    sender: Address,
    recipient: Address,
    nonce: Nonce,
    amount: u64,
    data: Vec<u8>,
}

fn config(genesis: Genesis) -> Config {
    let mut chain = ChainConfig::local_testnet();
    chain.consensus_parameters.set_chain_id(genesis.chain_id.into());
    chain.consensus_parameters.set_base_asset_id(genesis.base_asset);
    chain.consensus_parameters.set_privileged_address(genesis.privileged);
    let coins = genesis.coins.into_iter().map(|coin| CoinConfig {
        tx_id: coin.tx_id,
        owner: coin.owner.into(),
        amount: coin.amount,
        asset_id: coin.asset_id,
        ..CoinConfig::default()
    });
    let messages = genesis.messages.into_iter().map(|message| MessageConfig {
        sender: message.sender,
        recipient: message.recipient,
        nonce: message.nonce,
        amount: message.amount,
        data: message.data,
        da_height: 0u64.into(),
    });
    let state = StateConfig {
        coins: coins.collect(),
        messages: messages.collect(),
        last_block: genesis.last_block,
        ..StateConfig::default()
    };
    let mut config = Config::local_node_with_configs(chain, state);
    config.historical_execution = false;
    config.utxo_validation = true;
    config.txpool.utxo_validation = true;
    config
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let genesis = std::env::args().nth(1).context("usage: real-node GENESIS_JSON")?;
    let config = config(serde_json::from_str(&genesis)?);
    let parameters = serde_json::json!(config.snapshot_reader.chain_config().consensus_parameters);
    let node = FuelService::new_node(config).await?;
    let producer = fuel_core::chain_config::default_consensus_dev_key().public_key().hash();
    println!("http://{} 0x{producer} {parameters}", node.bound_address);
    // The node runs on the runtime's other threads.
    for line in std::io::stdin().lines() {
        let block = Mode::BlockWithTransactions(vec![serde_json::from_str(&line?)?]);
        node.shared.poa_adapter.manually_produce_blocks(None, block).await?;
    }
    Ok(())
}
