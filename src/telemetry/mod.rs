//! What the process says about itself: its log, and each stream's status.

pub mod logs;
mod status;

pub use status::{Activity, StatusHandle, StreamStatus};
