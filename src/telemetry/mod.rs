//! What the process says about itself: its log, its metrics and its HTTP endpoints.

mod archives;
pub mod entries;
pub mod html;
pub mod http;
pub mod logs;
pub mod metrics;
mod monitor;
mod page;

pub use archives::archive_metrics;
pub use monitor::Monitor;
