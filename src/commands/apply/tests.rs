//! Patches are applied and undone on real folders, for a sweep whose sources and patch each test sets.

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::*;
use crate::journal::{self, folder};
use crate::protocol::patch::Bytes;

const JOURNAL: &str = include_str!("../../../tests/fixtures/script-sweep-with-patch/journal.jsonl");
const TRAIN: &str = "import data\n\nloader = load(data)\nfor batch in loader:\n    learn(batch)\n";
const PATCHED: &str =
    "import data\nimport fixes\n\nloader = fixes.cache(load(data))\nfor batch in loader:\n    learn(batch)\n";
const DATA: &str = "noise = 0.0\n";
const FIXES: &str = "def cache(loader): ...\n";

/// Its patch edits `train.py` and adds `fixes.py`. The script also reads `data.py` and `cfg.yaml`.
struct Sweep {
    project: TempDir,
    record: Record,
}

impl Sweep {
    fn new() -> Self {
        Self::editing("train.py", TRAIN, PATCHED)
    }

    fn editing(script: &str, before: &str, after: &str) -> Self {
        let project = TempDir::new().unwrap();
        let journal = JOURNAL.replace("@PROJECT@", project.path().to_str().unwrap());
        fs::write(project.path().join(folder::JOURNAL), journal).unwrap();
        let mut sweep = Self { record: journal::read(project.path()).unwrap(), project };
        sweep.record.trials.clear();
        sweep.record.validation.clear();
        sweep.record.environment.sources.clear();
        for (name, text) in [(script, before), ("data.py", DATA), ("cfg.yaml", "rate: 1\n")] {
            sweep.write(name, text);
            sweep.record.environment.sources.insert(name.into(), Checksum::read(&sweep.path(name)).unwrap());
        }
        let file = |path: &str, before: Option<&str>, after: &str| EditedFile {
            path: path.into(),
            before: before.map(|text| Bytes(text.into())),
            after: Bytes(after.into()),
            cells: Vec::new(),
            provides: Vec::new(),
        };
        sweep.record.patched.truncate(1);
        sweep.record.patched[0].patch.files =
            vec![file(script, Some(before), after), file("fixes.py", None, FIXES)];
        sweep
    }

    fn path(&self, name: &str) -> PathBuf {
        self.project.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path(name)).ok()
    }

    /// Gives the number of files that changed.
    fn apply(&self) -> Result<usize> {
        let changes = changes(&self.record, self.project.path(), &self.record.patched[0].patch.files)?;
        write(&changes).map(|()| changes.len())
    }

    fn undo(&self) -> Result<usize> {
        let applied = find_applied(&self.record, &self.path("out"), self.project.path())?;
        let changes = applied.map(|applied| applied.changes).unwrap_or_default();
        write(&changes).map(|()| changes.len())
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        let before = [self.read("train.py"), self.read("fixes.py")];
        let said = format!("{:#}", self.apply().unwrap_err());
        assert!(said.contains(cause), "{said}");
        assert_eq!([self.read("train.py"), self.read("fixes.py")], before);
    }
}

#[test]
fn a_patch_adds_its_file_once_and_undoing_removes_it() {
    let sweep = Sweep::new();
    assert_eq!([sweep.undo().unwrap(), sweep.apply().unwrap(), sweep.apply().unwrap()], [0, 2, 0]);
    assert_eq!([sweep.read("train.py").unwrap(), sweep.read("fixes.py").unwrap()], [PATCHED, FIXES]);
    let mode = |name| sweep.path(name).metadata().unwrap().permissions().mode();
    assert_eq!(mode("fixes.py"), mode("data.py"));
    assert_eq!([sweep.undo().unwrap(), sweep.undo().unwrap()], [2, 0]);
    assert_eq!([sweep.read("train.py"), sweep.read("fixes.py")], [Some(TRAIN.into()), None]);
}

#[test]
fn an_edit_to_any_file_that_was_checked_is_refused() {
    for (name, text) in [("train.py", "pass\n"), ("data.py", "noise = 0.1\n"), ("cfg.yaml", "rate: 2\n")] {
        let sweep = Sweep::new();
        sweep.write(name, text);
        sweep.assert_refused(&format!("{name} has changed since the sweep, so the patch is not proven"));
        fs::remove_file(sweep.path(name)).unwrap();
        sweep.assert_refused(name);
    }
}

