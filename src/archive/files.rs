//! The little that the archive needs of a store. It needs no conditional write.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    GetOptions, GetResult, GetResultPayload, ObjectStore, ObjectStoreExt, PutPayload,
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::requests::{READ_PATIENCE, RequestKind, Requests, WRITE_PATIENCE, no_answer};
use crate::util::Failure;

/// Now and then a request to S3 hangs, while the same request on another connection is answered at once.
const SECOND_REQUEST_AFTER: Duration = Duration::from_secs(3);
/// If more files than this hang, the whole store does, and its checks say so.
const MAX_HANGING_FILES: usize = 64;
/// What a request whose size is not known gets time for.
const UNKNOWN_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub path: String,
    pub bytes: u64,
}

/// A folder or an S3 bucket; in the simulation, memory. After an error, a write may still land later.
#[async_trait]
pub trait Files: Send + Sync {
    /// Where they are, for a message.
    fn name(&self) -> &str;

    /// Whether each read crosses a network, so that it pays to keep what was read.
    fn is_remote(&self) -> bool {
        false
    }

    /// Replaces a file whole. It is durable when this returns.
    async fn put(&self, path: &str, chunks: Vec<Bytes>) -> Result<(), Failure>;

    /// `None` if there is no such file. Of a range beyond its end, less is returned, or `None`.
    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Failure>;

    /// Every file under a folder, at any depth.
    async fn list(&self, folder: &str) -> Result<Vec<Listed>, Failure>;

    /// Returns whether there was such a file.
    async fn copy(&self, from: &str, to: &str) -> Result<bool, Failure>;

    /// It is no error if there is no such file.
    async fn delete(&self, path: &str) -> Result<(), Failure>;

    /// Removes from a folder what killed writers left half written this long ago. No listing shows that.
    async fn delete_unfinished(&self, _folder: &str, _age: Duration) -> Result<(), Failure> {
        Ok(())
    }
}

pub(super) struct StoredFiles {
    name: String,
    store: Arc<dyn ObjectStore>,
    /// Where they are on disk, unless on S3.
    folder: Option<PathBuf>,
    requests: Requests,
    /// The files whose last read got no answer, with that failure.
    hanging: Arc<Mutex<BTreeMap<String, Failure>>>,
}

impl StoredFiles {
    pub fn new(name: String, store: Arc<dyn ObjectStore>, folder: Option<PathBuf>) -> Self {
        let requests =
            if folder.is_some() { Requests::Disk(Mutex::default()) } else { Requests::Network };
        Self { name, store, folder, requests, hanging: Arc::default() }
    }

    /// Starts to read a file. The outer error says that the store has not answered.
    async fn open(
        &self,
        path: &str,
        range: Option<Range<u64>>,
    ) -> Result<object_store::Result<GetResult>, Failure> {
        if let Some(failure) = self.hanging.lock().get(path) {
            return Err(failure.clone());
        }
        let (store, location) = (self.store.clone(), Path::from(path));
        let ask = move || {
            let (store, location) = (store.clone(), location.clone());
            let options = GetOptions::new().with_range(range.clone());
            async move { store.get_opts(&location, options).await }
        };
        if !self.is_remote() {
            return self.requests.send(RequestKind::Read, path, 0, ask()).await;
        }
        let (first, second) = (ask(), ask());
        let either = async move {
            tokio::select! {
                biased;
                answer = first => answer,
                answer = sleep(SECOND_REQUEST_AFTER).then(|()| second) => answer,
            }
        };
        // In a task, so that a file which hangs is noticed even if all who ask for it give up first.
        let (hanging, path) = (self.hanging.clone(), path.to_owned());
        let noted = tokio::spawn(async move {
            let answer = Requests::Network.send(RequestKind::Read, &path, 0, either).await;
            // From here on one task waits for the file, and all other reads of it fail at once. Or those who need
            // this one file would take every turn at reading.
            if let Err(failure) = &answer
                && let mut files = hanging.lock()
                && files.len() < MAX_HANGING_FILES
                && files.insert(path.clone(), failure.clone()).is_none()
            {
                let hanging = hanging.clone();
                tokio::spawn(async move {
                    while timeout(READ_PATIENCE, ask()).await.is_err() {}
                    hanging.lock().remove(&path);
                });
            }
            answer
        });
        noted.await.map_err(Failure::of)?
    }
}

