//! What this machine lets a training job use.

pub mod cuda;
pub mod gpu;

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::platform;

pub const SHM_FIX: &str = "Enlarge it (`docker run --shm-size=8g` or `--ipc=host`; in Kubernetes, an emptyDir with \
                           `medium: Memory`), or lower num_workers, prefetch_factor or batch_size.";

/// The host's resources, as limited for this process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub os: String,
    pub cpu: Option<String>,
    /// After CPU affinity and cgroup quotas.
    pub cores: usize,
    /// After cgroup limits.
    pub memory_bytes: Option<u64>,
    /// Free space in `/dev/shm`, through which loader processes hand over batches.
    pub shm_bytes: Option<u64>,
    pub gpus: Vec<gpu::Gpu>,
    /// The NVIDIA driver's version.
    pub gpu_driver: Option<String>,
    /// Set where `cores` are only the share of one of several trials that run at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub slots: usize,
    pub of_cores: usize,
}

impl Machine {
    pub fn detect() -> Self {
        Self {
            os: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            cpu: platform::proc::cpu_name(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: memory_bytes(),
            shm_bytes: free_shm_bytes(),
            gpus: gpu::list(),
            gpu_driver: gpu::driver_version(),
            share: None,
        }
    }
}

pub fn free_shm_bytes() -> Option<u64> {
    rustix::fs::statvfs("/dev/shm").ok().map(|shm| shm.f_bavail * shm.f_frsize)
}

/// The most that this process and its children may have.
pub fn memory_bytes() -> Option<u64> {
    let own_groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    platform::total_memory_bytes()
        .into_iter()
        .chain(cgroup_memory(Path::new("/sys/fs/cgroup"), &own_groups))
        .min()
}

/// The tightest memory limit of this process's control group and those above it, version 1 or 2.
fn cgroup_memory(root: &Path, own_groups: &str) -> Option<u64> {
    let limits = own_groups.lines().filter_map(|line| {
        let (controller, group) = line.split_once(':')?.1.split_once(':')?;
        let file = match controller {
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let limit = |group: &Path| {
            fs::read_to_string(root.join(controller).join(group).join(file)).ok()?.trim().parse().ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_a_parent_group_counts() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("job/step")).unwrap();
        fs::write(root.path().join("job/step/memory.max"), "max\n").unwrap();
        assert_eq!(cgroup_memory(root.path(), "0::/job/step\n"), None);
        fs::write(root.path().join("job/memory.max"), "4096\n").unwrap();
        assert_eq!(cgroup_memory(root.path(), "0::/job/step\n"), Some(4096));
    }
}
