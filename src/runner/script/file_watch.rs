//! Reads what a script's processes note: its sources, large files that it may write, and what it
//! would have sent to a server.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use bytesize::ByteSize;

use super::protect::{NO_SCRATCH, Protection};
use crate::protocol::file_notes::FileNote;
use crate::protocol::trial::{Finding, NOT_SENT};
use crate::trial::Outcome;
use crate::workload::Script;
use crate::workload::sources::{Checksum, Checksums};

const MOST_NAMED: usize = 3;

pub struct FileWatch {
    path: PathBuf,
    notes: File,
    /// The start of a line that is still being written.
    unread: Vec<u8>,
    /// The project's folders, each without links and as the command spells it.
    folders: Vec<(PathBuf, PathBuf)>,
    sources: Checksums,
    not_sources: BTreeSet<String>,
    /// The size of each large file that was opened for writing, and whether it was copied.
    large: BTreeMap<String, (u64, bool)>,
    /// What was kept from servers, each with its line.
    held_back: BTreeSet<String>,
}

impl FileWatch {
    pub fn open(script: &Script, protection: &Protection) -> Result<Self> {
        let path = protection.notes_folder().join("files.jsonl");
        let notes = File::create(&path).and_then(|_| File::open(&path)).context(NO_SCRATCH)?;
        let resolve = |folder: PathBuf| Some((script.folder.join(&folder).canonicalize().ok()?, folder));
        Ok(Self {
            path,
            notes,
            unread: Vec::new(),
            folders: script.source_folders().into_iter().filter_map(resolve).collect(),
            sources: Checksums::new(),
            not_sources: BTreeSet::new(),
            large: BTreeMap::new(),
            held_back: BTreeSet::new(),
        })
    }

    /// Makes the processes of `command` take notes.
    pub fn attach(&self, command: &mut Command, script: &Script) {
        let both = self.folders.iter().flat_map(|(real, spelt)| [real.clone(), script.folder.join(spelt)]);
        let folders: Vec<String> = both.map(|folder| folder.to_string_lossy().into_owned()).collect();
        command.env("AUTOTUNE_FILE_NOTES", &self.path);
        command.envs(script.allow_network.then_some(("AUTOTUNE_ALLOW_NETWORK", "1")));
        command.env("AUTOTUNE_PROJECT", serde_json::Value::from(folders).to_string());
    }

    /// Takes in the new notes. Fails if a trial has stopped at a file that is too large to copy. If it
    /// `was_patched`, its lines have other numbers than the user's.
    pub fn read(&mut self, script: &Script, protection: &Protection, was_patched: bool) -> Result<()> {
        self.notes.read_to_end(&mut self.unread).context("cannot read the trial's notes on its files")?;
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let lines: Vec<u8> = self.unread.drain(..whole).collect();
        // A full disk can leave a torn line.
        for note in lines.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice) {
            match note {
                FileNote::Source { path, .. } if protection.is_cached(&path) => {}
                FileNote::Source { path, modified_ns } => self.note_source(&path, modified_ns, script),
                FileNote::NotASource { path } => drop(self.not_sources.insert(self.name(&path, script))),
                FileNote::OpenedForWriting { path, size_bytes, copied } => {
                    self.large.entry(self.name(&path, script)).or_insert((size_bytes, copied)).1 |= copied;
                }
                FileNote::HeldBack { .. } if was_patched => {}
                FileNote::HeldBack { line, what } => {
                    self.held_back.insert(line.map_or(what.clone(), |line| format!("{what} at {line}")));
                }
                FileNote::TooLarge { path, size_bytes } => {
                    return Err(protection.disk().too_small_for(&self.name(&path, script), size_bytes));
                }
            }
        }
        Ok(())
    }

    fn note_source(&mut self, path: &Path, modified_ns: i64, script: &Script) {
        // A file that is not on the real disk was made by the trial.
        let (Some(sum), Ok(about)) = (Checksum::read(path), path.metadata()) else { return };
        let as_read = UNIX_EPOCH + Duration::from_nanos(modified_ns.try_into().unwrap_or(0));
        let is_newer = about.modified().is_ok_and(|modified| modified > as_read);
        let name = self.name(path, script);
        match self.sources.get(&name) {
            Some(&known) if known == sum || known == Checksum::UNKNOWN => {}
            // The user has saved the file since the script first read it.
            None if is_newer => drop(self.sources.insert(name, Checksum::UNKNOWN)),
            _ => drop(self.sources.insert(name, sum)),
        }
    }

    /// Gives an outcome all that is known so far, since an earlier one may not have been kept.
    pub fn add_to(&self, outcome: &mut Outcome) {
        outcome.sources = self.sources.clone();
        outcome.sources.retain(|name, _| !self.not_sources.contains(name));
        if !outcome.status.has_failed() && !self.large.is_empty() {
            outcome.findings.push(self.large_files_finding());
        }
        if !self.held_back.is_empty() {
            let message = format!(
                "Trials sent nothing to a server. They held back {}. The time that this takes is in no figure. \
                 --allow-network lets trials send.",
                self.held_back.iter().cloned().collect::<Vec<_>>().join("; ")
            );
            outcome.findings.push(Finding { code: NOT_SENT.into(), message });
        }
    }

    fn large_files_finding(&self) -> Finding {
        let named = self.large.iter().take(MOST_NAMED);
        let mut names: Vec<String> =
            named.map(|(name, (size_bytes, _))| format!("{name} ({})", ByteSize(*size_bytes))).collect();
        let more = self.large.len() - names.len();
        names.extend((more > 0).then(|| format!("and {more} more")));
        let effect = if self.large.values().any(|(_, copied)| *copied) {
            "Each trial therefore makes a private copy under TMPDIR, which takes time and space"
        } else {
            "Trials used a private mapping and made no copy, but in the real run a stray write would change the data"
        };
        let message = format!(
            "The script opens {} for writing, as np.memmap does by default. {effect}. If it only reads, pass \
             mode=\"r\" (mmap_mode=\"r\" to np.load, \"rb\" to open).",
            names.join(", ")
        );
        Finding { code: "opened-for-writing".into(), message }
    }

    /// The path from the command's folder, if the file is in the project.
    fn name(&self, path: &Path, script: &Script) -> String {
        let relative = self.folders.iter().find_map(|(real, spelt)| {
            let inside = path.strip_prefix(real).or_else(|_| path.strip_prefix(script.folder.join(spelt)));
            Some(spelt.join(inside.ok()?))
        });
        relative.as_deref().unwrap_or(path).display().to_string()
    }
}