fn if_present<T>(outcome: object_store::Result<T>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some).map_err(Failure::of),
    }
}

/// The library would allocate a file's bytes on the blocking thread that reads them. The allocator keeps freed
/// memory for each thread, so the process would grow by megabytes with each thread that has ever read.
async fn body_of(answer: GetResult) -> Result<Option<Bytes>, Failure> {
    let GetResultPayload::File(file, _) = answer.payload else {
        return if_present(answer.bytes().await);
    };
    let (start, length) = (answer.range.start, answer.range.end - answer.range.start);
    let mut bytes = vec![0; length as usize];
    let read = move || file.read_exact_at(&mut bytes, start).map(|()| bytes);
    let read = tokio::task::spawn_blocking(read).await.map_err(Failure::of)?;
    Ok(Some(read.map_err(Failure::of)?.into()))
}

#[async_trait]
impl Files for StoredFiles {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_remote(&self) -> bool {
        self.folder.is_none()
    }

    async fn put(&self, path: &str, chunks: Vec<Bytes>) -> Result<(), Failure> {
        let (store, location) = (self.store.clone(), Path::from(path));
        let payload: PutPayload = chunks.into_iter().collect();
        let bytes = payload.content_length() as u64;
        let put = async move { store.put(&location, payload).await.map(drop) };
        self.requests.send(RequestKind::Write, path, bytes, put).await?.map_err(Failure::of)
    }

    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Failure> {
        let file = match (if_present(self.open(path, range.clone()).await?), range) {
            // A range beyond the end of a file that was cut short is an error like any other.
            (Err(failure), Some(range)) => {
                let (store, location) = (self.store.clone(), Path::from(path));
                let head = async move { store.head(&location).await };
                match self.requests.send(RequestKind::Read, path, 0, head).await {
                    Ok(Ok(file)) if file.size < range.end => None,
                    _ => return Err(failure),
                }
            }
            (file, _) => file?,
        };
        let Some(file) = file else { return Ok(None) };
        let bytes = file.range.end - file.range.start;
        self.requests.send(RequestKind::Read, path, bytes, body_of(file)).await?
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>, Failure> {
        let (mut files, mut listed) = (self.store.list(Some(&Path::from(folder))), Vec::new());
        let late = |_| no_answer(folder, WRITE_PATIENCE);
        while let Some(file) =
            timeout(WRITE_PATIENCE, files.try_next()).await.map_err(late)?.map_err(Failure::of)?
        {
            listed.push(Listed { path: file.location.into(), bytes: file.size });
        }
        Ok(listed)
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool, Failure> {
        let (store, source, target) = (self.store.clone(), Path::from(from), Path::from(to));
        let copy = async move { store.copy(&source, &target).await };
        let copied = self.requests.send(RequestKind::Write, to, UNKNOWN_BYTES, copy).await?;
        Ok(if_present(copied)?.is_some())
    }

    async fn delete(&self, path: &str) -> Result<(), Failure> {
        let (store, location) = (self.store.clone(), Path::from(path));
        let delete = async move { store.delete(&location).await };
        if_present(self.requests.send(RequestKind::Write, path, 0, delete).await?).map(drop)
    }

    async fn delete_unfinished(&self, folder: &str, age: Duration) -> Result<(), Failure> {
        let Some(folder) = self.folder.as_ref().map(|root| root.join(folder)) else {
            return Ok(());
        };
        let Ok(mut entries) = tokio::fs::read_dir(folder).await else { return Ok(()) };
        while let Some(entry) = entries.next_entry().await.map_err(Failure::of)? {
            // The library writes `name#1`, and renames that.
            let name = entry.file_name();
            let is_unfinished = name
                .to_string_lossy()
                .rsplit_once('#')
                .is_some_and(|(_, number)| number.parse::<u32>().is_ok());
            let is_old = async || {
                entry
                    .metadata()
                    .await
                    .ok()?
                    .modified()
                    .ok()?
                    .elapsed()
                    .ok()
                    .filter(|elapsed| *elapsed >= age)
            };
            if is_unfinished && is_old().await.is_some() {
                // Its writer may have woken and finished it.
                let _ = tokio::fs::remove_file(entry.path()).await;
            }
        }
        Ok(())
    }
}
