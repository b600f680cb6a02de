//! Publishes the Fuel blockchain to NATS, proves what it stored, and corrects it in place.
//!
//! The library is what a DApp links: a [`Client`] whose subscriptions stay right through republishes,
//! reorgs and restarts. With default features off it has none of the publisher's dependencies, and with the feature
//! `http` it also reads through the URL of a `fuelcast serve`.
//!
//! ```no_run
//! use fuelcast::records::Output;
//! use fuelcast::{Client, Event, Filter, Start};
//! use futures::TryStreamExt;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let owner = "0x49a3006a5f942d3d723bd3d4eb9bbbaa2acf93de3ac2c2bc30243a3a15ce2a47".parse()?;
//! let client = Client::connect("nats://127.0.0.1:4222").await?;
//! let mut outputs = client.subscribe(Filter::<Output>::all().owner(owner), Start::First).await?;
//! while let Some(event) = outputs.try_next().await? {
//!     match event {
//!         Event::Record(output) => println!("{}: {:?}", output.height, output.amount),
//!         Event::Correction(wrong) => println!("forget {} to {}", wrong.from, wrong.to),
//!         _ => {}
//!     }
//! }
//! # Ok(())
//! # }
//! ```

// The stored format is one piece, of which the client only reads a part.
#![cfg_attr(not(feature = "publisher"), allow(dead_code, unused_imports))]

// The layers, from the bottom up. Each uses only those above it in this list, which a test sees to.
mod util;

mod values;

mod schema;

mod layout;

mod state;

#[cfg(feature = "publisher")]
mod chain;

#[cfg(feature = "publisher")]
mod simulator;

mod streams;

#[cfg(feature = "abi")]
mod abi;

mod reader;

mod batches;

mod client;

#[cfg(feature = "publisher")]
mod store;

#[cfg(feature = "publisher")]
mod archive;

#[cfg(feature = "publisher")]
mod rebuild;

#[cfg(feature = "publisher")]
mod republisher;

#[cfg(feature = "publisher")]
mod ops;

#[cfg(feature = "mirror")]
mod mirror;

#[cfg(feature = "publisher")]
mod telemetry;

#[cfg(feature = "publisher")]
mod serve;

#[cfg(feature = "publisher")]
mod app;

/// The binary's entry point, and no interface for other programs.
#[cfg(feature = "publisher")]
#[doc(hidden)]
pub mod cli;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;

#[cfg(feature = "abi")]
pub use abi::{Abi, AbiError, Contracts, DecodeError, Decoded, Revert};
/// The NATS client that [`Options::connect_over`] takes.
pub use async_nats;
#[cfg(feature = "abi")]
pub use client::DecodedLog;
pub use client::{
    Activity, BalanceChange, Client, Error, Event, Mirror, Options, Page, Query, RawRecord, Start,
    StreamStatus, Subscription, TransactionParts,
};
pub use layout::{
    ApiVersion, Cause, ChangelogEntry, Correction, Cursor, EntryState, Strategy, VersionInfo,
    VersionStatus,
};
pub use schema::Schema;
pub use streams::{Filter, records};
pub use values::{HeightRange, Order};
