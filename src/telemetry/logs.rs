//! Sets up the log.

use std::io::{IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::MultiProgress;
use tracing_subscriber::EnvFilter;

/// All progress bars hang here, so that a log line can be printed above them.
pub static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct AboveProgress;

impl Write for AboveProgress {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        PROGRESS.suspend(|| std::io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Logs to standard error. `RUST_LOG` overrides `level`.
pub fn init(level: &str, as_json: bool) {
    let filter = std::env::var("RUST_LOG").ok().filter(|filter| !filter.trim().is_empty());
    let filter = filter.unwrap_or_else(|| format!("warn,fuelcast={level}"));
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .log_internal_errors(false)
        .with_writer(|| AboveProgress);
    // Fails only if a log is set up already.
    let _ = match as_json {
        true => log.with_ansi(false).json().flatten_event(true).with_span_list(false).try_init(),
        false => log.try_init(),
    };
}
