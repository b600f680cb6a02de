//! Turns settings into running parts.

mod daemon;
mod deployment;
pub mod dev;
mod local_nats;
mod settings;
mod supervisor;

pub use self::daemon::Daemon;
pub use self::deployment::Deployment;
pub use self::settings::{Settings, SettingsError, environment};
