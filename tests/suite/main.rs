//! The tests of the product as a whole, in one binary so that it is linked once.
//!
//! Those under `servers` start a real nats-server. The slow ones are ignored unless asked for.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../released/dapp.rs"]
mod dapp;
mod layers;
mod manual;
#[path = "../released/public_api.rs"]
mod public_api;
mod schemas;
mod servers;
mod simulation;
mod slow;
mod support;

// The simulation allocates all the time, as the binary does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
