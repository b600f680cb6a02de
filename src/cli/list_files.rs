//! The files that a command's lists of values and contracts come from, and their changes while it runs.

use std::any::Any;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use crate::util::text::excerpt;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A file is read once this many more looks have found it unchanged, so that half a list is not taken for the whole.
const QUIET_LOOKS: u32 = 4;

/// What changes with a file's content, also if it is replaced or its link is swapped. `None` if it is missing.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    std::fs::metadata(path).ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}

/// The last good content of each file.
#[derive(Clone, Default)]
pub struct ListFiles(BTreeMap<PathBuf, ListFile>);

#[derive(Clone)]
struct ListFile {
    /// When it was last read or refused.
    handled: Stamp,
    latest: Stamp,
    quiet_looks: u32,
    /// By what it was read for.
    contents: BTreeMap<String, Arc<dyn Any + Send + Sync>>,
}

impl ListFiles {
    /// What `read` has made of the file for this purpose. It is called only the first time, and after a change.
    pub fn get<T: Clone + Send + Sync + 'static>(
        &mut self,
        path: &Path,
        purpose: &str,
        read: impl FnOnce() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let file = self.0.entry(path.into()).or_insert_with(|| {
            let handled = stamp(path);
            ListFile { handled, latest: handled, quiet_looks: 0, contents: BTreeMap::new() }
        });
        if let Some(known) = file.contents.get(purpose).and_then(|it| it.downcast_ref::<T>()) {
            return Ok(known.clone());
        }
        let content = read()?;
        file.contents.insert(purpose.into(), Arc::new(content.clone()));
        Ok(content)
    }

    /// Sends what `make` makes of the files after each good change, until the task is dropped. It begins with `first`.
    pub fn follow<T: Send + Sync + 'static>(
        mut self,
        first: T,
        make: impl Fn(&mut Self) -> anyhow::Result<T> + Send + 'static,
    ) -> (watch::Receiver<T>, AbortOnDropHandle<()>) {
        let (sender, receiver) = watch::channel(first);
        let task = tokio::spawn(async move {
            loop {
                sleep(LOOK_INTERVAL).await;
                for path in self.settled() {
                    if let Some(made) = self.read_again(&path, &make) {
                        sender.send_replace(made);
                    }
                }
            }
        });
        (receiver, AbortOnDropHandle::new(task))
    }

    /// Looks at each file, and returns those that have changed and are now quiet.
    fn settled(&mut self) -> Vec<PathBuf> {
        let look = |(path, file): (&PathBuf, &mut ListFile)| {
            let is_quiet = std::mem::replace(&mut file.latest, stamp(path)) == file.latest;
            file.quiet_looks = if is_quiet { QUIET_LOOKS.min(file.quiet_looks + 1) } else { 0 };
            (file.quiet_looks == QUIET_LOOKS && file.latest != file.handled).then(|| path.clone())
        };
        self.0.iter_mut().filter_map(look).collect()
    }

    fn read_again<T>(
        &mut self,
        path: &Path,
        make: impl Fn(&mut Self) -> anyhow::Result<T>,
    ) -> Option<T> {
        let file = self.0.get_mut(path)?;
        file.handled = file.latest;
        let (before, mut changed) = (file.latest, self.clone());
        changed.0.get_mut(path)?.contents.clear();
        match make(&mut changed) {
            _ if stamp(path) != before => None,
            Ok(made) => {
                info!("{} has changed", excerpt(&path.to_string_lossy()));
                *self = changed;
                Some(made)
            }
            Err(error) => {
                warn!("{}. Its last list stays in force", super::describe(&error));
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_change_counts_once_it_is_over_and_a_bad_file_holds_up_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["one", "other"].map(|name| folder.path().join(name));
        let write = |place: usize, text: &str| std::fs::write(&paths[place], text).unwrap();
        let read = paths.clone();
        let make = move |files: &mut ListFiles| -> anyhow::Result<String> {
            let text = |path: &PathBuf| {
                let text = std::fs::read_to_string(path)?;
                anyhow::ensure!(!text.is_empty(), "it is empty");
                Ok(text)
            };
            read.iter().map(|path| files.get(path, "", || text(path))).collect()
        };
        (0..2).for_each(|place| write(place, "a"));
        let mut files = ListFiles::default();
        let first = make(&mut files).unwrap();
        let (mut lists, _task) = files.follow(first, make);
        let mut next =
            async |wait| timeout(wait, lists.changed()).await.ok().map(|_| lists.borrow().clone());

        for length in 2..9 {
            write(0, &"b".repeat(length));
            assert_eq!(next(3 * LOOK_INTERVAL).await, None);
        }
        let long = 20 * LOOK_INTERVAL;
        assert_eq!(next(long).await.as_deref(), Some("bbbbbbbba"));
        write(0, "");
        assert_eq!(next(long).await, None);
        std::fs::remove_file(&paths[0]).unwrap();
        write(1, "cc");
        assert_eq!(next(long).await.as_deref(), Some("bbbbbbbbcc"));
        write(0, "d");
        assert_eq!(next(long).await.as_deref(), Some("dcc"));
    }
}
