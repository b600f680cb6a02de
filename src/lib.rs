//! Publishes the Fuel blockchain to NATS, proves what it stored, and corrects it in place.
//!
//! The library holds the types of the published [`records`].

/// Private modules, which the `internals` feature opens to this package's own tests.
macro_rules! internal {
    ($($(#[$meta:meta])* mod $name:ident;)*) => {$(
        #[cfg(feature = "internals")]
        #[doc(hidden)]
        $(#[$meta])*
        pub mod $name;
        #[cfg(not(feature = "internals"))]
        $(#[$meta])*
        mod $name;
    )*};
}

internal! {
    mod layout;
    mod reader;
    mod streams;
    mod values;
    #[cfg(feature = "publisher")]
    mod chain;
    #[cfg(feature = "publisher")]
    mod config;
    #[cfg(feature = "publisher")]
    mod republisher;
    #[cfg(feature = "publisher")]
    mod store;
    #[cfg(feature = "publisher")]
    mod telemetry;
    #[cfg(feature = "publisher")]
    mod verify;
}

mod backoff;
mod text;

/// The binary's entry point, and no interface for other programs.
#[cfg(feature = "publisher")]
#[doc(hidden)]
pub mod cli;

pub use streams::records;
