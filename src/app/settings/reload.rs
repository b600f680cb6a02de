//! Reads `ENV_FILE` again when it changes, or on SIGHUP.

use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tracing::{error, info, warn};

use super::{RawSettings, Settings, SettingsError, Variables, env_file, names};
use crate::republisher::RepublishSettings;
use crate::util::text::excerpt;

/// A change counts once this many reads in a row agree, so that a counter is never taken without the
/// range that is being written below it. Polling also sees a ConfigMap's symlink swap.
const SETTLED_READS: u32 = 3;
const READ_INTERVAL: Duration = Duration::from_millis(300);

type FileRead = Result<Variables, SettingsError>;

/// Passes each good change of `ENV_FILE` on to the streams. A broken file changes nothing.
pub struct EnvFileFollower {
    at_start: RawSettings,
    hangups: Signal,
    settings: watch::Sender<RepublishSettings>,
    in_force: Variables,
    /// What the file held when it was last acted on.
    handled: FileRead,
}

impl EnvFileFollower {
    pub fn new(settings: &Settings, hangups: Signal) -> (Self, watch::Receiver<RepublishSettings>) {
        let ((sender, receiver), at_start) =
            (watch::channel(settings.republish.clone()), settings.source.clone());
        let (in_force, handled) = (at_start.merged(), Ok(at_start.from_file.clone()));
        (Self { at_start, hangups, settings: sender, in_force, handled }, receiver)
    }

    /// Tells `is_usable` of every change. It returns only if a read has panicked, and may then be run again.
    pub async fn follow(&mut self, is_usable: impl Fn(bool)) {
        let (mut latest, mut agreeing_reads) = (self.handled.clone(), 0);
        loop {
            let hung_up = tokio::select! {
                Some(()) = self.hangups.recv() => true,
                () = tokio::time::sleep(READ_INTERVAL) => false,
            };
            let Some(path) = self.at_start.env_file.clone() else {
                if hung_up {
                    warn!("SIGHUP changes nothing, because ENV_FILE is not set");
                }
                continue;
            };
            let Ok(read) = tokio::task::spawn_blocking(move || env_file::read(&path)).await else {
                return;
            };
            agreeing_reads = if read == latest { agreeing_reads + 1 } else { 1 }.min(SETTLED_READS);
            latest = read;
            if hung_up || (agreeing_reads == SETTLED_READS && latest != self.handled) {
                is_usable(self.act_on(latest.clone()));
                // Last, so that a panic above leaves the change to be tried again.
                self.handled = latest.clone();
            }
        }
    }

    /// Returns whether the settings were good.
    fn act_on(&mut self, read: FileRead) -> bool {
        match read.and_then(|from_file| {
            Settings::parse(RawSettings { from_file, ..self.at_start.clone() })
        }) {
            Ok(new) => {
                log_changes(&self.at_start.merged(), &self.in_force, &new.source);
                self.in_force = new.source.merged();
                self.settings.send_replace(new.republish);
                true
            }
            Err(error) => {
                error!("keeping the last good settings: {}", error.0.join("; "));
                false
            }
        }
    }
}

fn log_changes(at_start: &Variables, before: &Variables, new: &RawSettings) {
    let now = new.merged();
    let mut changes = Vec::new();
    for name in names::all().into_iter().filter(|name| before.get(name) != now.get(name)) {
        if !names::needs_restart(&name) {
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
