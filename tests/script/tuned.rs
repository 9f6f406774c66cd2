//! Projects with a finished sweep of `tells.py`, which is measured only once for all of them.

use std::fs;
use std::sync::LazyLock;

use crate::project::Project;

pub const TELLS: &str = include_str!("../scripts/tells.py");
pub const TUNE: &str = "tune --strategy grid --out out --knob num_workers=0 -- python3 tells.py";
const FOLDER: &str = "@PROJECT@";

static JOURNAL: LazyLock<String> = LazyLock::new(|| {
    let project = Project::new();
    project.write("project/tells.py", TELLS);
    project.measure(project.autotune().args(TUNE.split(' ')));
    journal(&project, "project/out").replace(&real_path(&project, "project"), FOLDER)
});

pub fn tuned_project() -> Project {
    let project = Project::new();
    project.write("project/tells.py", TELLS);
    project.write("project/out/journal.jsonl", &JOURNAL.replace(FOLDER, &real_path(&project, "project")));
    project
}

pub fn journal(project: &Project, out: &str) -> String {
    fs::read_to_string(project.path(out).join("journal.jsonl")).unwrap()
}

/// A path as `autotune` prints it.
pub fn real_path(project: &Project, name: &str) -> String {
    project.path("").canonicalize().unwrap().join(name).display().to_string()
}
