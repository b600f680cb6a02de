//! What the process says about itself: its log, each stream's status, metrics and the HTTP endpoints.

pub mod entries;
mod handle;
pub mod http;
pub mod logs;
mod metrics;
mod monitor;
mod page;
mod report;
mod status;

pub use handle::StatusHandle;
pub use metrics::{ErrorCause, StreamMetrics};
pub use monitor::Monitor;
pub use report::{Report, StreamReport};
pub use status::{Activity, HeldCounters, JobProgress, Stage, StreamStatus};
