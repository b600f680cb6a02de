//! Publishes the Fuel blockchain to NATS, proves what it stored, and corrects it in place.
//!
//! The library is what a DApp links: a [`Client`] whose subscriptions stay right through republishes,
//! reorgs and restarts. With default features off it has none of the publisher's dependencies.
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

mod client;
mod layout;
mod reader;
mod streams;
mod values;
mod versions;

#[cfg(feature = "publisher")]
mod chain;
#[cfg(feature = "publisher")]
mod config;
#[cfg(feature = "publisher")]
mod daemon;
#[cfg(feature = "publisher")]
mod dates;
#[cfg(feature = "mirror")]
mod mirror;
#[cfg(feature = "publisher")]
mod republisher;
#[cfg(feature = "publisher")]
mod store;
#[cfg(feature = "publisher")]
mod telemetry;
#[cfg(feature = "publisher")]
mod verify;

mod backoff;
mod text;
mod urls;

/// The private modules, for this package's own tests.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! open {
        ($($name:ident),*) => {$(pub mod $name { pub use crate::$name::*; })*};
    }
    open!(
        chain,
        client,
        config,
        daemon,
        dates,
        layout,
        mirror,
        reader,
        republisher,
        store,
        streams,
        telemetry,
        values,
        verify,
        versions
    );
}

/// The binary's entry point, and no interface for other programs.
#[cfg(feature = "publisher")]
#[doc(hidden)]
pub mod cli;

pub use client::{
    Client, Correction, Cursor, Error, Event, Filter, Mirror, Options, RawRecord, Start,
    Subscription, TransactionParts,
};
pub use layout::{ApiVersion, Cause, ChangelogEntry, EntryState, HeightRange, Strategy};
pub use streams::records;
pub use versions::{Schema, VersionInfo, VersionStatus};
