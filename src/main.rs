//! The `fuelcast` command.

use std::io::Write;
use std::process::ExitCode;

// Records are made on one thread and freed on another, which costs the system's allocator more.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn run() -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(fuelcast::cli::main());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    outcome
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        for line in fuelcast::cli::describe(&error).lines() {
            // With standard error closed there is nobody left to tell.
            let _ = writeln!(std::io::stderr(), "error: {line}");
        }
        ExitCode::from(fuelcast::cli::COULD_NOT_RUN)
    })
}
