//! The files whose change makes a workload's results stale, and their checksums.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Script, Workload, notebook, python_code};
use crate::space::Config;
use crate::text;

/// Checksums by path. A script's paths start at its folder, so that they hold when the project is moved.
/// Only a file elsewhere that the command names by an absolute path keeps that path.
pub type Checksums = BTreeMap<String, Checksum>;

const SCRIPT_ENDINGS: [&str; 4] = [".py", ".sh", ".yaml", ".yml"];
/// A word with such an ending may as well name an output, so it counts only once it has been read.
const OTHER_ENDINGS: [&str; 7] = [".toml", ".json", ".jsonnet", ".ini", ".cfg", ".conf", ".gin"];

/// A file's checksums. Only a notebook's code cells count, since Jupyter rewrites the outputs in each run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub content: u32,
    /// The checksum without the comments and blank lines of a Python file.
    pub code: u32,
}

impl Checksum {
    /// The checksum for a version of a file that was replaced before it could be read.
    pub const UNKNOWN: Self = Self { content: u32::MAX, code: u32::MAX };

    pub fn read(file: &Path) -> Option<Self> {
        std::fs::read(file).ok().map(|content| Self::of(file, &content))
    }

    /// `file` tells by its ending what kind of content this is.
    pub fn of(file: &Path, content: &[u8]) -> Self {
        let cells = || notebook::code_cells_in(file, &text::decode(file, content).ok()?).ok();
        let cells = notebook::is_notebook(file).then(cells).flatten();
        let cells = cells.and_then(|cells| serde_json::to_vec(&cells).ok());
        let whole = crc32fast::hash(cells.as_deref().unwrap_or(content));
        let is_python = file.extension().is_some_and(|ending| ending == "py");
        let code = if is_python { crc32fast::hash(&python_code::without_comments(content)) } else { whole };
        Self { content: whole, code }
    }

    pub fn has_same_code(self, other: Self) -> bool {
        self.content == other.content || self.code == other.code
    }
}

impl Workload {
    /// The sources that are known without running anything.
    pub fn named_sources(&self) -> Checksums {
        let names = match self {
            Self::Native { .. } => Vec::new(),
            Self::Replay { table } => vec![table.display().to_string()],
            Self::Script(script) => {
                let modules = script.command.windows(2).filter(|pair| pair[0] == "-m");
                let modules = modules.map(|pair| pair[1].replace('.', "/") + ".py");
                let words = script.command.iter().cloned().chain(modules);
                words.filter(|word| ends_with(word, &SCRIPT_ENDINGS)).chain(script.named_notebook()).collect()
            }
        };
        let entry = |name: &String| Some((self.source_name(name), Checksum::read(&self.source_path(name))?));
        names.iter().filter_map(entry).collect()
    }

    /// Where a source is now.
    pub fn source_path(&self, name: &str) -> PathBuf {
        if let Self::Script(script) = self { script.folder.join(name) } else { name.into() }
    }

    /// The name of a source in [`Checksums`].
    pub fn source_name(&self, path: &str) -> String {
        let Self::Script(script) = self else { return path.to_owned() };
        let inside = [script.folder.as_path(), Path::new(".")].map(|top| Path::new(path).strip_prefix(top));
        inside.into_iter().flatten().next().map_or(path.to_owned(), |inside| inside.display().to_string())
    }
}

impl Script {
    /// The folders that count as the project: the command's own first, then those of the scripts and
    /// configuration files that it names. Relative folders start at the command's.
    pub fn source_folders(&self) -> Vec<PathBuf> {
        let values = self.command.iter().chain(self.env.values());
        let files = values.filter_map(|word| word.rsplit('=').next());
        let files = files.filter(|file| ends_with(file, &SCRIPT_ENDINGS) || ends_with(file, &OTHER_ENDINGS));
        let notebook = self.named_notebook();
        let files = files.chain(notebook.as_deref());
        let folders = files.filter_map(|file| Path::new(file).parent()).map(Path::to_owned);
        std::iter::once(PathBuf::new()).chain(folders).collect()
    }

    /// The notebook's path, with single braces where the command has them doubled.
    fn named_notebook(&self) -> Option<String> {
        self.filled(&Config::new()).0.notebook().map(|file| file.display().to_string())
    }
}

fn ends_with(word: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| word.ends_with(ending))
}
