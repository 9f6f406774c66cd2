//! What this machine lets a training job use.

pub mod gpu;
pub mod memory;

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
    #[serde(default)]
    pub cpu_has_bf16: bool,
    /// The cores that CPU affinity and cgroup quotas leave.
    pub cores: usize,
    /// The memory that cgroup limits leave.
    pub memory_bytes: Option<u64>,
    /// Free space in `/dev/shm`, through which loader processes hand over batches.
    pub shm_bytes: Option<u64>,
    pub gpus: Vec<gpu::Gpu>,
    /// The NVIDIA driver's version.
    pub gpu_driver: Option<String>,
    /// How the machine is divided, if `cores` are the share of one of several trials that run at once.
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
            cpu_has_bf16: platform::proc::cpu_has_bf16().unwrap_or(false),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: memory::memory_bytes(),
            shm_bytes: free_shm_bytes(),
            gpus: gpu::list(),
            gpu_driver: gpu::driver_version(),
            share: None,
        }
    }
}

pub fn free_shm_bytes() -> Option<u64> {
    crate::platform::files::free_space("/dev/shm".as_ref()).map(|shm| shm.bytes)
}
