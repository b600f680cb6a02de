//! API versions: each one's life and its streams' schemas, as the `fuel_versions` bucket holds them.

mod comparison;
mod history;
mod info;
mod migrator;
mod registry;
mod schema;
mod step;

#[cfg(feature = "publisher")]
pub mod copy;
#[cfg(feature = "publisher")]
pub mod life;
#[cfg(feature = "publisher")]
pub mod survey;

pub use self::comparison::Comparison;
pub use self::history::{Applied, History, Refusal};
pub use self::info::{VersionInfo, VersionStatus};
pub use self::migrator::{Migrator, revision_of};
pub use self::registry::Registry;
pub use self::schema::{KINDS_KEYWORD, Schema, describe};
