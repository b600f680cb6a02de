//! The real binary against a real nats-server, whichever `NATS_SERVER_BIN` names.

mod access;
pub mod archive;
mod checks;
pub mod client;
mod compression;
mod dev;
mod events;
mod formats;
pub mod frozen;
mod gateways;
pub mod jobs;
mod limits;
mod losses;
mod mirror;
mod nats_faults;
mod node_faults;
mod operating;
mod owners;
mod publish;
mod reorgs;
mod republish;
mod retention;
pub mod serve;
mod start;
mod store;
mod verify;
mod versions;
