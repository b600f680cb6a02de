//! Finds the ABI in the folder that `forc build` writes, where it is `out/PROFILE/NAME-abi.json`.

use std::path::{Path, PathBuf};

use crate::util::text::excerpt;

const SUFFIX: &str = "-abi.json";

/// The text of the folder's ABI. `folder` may be `out`, one profile's folder in it, or the project around it.
///
/// Copies with the same text count as one, since the `debug` and `release` profiles often have the same ABI.
pub(super) fn only_abi(
    folder: &Path,
    read: impl Fn(&Path) -> Result<String, String>,
) -> Result<String, String> {
    let out = Some(folder.join("out")).filter(|out| out.is_dir());
    let own = entries(out.as_deref().unwrap_or(folder))?;
    let mut all = Vec::new();
    for path in own {
        all.extend(if path.is_dir() { entries(&path)? } else { vec![path] });
    }
    all.retain(|path| path.to_string_lossy().ends_with(SUFFIX));
    all.sort();

    let shown = |path: &Path| excerpt(&path.strip_prefix(folder).unwrap_or(path).to_string_lossy());
    let read = |path: &Path| read(path).map_err(|why| format!("{}: {why}", shown(path)));
    let Some((first, others)) = all.split_first() else {
        return Err(format!("it is a folder with no NAME{SUFFIX}. Run `forc build` first"));
    };
    let text = read(first)?;
    for other in others {
        if read(other)? != text {
            let (first, other) = (shown(first), shown(other));
            return Err(format!("it has several ABIs, such as {first} and {other}. Name one file"));
        }
    }
    Ok(text)
}

/// Hidden entries are left out, such as the `._NAME` that macOS puts beside a copied file.
fn entries(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let all = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let all = all.map_err(|error| format!("{}: {error}", excerpt(&folder.to_string_lossy())))?;
    let visible = all.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    Ok(visible.map(std::fs::DirEntry::path).collect())
}
