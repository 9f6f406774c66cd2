//! The caches that trials write directly, so that nothing is downloaded or compiled twice.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::workload::Script;

const INDUCTOR: &str = "TORCHINDUCTOR_CACHE_DIR";
/// Used only if they exist: the variable that moves each, and its usual place.
const OPTIONAL: [(&str, &str); 6] = [
    ("TORCH_HOME", ".cache/torch"),
    ("HF_HOME", ".cache/huggingface"),
    ("HF_HUB_CACHE", ".cache/huggingface/hub"),
    ("HF_DATASETS_CACHE", ".cache/huggingface/datasets"),
    ("UV_CACHE_DIR", ".cache/uv"),
    ("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"),
];

pub struct Caches {
    pub folders: Vec<PathBuf>,
    /// They send the compilers to some of those folders.
    pub variables: Vec<(&'static str, PathBuf)>,
}

impl Caches {
    /// Compilers and the dynamic loader do not see Python's redirected files. So a compile cache
    /// that is missing, or that lies in the `project`, gets a replacement that is really on disk.
    pub fn find(project: &Path, script: &Script, scratch: &Path) -> io::Result<Self> {
        let variable = |name: &str| script.variable(name).filter(|value| !value.is_empty());
        let named = |name: &str| variable(name).map(|folder| project.join(folder));
        let home = variable("HOME").map(PathBuf::from).unwrap_or_default();
        let cache_home = variable("XDG_CACHE_HOME").map_or_else(|| home.join(".cache"), PathBuf::from);
        let usable = |folder: &PathBuf| {
            let in_project = folder.starts_with(project) && !home.starts_with(project);
            !in_project
                && !project.starts_with(folder)
                && !home.starts_with(folder)
                && folder.to_str().is_some()
        };
        let existing =
            |name: &str, usual: PathBuf| named(name).unwrap_or(usual).canonicalize().ok().filter(usable);
        let optional = OPTIONAL.iter().filter_map(|(name, usual)| {
            let in_cache_home = usual.strip_prefix(".cache/").map(|name| cache_home.join(name));
            existing(name, in_cache_home.unwrap_or_else(|| home.join(usual)))
        });
        let mut folders: Vec<PathBuf> = optional.collect();

        // Where torch keeps it, so that the real run finds what the trials compiled.
        let user = ["LOGNAME", "USER"].into_iter().find_map(variable);
        let user = user.unwrap_or_else(|| home.file_name().unwrap_or_default().to_owned());
        let inductor = named(INDUCTOR).unwrap_or_else(|| {
            std::env::temp_dir().join(format!("torchinductor_{}", user.to_string_lossy()))
        });
        let temporary = scratch.join("compiled");
        fs::create_dir_all(&temporary)?;
        let inductor = Some(inductor)
            .filter(|folder| usable(folder) && fs::create_dir_all(folder).is_ok())
            .and_then(|folder| folder.canonicalize().ok())
            .unwrap_or_else(|| temporary.join("inductor"));

        let triton_home = named("TRITON_HOME").unwrap_or_else(|| home.clone());
        let mut variables = vec![(INDUCTOR, inductor.clone())];
        for (name, usual, replacement) in [
            // Inductor chooses this folder too, for the first card, unless the variable is set.
            ("TRITON_CACHE_DIR", triton_home.join(".triton"), inductor.join("triton/0")),
            ("TORCH_EXTENSIONS_DIR", cache_home.join("torch_extensions"), temporary.join("extensions")),
            ("CUDA_CACHE_PATH", home.join(".nv"), temporary.join("cuda")),
        ] {
            match existing(name, usual) {
                Some(folder) => folders.push(folder),
                None => variables.push((name, replacement)),
            }
        }
        folders.extend((!inductor.starts_with(&temporary)).then_some(inductor));
        folders.push(temporary);
        Ok(Self { folders, variables })
    }
}
