//! Turns settings into running parts.

mod archives;
mod background;
mod base_asset;
mod block_sources;
mod daemon;
mod deployment;
pub mod local;
mod local_nats;
mod server;
mod settings;
pub mod spoiler;
mod supervisor;

pub use self::archives::Archives;
pub use self::background::background;
pub use self::daemon::Daemon;
pub use self::deployment::Deployment;
pub use self::server::{Server, serve};
pub use self::settings::{Settings, SettingsError, environment};
