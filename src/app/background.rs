//! Threads that give way to publishing.

use std::sync::OnceLock;

use tokio::runtime::{Handle, Runtime};

use crate::reader::StoreError;
use crate::util::Failure;

/// As `nice` counts. A thread at this level gets about a tenth of a core that a usual one also wants.
const NICENESS: i32 = 10;

/// They are started when they are first needed.
pub fn background() -> Result<Handle, StoreError> {
    static RUNTIME: OnceLock<Result<Runtime, Failure>> = OnceLock::new();
    let start = || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        // Elsewhere a priority is the whole process's.
        if cfg!(target_os = "linux") {
            builder.on_thread_start(|| {
                // It fails only for a process whose priority is lower already.
                let _ = rustix::process::setpriority_process(None, NICENESS);
            });
        }
        builder.thread_name("background").enable_all().build().map_err(Failure::of)
    };
    RUNTIME
        .get_or_init(start)
        .as_ref()
        .map(|runtime| runtime.handle().clone())
        .map_err(|failure| StoreError::Unusable(failure.clone()))
}
