//! Runs an in-memory fuel-core on a free loopback port and prints its URL and its producer's address.
//!
//! The one argument is a [`Genesis`] as JSON. The node stops when standard input closes,
//! so it cannot outlive the test that started it.

use anyhow::Context;
use fuel_core::chain_config::{ChainConfig, CoinConfig, MessageConfig, StateConfig};
use fuel_core::service::{Config, FuelService};
use fuel_core_types::fuel_types::{Address, AssetId, Bytes32, Nonce};
use serde::Deserialize;

#[derive(Deserialize)]
struct Genesis {
    chain_id: u64,
    base_asset: AssetId,
    coins: Vec<Coin>,
    messages: Vec<Message>,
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
    let node = FuelService::new_node(config(serde_json::from_str(&genesis)?)).await?;
    let producer = fuel_core::chain_config::default_consensus_dev_key().public_key().hash();
    println!("http://{} 0x{producer}", node.bound_address);
    tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink()))
        .await??;
    Ok(())
}
