//! A file that is replaced again and again, and whose start may be large and stay the same.
//!
//! Each version is written under another name and then renamed, so a crash or a power cut leaves the old one or the new
//! one. To save writing a large start each time, the version before stays as a hidden spare. The next version is that
//! spare with another end.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

/// A shorter start is written each time.
const MIN_KEPT_BYTES: usize = 128 << 10;

pub struct ReplacedFile {
    path: PathBuf,
    /// The last version, if its start is worth keeping.
    last: Option<File>,
    /// The version before it. Its name is removed when this is dropped.
    spare: Option<(File, TempPath)>,
    /// A new spare needs its name while the old spare still has the other.
    spare_names: [PathBuf; 2],
}

impl ReplacedFile {
    pub fn at(path: &Path) -> Self {
        let spare_names = [".spare1", ".spare2"].map(|suffix| {
            let name = [".".as_ref(), path.file_name().unwrap_or_default(), suffix.as_ref()];
            path.with_file_name(OsString::from_iter(name))
        });
        // A process that was killed leaves its spare behind.
        spare_names.iter().for_each(|name| drop(fs::remove_file(name)));
        Self { path: path.into(), last: None, spare: None, spare_names }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Call it before a version whose start differs from the last one's.
    pub fn forget_start(&mut self) {
        (self.last, self.spare) = (None, None);
    }

    pub fn replace(&mut self, start: &[u8], end: &[u8]) -> io::Result<()> {
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        // Until the folder is on disk, a power cut could bring the spare back under the file's own name.
        let is_usable = |(file, name): &(File, TempPath)| {
            is_only_name(name, file) && File::open(folder).and_then(|it| it.sync_all()).is_ok()
        };
        let (file, name) = match self.spare.take().filter(is_usable) {
            Some(spare) => spare,
            None => {
                let mut new = NamedTempFile::new_in(folder)?;
                new.write_all(start)?;
                new.into_parts()
            }
        };
        file.write_all_at(end, start.len() as u64)?;
        file.set_len((start.len() + end.len()) as u64)?;
        file.sync_data()?;

        self.spare_names.swap(0, 1);
        // On a file system with no hard links, each version is written whole.
        let spare = self.last.take().and_then(|last| {
            fs::hard_link(&self.path, &self.spare_names[0]).ok()?;
            Some((last, TempPath::try_from_path(&self.spare_names[0]).ok()?))
        });
        name.persist(&self.path).map_err(|error| error.error)?;
        (self.last, self.spare) = ((start.len() >= MIN_KEPT_BYTES).then_some(file), spare);
        Ok(())
    }
}

/// A backup may have linked the file too, or somebody may have put another in its place.
fn is_only_name(name: &Path, file: &File) -> bool {
    let both = fs::metadata(name).ok().zip(file.metadata().ok());
    both.is_some_and(|(named, own)| named.ino() == own.ino() && own.nlink() == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_start_is_written_twice_and_no_backup_or_stranger_is_taken_for_a_spare() {
        let folder = tempfile::tempdir().unwrap();
        let [path, backup] = ["file", "backup"].map(|name| folder.path().join(name));
        fs::write(folder.path().join(".file.spare1"), "left by a kill").unwrap();
        let (mut file, start) = (ReplacedFile::at(&path), vec![7; MIN_KEPT_BYTES]);
        let mut replace = |end: &[u8]| {
            file.replace(&start, end).unwrap();
            assert!(fs::read(&path).unwrap() == [&start, end].concat());
            File::open(&path).unwrap()
        };
        let versions = [&b"a long end"[..], b"b", b"c", b"longer", b"e"].map(&mut replace);
        let inodes = versions.each_ref().map(|version| version.metadata().unwrap().ino());
        assert_eq!(inodes[2..], inodes[..3]);

        fs::hard_link(&path, &backup).unwrap();
        drop([b"f", b"g", b"h"].map(|end| replace(end)));
        assert!(fs::read(&backup).unwrap().ends_with(b"e"));
        fs::write(&backup, "a stranger").unwrap();
        fs::rename(&backup, &path).unwrap();
        drop([b"i", b"j", b"k"].map(|end| replace(end)));

        drop(file);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
