//! The names in a results folder, and the ways to change it that lose nothing.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::error::bad_input;
use crate::platform::files;
use crate::secrets::Secrets;

pub const JOURNAL: &str = "journal.jsonl";
pub const TRIALS: &str = "trials.csv";
pub const STEPS: &str = "steps.csv";
pub const TIMELINE: &str = "timeline.csv";
pub const QUALITY: &str = "quality.csv";
pub const SUMMARY: &str = "summary.json";
pub const BEST: &str = "best.toml";
pub const REPORT: &str = "report.html";
pub const TRACE: &str = "lines.trace.json";
pub const PATCH: &str = "changes.patch";
pub const CHARTS: &str = "charts";
pub const LOGS: &str = "logs";
/// Where `diagnose` writes when the folder holds a sweep.
pub const DIAGNOSIS: &str = "diagnosis";
/// Everything that a sweep writes. The journal is last, so that it is the last to be moved.
const OURS: [&str; 12] =
    [TRIALS, STEPS, TIMELINE, QUALITY, SUMMARY, BEST, REPORT, TRACE, PATCH, CHARTS, LOGS, JOURNAL];

pub fn trial_log(folder: &Path, trial: usize) -> PathBuf {
    folder.join(LOGS).join(format!("trial-{trial:04}.log"))
}

/// Masks what no runner could: the logs of slots, of an earlier version, or of a sweep that was killed.
pub fn mask_logs(folder: &Path, secrets: &Secrets) -> Result<()> {
    let files = files::entries(&folder.join(LOGS)).filter(|file| file.is_file() && !file.is_symlink());
    for log in files.filter(|file| file.extension().is_some_and(|ending| ending == "log")) {
        match secrets.mask_file(&log) {
            // A sweep that is still running renames its logs.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => result.with_context(|| format!("cannot mask the secrets in {}", log.display()))?,
        }
    }
    Ok(())
}

/// Refuses a folder in which a new sweep would overwrite somebody else's file.
pub(super) fn check_unclaimed(folder: &Path) -> Result<()> {
    // An empty journal is of a sweep that was killed before it wrote anything.
    let has_sweep = folder.join(JOURNAL).metadata().is_ok_and(|journal| journal.len() > 0);
    match OURS.iter().find(|&&name| name != JOURNAL && folder.join(name).symlink_metadata().is_ok()) {
        Some(name) if !has_sweep => Err(bad_input!(
            "{} exists but belongs to no sweep; choose another folder with --out",
            folder.join(name).display()
        )),
        _ => Ok(()),
    }
}

/// Moves a sweep's files into a new `previous-N` folder beside them, and returns it.
pub(super) fn set_aside(folder: &Path) -> Result<PathBuf> {
    let mut names = (1..).map(|number| folder.join(format!("previous-{number}")));
    let aside = names.find(|name| !name.exists()).context("no free name for the old results")?;
    fs::create_dir(&aside).with_context(|| format!("cannot create {}", aside.display()))?;
    for name in OURS.iter().filter(|name| folder.join(name).exists()) {
        fs::rename(folder.join(name), aside.join(name))
            .with_context(|| format!("cannot move {name} to {}", aside.display()))?;
    }
    Ok(aside)
}

/// The folders that [`set_aside`] has made in `folder`, the latest first.
pub fn set_aside_folders(folder: &Path) -> Vec<PathBuf> {
    let number = |path: &Path| path.file_name()?.to_str()?.strip_prefix("previous-")?.parse::<u64>().ok();
    let mut found: Vec<_> = files::entries(folder).filter(|path| number(path).is_some()).collect();
    found.sort_by_key(|path| std::cmp::Reverse(number(path)));
    found
}

/// Replaces a file in one step, so that a reader sees the old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    replace_with(path, |file| file.write_all(content))
}

/// Replaces a file in one step with content that is too large to hold in memory.
pub fn replace_with(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().permissions(files::ordinary()).tempfile_in(folder)?;
        fill(&mut file)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
