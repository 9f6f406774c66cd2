//! Replaces, creates and removes the user's files: all of them, or none.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::Change;
use crate::text::printable;

pub fn write(changes: &[Change]) -> Result<()> {
    let untouched =
        |change: &Change| format!("cannot write {}, so no file was changed", printable(&change.name));
    // If `autotune` is killed halfway, no file may import one that is missing.
    let mut changes: Vec<&Change> = changes.iter().collect();
    changes.sort_by_key(|change| (change.old.is_some(), change.new.is_none()));
    // Both versions are on the disk before any file is replaced, so that going back needs no space.
    let stage = |change: &&Change| {
        let [new, old] = [&change.new, &change.old]
            .map(|content| content.as_ref().map(|content| staged(&change.path, content)).transpose());
        new.and_then(|new| Ok((new, old?))).with_context(|| untouched(change))
    };
    let staged: Vec<_> = changes.iter().map(stage).collect::<Result<_>>()?;
    let mut done: Vec<(Option<NamedTempFile>, &Path)> = Vec::new();
    for (change, (new, old)) in changes.iter().zip(staged) {
        if let Err(error) = put(new, &change.path) {
            for (old, path) in done.into_iter().rev() {
                put(old, path).with_context(|| format!("cannot restore {}", path.display()))?;
            }
            return Err(error).with_context(|| untouched(change));
        }
        done.push((old, &change.path));
    }
    Ok(())
}

fn put(file: Option<NamedTempFile>, path: &Path) -> io::Result<()> {
    match file {
        Some(file) => file.persist(path).map(drop).map_err(|failure| failure.error),
        None => fs::remove_file(path),
    }
}

/// A file beside `path` with its permissions and, where that is allowed, its owner.
fn staged(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let (folder, about) = (path.parent().unwrap_or(path), path.metadata().ok());
    if about.as_ref().is_some_and(|about| about.permissions().readonly()) {
        return Err(io::Error::other("it is read-only"));
    }
    // A new file gets what the umask allows, and the owner of its folder.
    let mode = if about.is_some() { 0o600 } else { 0o666 };
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    file.write_all(content)?;
    match about {
        Some(about) => {
            let _ = fchown(file.as_file(), Some(about.uid()), Some(about.gid()));
            file.as_file().set_permissions(about.permissions())?;
        }
        None => drop(fchown(file.as_file(), Some(folder.metadata()?.uid()), None)),
    }
    file.as_file().sync_all()?;
    Ok(file)
}
