//! All tests, in one binary so that it is linked once.
//!
//! Those under `servers` start a real nats-server. The slow ones are ignored unless asked for.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod dates;
mod feed;
mod layout;
mod mainnet;
mod plan;
#[path = "../released/public_api.rs"]
mod public_api;
mod records;
mod schemas;
mod servers;
mod settings;
mod simulation;
mod slow;
mod support;
