//! Reads `ENV_FILE` again when it changes, or on SIGHUP.

use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tracing::{error, info, warn};

use super::{RepublishSettings, Settings, SettingsError, Source, Variables, env_file, names};
use crate::text::excerpt;

/// A change counts once this many reads in a row agree, so that a counter is never taken without the
/// range that is being written below it. Polling also sees a ConfigMap's symlink swap.
const SETTLED_READS: u32 = 3;
const READ_INTERVAL: Duration = Duration::from_millis(300);

/// Sends each good change to `settings`, and tells `is_usable` of every change. Runs until it is dropped.
pub async fn follow_env_file(
    at_start: Source,
    mut hangups: Signal,
    settings: watch::Sender<RepublishSettings>,
    mut is_usable: impl FnMut(bool),
) {
    let mut in_force = at_start.merged();
    let mut handled = Ok(at_start.from_file.clone());
    let (mut latest, mut agreeing_reads) = (handled.clone(), 0);
    loop {
        let hung_up = tokio::select! {
            Some(()) = hangups.recv() => true,
            () = tokio::time::sleep(READ_INTERVAL) => false,
        };
        let Some(path) = at_start.env_file.clone() else {
            if hung_up {
                warn!("SIGHUP changes nothing, because ENV_FILE is not set");
            }
            continue;
        };
        let Ok(read) = tokio::task::spawn_blocking(move || env_file::read(&path)).await else {
            continue;
        };
        agreeing_reads = if read == latest { agreeing_reads + 1 } else { 1 }.min(SETTLED_READS);
        latest = read;
        if !hung_up && (agreeing_reads < SETTLED_READS || latest == handled) {
            continue;
        }

        handled = latest.clone();
        let reread = reread(&at_start, latest.clone());
        is_usable(reread.is_ok());
        match reread {
            Ok(new) => {
                log_changes(&at_start.merged(), &in_force, &new.source);
                in_force = new.source.merged();
                settings.send_replace(new.republish);
            }
            Err(error) => error!("keeping the last good settings: {}", error.0.join("; ")),
        }
    }
}

fn reread(
    at_start: &Source,
    read: Result<Variables, SettingsError>,
) -> Result<Settings, SettingsError> {
    Settings::parse(Source { from_file: read?, ..at_start.clone() })
}

fn log_changes(at_start: &Variables, before: &Variables, new: &Source) {
    let now = new.merged();
    let mut changes = Vec::new();
    for name in names::all().into_iter().filter(|name| before.get(name) != now.get(name)) {
        if !names::FIXED.contains(&name.as_str()) {
            changes.push(format!("{name}={}", excerpt(now.get(&name).map_or("", String::as_str))));
        } else if at_start.get(&name) != now.get(&name) {
            warn!("{name} has changed in ENV_FILE, which needs a restart");
        }
    }
    new.warn_of_unused();
    info!(
        "read ENV_FILE again: {}",
        if changes.is_empty() {
            "no republish setting has changed".into()
        } else {
            changes.join(", ")
        }
    );
}
