//! The one reader of small files that people write: settings, credentials, cursors and schemas.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// A file's text. It may be UTF-8, or UTF-16 with a byte order mark, which Windows PowerShell's `>` writes.
/// Any other bytes become U+FFFD, which does no harm in a comment or a label.
///
/// A file above `max_mib` is refused with [`ErrorKind::FileTooLarge`].
pub fn read_text(path: &Path, max_mib: u64) -> io::Result<String> {
    // Opening a pipe would block.
    if !std::fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let (mut bytes, max_bytes) = (Vec::new(), max_mib << 20);
    if std::fs::File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(too_large(max_mib));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub fn too_large(max_mib: u64) -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, format!("it is larger than {max_mib} MiB"))
}

/// The same, with `None` for a file that does not exist.
pub fn read_text_if_present(path: &Path, max_mib: u64) -> io::Result<Option<String>> {
    match read_text(path, max_mib) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}
