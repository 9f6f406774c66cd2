//! The caches that trials write directly, so that nothing is downloaded or compiled twice.
//!
//! A variable such as `HF_HOME` often names a general folder, which also holds checkpoints. Such a
//! folder is protected like any other. Downloads into it are then shared as part of the first
//! trial's set-up, and compilers are sent to a folder that lasts as long as the sweep.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::cache_layout::{Owner, has_cache_name, is_cache};
use crate::workload::Script;

const INDUCTOR: &str = "TORCHINDUCTOR_CACHE_DIR";
/// In the home folder these are caches whatever they hold, unless a link leads elsewhere.
const STANDARD: [&str; 6] =
    [".cache/torch", ".cache/torch_extensions", ".cache/huggingface", ".cache/uv", ".triton", ".nv"];

pub struct Caches {
    pub folders: Vec<PathBuf>,
    /// The variables that send the compilers to some of those folders.
    pub variables: Vec<(&'static str, OsString)>,
    /// Further variables, for programs that can write under an overlay but not to redirected files.
    pub variables_without_overlay: Vec<(&'static str, OsString)>,
}

/// Where a script's libraries look for their caches.
struct Places<'a> {
    script: &'a Script,
    project: &'a Path,
    home: PathBuf,
}

impl Caches {
    pub fn find(project: &Path, script: &Script, scratch: &Path) -> io::Result<Self> {
        let home = script.variable("HOME").map(PathBuf::from).unwrap_or_default();
        let places = Places { script, project, home: home.canonicalize().unwrap_or(home) };
        let temporary = scratch.join("compiled");
        fs::create_dir_all(&temporary)?;
        let standard = STANDARD.iter().map(|name| places.home.join(name));
        let standard = standard.filter(|folder| places.usable(folder).as_ref() == Some(folder));
        let folders = standard.chain([temporary.clone()]).collect();
        let mut caches = Self { folders, variables: Vec::new(), variables_without_overlay: Vec::new() };
        caches.add_downloads(&places, &temporary);
        caches.add_compilers(&places, &temporary);
        caches.add(&places, &places.of("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps".into()), &[Owner::Mps]);
        Ok(caches)
    }

    fn add_downloads(&mut self, places: &Places, temporary: &Path) {
        let torch = places.of("TORCH_HOME", places.cache_home().join("torch"));
        let hugging_face = places.of("HF_HOME", places.cache_home().join("huggingface"));
        for parent in [&torch, &hugging_face].into_iter().filter_map(|folder| places.usable(folder)) {
            if has_cache_name(&parent) {
                // The folder is made now, so that a first download is still there for the real run.
                let _ = fs::create_dir(parent.join("hub"));
            }
        }
        let (torch_hub, hub) = (torch.join("hub"), places.of("HF_HUB_CACHE", hugging_face.join("hub")));
        self.add(places, &torch_hub, &[Owner::TorchHub, Owner::HuggingFaceHub]);
        if !self.add(places, &hub, &[Owner::HuggingFaceHub]) {
            // Hugging Face's compiled downloader would miss the redirected files.
            self.variables_without_overlay.push(("HF_HUB_DISABLE_XET", "1".into()));
        }
        self.add(places, &places.of("HF_DATASETS_CACHE", hugging_face.join("datasets")), &[Owner::Datasets]);
        for (name, usual, owner) in [
            ("HF_MODULES_CACHE", hugging_face.join("modules"), Owner::HuggingFaceModules),
            ("HF_XET_CACHE", hugging_face.join("xet"), Owner::Xet),
            ("UV_CACHE_DIR", places.cache_home().join("uv"), Owner::Uv),
        ] {
            if !self.add(places, &places.of(name, usual), &[owner]) {
                self.variables_without_overlay.push((name, temporary.join(name).into()));
            }
        }
    }

    /// Compilers mostly run after the first step, when a trial's files are no longer shared, and
    /// they do not see Python's redirected files. So each needs a cache that is written directly.
    fn add_compilers(&mut self, places: &Places, temporary: &Path) {
        let inductor = self.add_inductor(places).unwrap_or_else(|| temporary.join("inductor"));
        let triton = places.of("TRITON_HOME", places.home.clone()).join(".triton/cache");
        let (extensions, cuda) =
            (places.cache_home().join("torch_extensions"), places.home.join(".nv/ComputeCache"));
        for (name, usual, owner, replacement) in [
            // Inductor chooses this folder too, for the first card, unless the variable is set.
            ("TRITON_CACHE_DIR", triton, Owner::Triton, inductor.join("triton/0")),
            ("TORCH_EXTENSIONS_DIR", extensions, Owner::Extensions, temporary.join("extensions")),
            ("CUDA_CACHE_PATH", cuda, Owner::Cuda, temporary.join("cuda")),
        ] {
            if !self.add(places, &places.of(name, usual), &[owner]) {
                self.variables.push((name, replacement.into()));
            }
        }
        self.variables.push((INDUCTOR, inductor.into()));
    }

    /// The cache where torch keeps it, so that the real run finds what the trials compiled.
    fn add_inductor(&mut self, places: &Places) -> Option<PathBuf> {
        let user = ["LOGNAME", "USER"].into_iter().find_map(|name| places.variable(name));
        let user = user.unwrap_or_else(|| places.home.file_name().unwrap_or_default().to_owned());
        let usual = std::env::temp_dir().join(format!("torchinductor_{}", user.to_string_lossy()));
        let folder = places.of(INDUCTOR, usual.clone());
        if has_cache_name(&folder) && places.is_allowed(&folder) {
            fs::create_dir_all(&folder).ok()?;
        }
        let real = places.usable(&folder)?;
        if folder == usual && !usual.is_symlink() {
            self.folders.push(real.clone());
        }
        self.add(places, &real, &[Owner::Inductor]).then_some(real)
    }