#[test]
fn an_edit_during_the_sweep_is_refused_although_the_patch_fits_the_new_code() {
    let mut sweep = Sweep::new();
    let checked = Checksum::of(Path::new("train.py"), TRAIN.replace("learn", "fit").as_bytes());
    sweep.record.environment.sources.insert("train.py".into(), checked);
    sweep.assert_refused("train.py has changed");
}

#[test]
fn an_edit_that_the_sweep_ran_and_that_was_then_taken_back_is_refused() {
    let mut sweep = Sweep::new();
    let edited = Checksum::of(Path::new("data.py"), b"noise = 0.1\n");
    sweep.record.patched[0].outcome.as_mut().unwrap().sources.insert("data.py".into(), edited);
    sweep.assert_refused("data.py has changed");
}

#[test]
fn new_comments_and_other_files_do_not_matter_and_are_kept() {
    let sweep = Sweep::new();
    let commented = |text: &str| format!("# Mine.\n{}", text.replace("(batch)\n", "(batch)  # a step\n\n"));
    sweep.write("train.py", &commented(TRAIN));
    sweep.write("data.py", &format!("\n{DATA}# For now.\n"));
    sweep.write("plot.py", "draw()\n");
    assert_eq!([sweep.apply().unwrap(), sweep.apply().unwrap()], [2, 0]);
    assert_eq!(sweep.read("train.py").unwrap(), commented(PATCHED));
    assert_eq!((sweep.undo().unwrap(), sweep.read("train.py").unwrap()), (2, commented(TRAIN)));
}

#[test]
fn a_notebook_that_was_run_again_keeps_its_new_outputs() {
    let notebook = |code: &str, output: &str| {
        let cell = serde_json::json!({ "cell_type": "code", "outputs": [output], "source": [code] });
        serde_json::to_string_pretty(&serde_json::json!({ "cells": [cell] })).unwrap()
    };
    let sweep = Sweep::editing("a.ipynb", &notebook("slow()", "old"), &notebook("fast()", "old"));
    sweep.write("a.ipynb", &notebook("slow()", "new"));
    assert_eq!((sweep.apply().unwrap(), sweep.read("a.ipynb").unwrap()), (2, notebook("fast()", "new")));
}

#[test]
fn a_file_or_a_link_with_the_added_files_name_is_never_replaced() {
    let sweep = Sweep::new();
    sweep.write("fixes.py", "mine = 1\n");
    sweep.assert_refused("the patch adds fixes.py, but a different file has that name");
    fs::remove_file(sweep.path("fixes.py")).unwrap();
    std::os::unix::fs::symlink("absent.py", sweep.path("fixes.py")).unwrap();
    sweep.assert_refused("the patch adds fixes.py");
}

#[test]
fn no_file_is_added_if_another_cannot_be_written() {
    let sweep = Sweep::new();
    fs::set_permissions(sweep.path("train.py"), fs::Permissions::from_mode(0o444)).unwrap();
    sweep.assert_refused("cannot write train.py, so no file was changed: it is read-only");
}

#[test]
fn undoing_loses_no_edit_that_the_user_has_made_since() {
    for (name, text) in [("train.py", PATCHED), ("fixes.py", FIXES)] {
        let sweep = Sweep::new();
        sweep.apply().unwrap();
        sweep.write(name, &format!("{text}more()\n"));
        let said = sweep.undo().unwrap_err().to_string();
        assert!(said.contains(&format!("{name} has changed")) && said.contains("changes.patch"), "{said}");
        assert!(sweep.read("train.py").unwrap().starts_with(PATCHED) && sweep.read("fixes.py").is_some());
    }
}

#[test]
fn a_hard_link_stays_one_and_no_temporary_file_is_left() {
    let sweep = Sweep::new();
    fs::hard_link(sweep.path("train.py"), sweep.path("linked.py")).unwrap();
    // As a power loss would leave it.
    sweep.write(".train.py.autotune-new", "half");
    sweep.apply().unwrap();
    assert_eq!(sweep.read("linked.py").unwrap(), PATCHED);
    sweep.undo().unwrap();
    assert_eq!(sweep.read("linked.py").unwrap(), TRAIN);
    let names = fs::read_dir(sweep.project.path()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!names.into_iter().any(|name| name.to_string_lossy().starts_with('.')));
}
