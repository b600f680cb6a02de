//! Gives every request to a store a deadline, so that a store which hangs shows as one that fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::util::Failure;

/// How long a store may take to begin its answer.
pub(super) const READ_PATIENCE: Duration = Duration::from_secs(10);
/// A write also waits for a disk, and a listing for a search.
pub(super) const WRITE_PATIENCE: Duration = Duration::from_secs(30);
/// Beyond that, a request gets as long as its bytes take at this rate.
const SLOWEST_BYTES_PER_SECOND: u64 = 200_000;

/// For each stream's folder on a disk, this many reads run at once, and as many writes.
const DISK_THREADS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RequestKind {
    Read,
    Write,
}

/// How the requests to one store are sent.
pub(super) enum Requests {
    Network,
    /// A request to a disk blocks a thread, and each thread keeps memory of its own, so they are few. Streams do
    /// not share them, or a file that hangs in one stream's folder would stop all.
    Disk(Mutex<BTreeMap<(String, RequestKind), Arc<Semaphore>>>),
}

pub(super) fn no_answer(path: &str, patience: Duration) -> Failure {
    format!("no answer for {path} within {} s", patience.as_secs()).into()
}

impl Requests {
    /// Runs `request`, which moves about `bytes`. It fails if the store does not answer in time.
    pub async fn send<T: Send + 'static>(
        &self,
        kind: RequestKind,
        path: &str,
        bytes: u64,
        request: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Failure> {
        let patience = if kind == RequestKind::Read { READ_PATIENCE } else { WRITE_PATIENCE };
        let patience = patience + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
        let answer = async {
            let Self::Disk(threads) = self else { return Ok(request.await) };
            let folder = path.split('/').next().unwrap_or_default().to_owned();
            let new = || Arc::new(Semaphore::new(DISK_THREADS));
            let threads = threads.lock().entry((folder, kind)).or_insert_with(new).clone();
            let thread = threads.acquire_owned().await;
            // A blocked thread cannot be cancelled, so it counts until it returns, also if nobody waits for it.
            let counted = tokio::spawn(async move { (request.await, thread).0 });
            counted.await.map_err(Failure::of)
        };
        timeout(patience, answer).await.map_err(|_| no_answer(path, patience))?
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_disk_that_hangs_takes_only_a_few_threads_of_one_stream() {
        let (disk, started) = (Requests::Disk(Mutex::default()), Arc::new(Mutex::new(0)));
        for _ in 0..20 {
            let started = started.clone();
            let hang = async move {
                *started.lock() += 1;
                pending::<()>().await
            };
            let failure = disk.send(RequestKind::Read, "outputs/a", 0, hang).await.unwrap_err();
            assert_eq!(failure.message, "no answer for outputs/a within 10 s");
        }
        assert_eq!(*started.lock(), DISK_THREADS);
        assert!(disk.send(RequestKind::Read, "inputs/a", 0, async {}).await.is_ok());
        assert!(disk.send(RequestKind::Write, "outputs/b", 0, async {}).await.is_ok());
    }
}
