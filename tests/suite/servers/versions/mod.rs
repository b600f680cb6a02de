//! Schema revisions and API versions, with record types that stand for later releases.

mod copy;
mod life;
pub mod releases;
mod revisions;
