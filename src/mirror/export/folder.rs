//! Keeps unfinished files out of sight, in a hidden folder within the export's folder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::mirror::Error;

const HIDDEN: &str = ".fuelcast-export";

/// Dropping it removes what is unfinished. After a kill, the next export does.
pub struct Staging {
    folder: PathBuf,
    /// Keeps a second export out of the folder.
    _lock: File,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::unusable(error.to_string())
    }
}

impl Staging {
    /// Makes the folder if it is missing.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        if folder.exists() && !folder.is_dir() {
            return Err(Error::unusable("it is not a folder"));
        }
        fs::create_dir_all(folder)?;
        let lock = File::open(folder)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::unusable("another export is writing to it"),
            TryLockError::Error(error) => error.into(),
        })?;
        fs::create_dir_all(folder.join(HIDDEN))?;
        Ok(Self { folder: folder.into(), _lock: lock })
    }

    /// It does not end in `.parquet`, so that no pattern for the finished files matches it.
    pub fn path(&self, table: &str) -> PathBuf {
        self.folder.join(HIDDEN).join(format!("{table}.partial"))
    }

    pub fn final_path(&self, table: &str) -> PathBuf {
        self.folder.join(format!("{table}.parquet"))
    }

    /// Gives a finished file its name, in the place of any earlier export's.
    pub fn publish(&self, table: &str) -> Result<(), Error> {
        Ok(fs::rename(self.path(table), self.final_path(table))?)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What cannot be removed now is removed by the next export.
        let _ = fs::remove_dir_all(self.folder.join(HIDDEN));
    }
}