    /// Says whether `folder` is written directly from now on.
    fn add(&mut self, places: &Places, folder: &Path, owners: &[Owner]) -> bool {
        let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        if self.folders.iter().any(|known| real.starts_with(known)) {
            return true;
        }
        let found = places.usable(folder).filter(|folder| is_cache(folder, owners));
        found.map(|folder| self.folders.push(folder)).is_some()
    }
}

impl Places<'_> {
    fn variable(&self, name: &str) -> Option<OsString> {
        self.script.variable(name).filter(|value| !value.is_empty())
    }

    /// The folder that the variable names, or else the `usual` one.
    fn of(&self, name: &str, usual: PathBuf) -> PathBuf {
        self.variable(name).map(PathBuf::from).map_or(usual, |folder| match folder.strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => self.project.join(folder),
        })
    }

    fn cache_home(&self) -> PathBuf {
        self.of("XDG_CACHE_HOME", self.home.join(".cache"))
    }

    /// The folder without links, if it exists and is allowed.
    fn usable(&self, folder: &Path) -> Option<PathBuf> {
        folder.canonicalize().ok().filter(|folder| self.is_allowed(folder))
    }

    /// Nothing in the project is written directly, nor a folder that holds the project or the home.
    fn is_allowed(&self, folder: &Path) -> bool {
        let in_project = folder.starts_with(self.project) && !self.home.starts_with(self.project);
        let holds_either = self.project.starts_with(folder) || self.home.starts_with(folder);
        !in_project && !holds_either && folder.to_str().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The folders under `me` that are written directly, given the files there and one variable.
    fn written_directly(variable: &str, value: &str, files: &[&str]) -> Vec<String> {
        let top = tempfile::tempdir().unwrap();
        let path = |name: &str| top.path().canonicalize().unwrap().join(name);
        for file in ["project/train.py", "home/.profile"].iter().chain(files) {
            fs::create_dir_all(path(file).parent().unwrap()).unwrap();
            fs::write(path(file), "").unwrap();
        }
        fs::create_dir_all(path(value)).unwrap();
        let env = [(variable, value), ("HOME", "home")];
        let env = env.map(|(name, value)| (name.to_owned(), path(value).display().to_string()));
        let script =
            Script { command: Vec::new(), env: env.into(), folder: path("project"), ..Script::default() };
        let caches = Caches::find(&script.folder, &script, &path("scratch")).unwrap();
        let found = caches.folders.iter().filter(|folder| folder.starts_with(path("me")));
        found.map(|folder| folder.strip_prefix(path("")).unwrap().display().to_string()).collect()
    }

    #[test]
    fn a_general_folder_is_never_written_directly() {
        let variables = "HF_HOME TORCH_HOME HF_HUB_CACHE HF_DATASETS_CACHE HF_MODULES_CACHE HF_XET_CACHE \
            XDG_CACHE_HOME TRITON_HOME TRITON_CACHE_DIR TORCHINDUCTOR_CACHE_DIR TORCH_EXTENSIONS_DIR \
            UV_CACHE_DIR CUDA_CACHE_PATH CUDA_MPS_PIPE_DIRECTORY";
        let layouts: [(&str, &[&str]); 5] = [
            ("me", &[]),
            ("me", &["me/last.pt", "me/checkpoints/last.pt"]),
            ("me", &["me/models--a--b/refs/main"]),
            ("me", &["me/datasets/cats/train/1.jpg", "me/hub/notes.txt", "me/torch/setup.py", "me/uv/a.csv"]),
            ("me/cache", &["me/cache/checkpoints/last.pt", "me/cache/hub/last.pt"]),
        ];
        for variable in variables.split(' ') {
            for (value, files) in layouts {
                assert_eq!(written_directly(variable, value, files), [""; 0], "{variable} with {files:?}");
            }
        }
    }

    #[test]
    fn a_real_cache_is_written_directly_even_beside_checkpoints() {
        let kernel = format!("me/triton/{}/kernel.cubin", "A".repeat(52));
        for (variable, value, file, expected) in [
            ("HF_HOME", "me", "me/hub/models--a--b/refs/main", "me/hub"),
            ("HF_HOME", "me", "me/datasets/squad/plain_text/0.0.0/7b/train.arrow", "me/datasets"),
            ("HF_HOME", "me/hf", "me/hf/token", "me/hf/hub"),
            ("TORCH_HOME", "me", "me/hub/checkpoints/resnet18.pth", "me/hub"),
            ("HF_HUB_CACHE", "me/hf-models", "me/hf-models/.locks/a", "me/hf-models"),
            ("XDG_CACHE_HOME", "me", "me/uv/wheels-v5/a", "me/uv"),
            ("TRITON_CACHE_DIR", "me/triton", &kernel, "me/triton"),
            ("TORCHINDUCTOR_CACHE_DIR", "me/inductor", "me/inductor/fxgraph/a", "me/inductor"),
            ("CUDA_CACHE_PATH", "me/cuda_cache", "me/cuda_cache/index", "me/cuda_cache"),
        ] {
            assert_eq!(written_directly(variable, value, &["me/last.pt", file]), [expected], "{variable}");
        }
    }
}
