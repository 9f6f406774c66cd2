//! The phrases by which errors of PyTorch, Python, Slurm and the system are recognised in their output.
//!
//! Those programs give no codes, so their text has to be matched, and all of that is done from here.
//! For autotune's own messages, pass a code instead.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KnownError {
    /// `/dev/shm` has no room for a batch.
    SharedMemoryFull,
    /// A write failed for lack of space, on a disk or in `/dev/shm`.
    NoSpace,
    /// The traceback passes through code that uses `/dev/shm`.
    UsingSharedMemory,
    /// A spawned worker ran the training code of a script that has no `__main__` guard.
    SpawnedWithoutGuard,
    /// The traceback passes through the code that spawns a worker.
    SpawningWorker,
    NotPickled,
    /// Python, the DataLoader or torchrun says that SIGINT, SIGTERM or SIGHUP has ended a process.
    StopSignal,
    /// A loader worker has ended and given no reason, as it does on SIGINT. Fetching its last batch may
    /// then fail with any error of a socket or a file.
    WorkerLeft,
    NoTorch,
    PermissionDenied,
    /// The phrase is cut so that it matches both `FileExistsError` and `already exists`.
    AlreadyExists,
    /// Something that works on the real disk but not on an overlay.
    OverlayLimit,
    /// The dynamic loader of Linux or macOS finds a library missing, or of another version.
    WrongLibrary,
    NoCudaBuild,
    NoDriver,
    DriverTooOld,
    /// This build of PyTorch has no code for the card.
    NoKernelImage,
    NoVisibleGpu,
    /// libtorch has no memory left. cuBLAS, cuFFT and cuDNN 8 say `ALLOC_FAILED`, cuDNN 9 `ALLOCATION_FAILED`.
    OutOfMemory,
    /// libtorch lacks an operation for this type or device.
    Unsupported,
    SlurmOutOfMemory,
    /// Slurm rejects the value by which a trial is kept from submitting jobs.
    SlurmInvalidDelay,
    TracebackStart,
    /// The CUDA driver's own lines follow, which have no fixed form.
    DriverLogStart,
    /// The start of a line that PyTorch adds below an error, whatever its cause.
    GenericAdvice,
}

impl KnownError {
    /// Any one of these shows the error.
    fn phrases(self) -> &'static [&'static str] {
        match self {
            Self::SharedMemoryFull => &[
                "bus error encountered in worker",
                "unable to allocate shared memory(shm)",
                "unable to write to file </torch_",
            ],
            Self::NoSpace => &[
                "No space left on device",
                "Disk quota exceeded",
                "database or disk is full",
                "PytorchStreamWriter failed writing file",
            ],
            Self::UsingSharedMemory => &["/dev/shm", "SemLock", "shared memory"],
            Self::SpawnedWithoutGuard => &["has finished its bootstrapping phase"],
            Self::SpawningWorker => &["popen_spawn", "popen_forkserver", "multiprocessing/spawn.py"],
            Self::NotPickled => {
                &["Can't pickle", "cannot pickle", "Can't get local object", "Can't get attribute"]
            }
            Self::StopSignal => &[
                "KeyboardInterrupt",
                "is killed by signal: Terminated",
                "is killed by signal: Hangup",
                "SignalException",
            ],
            Self::WorkerLeft => &["exited unexpectedly", "in rebuild_storage_"],
            Self::NoTorch => &["No module named 'torch'"],
            Self::PermissionDenied => &["Permission denied"],
            Self::AlreadyExists => &["xists"],
            Self::OverlayLimit => &[
                "Read-only file system",
                "Value too large for defined",
                "Invalid cross-device link",
                "Too many levels of symbolic",
            ],
            Self::WrongLibrary => {
                &["loading shared libraries", "undefined symbol", "not found (required by", "dyld"]
            }
            Self::NoCudaBuild => &["without CUDA"],
            Self::NoDriver => &["no NVIDIA driver"],
            Self::DriverTooOld => &["too old"],
            Self::NoKernelImage => &["no kernel image"],
            Self::NoVisibleGpu => &["No CUDA GPUs"],
            Self::OutOfMemory => &[
                "out of memory",
                "out_of_memory",
                "can't allocate memory",
                "cannot allocate memory",
                "bad_alloc",
                "alloc_failed",
                "allocation_failed",
            ],
            Self::Unsupported => &["not implemented for", "not supported", "does not support"],
            Self::SlurmOutOfMemory => &["memory limit", "out of memory", "oom-kill", "oom_kill"],
            Self::SlurmInvalidDelay => &["Invalid --delay-boot"],
            Self::TracebackStart => &["Traceback (most recent call last)"],
            Self::DriverLogStart => &["The CUDA driver logged these messages"],
            Self::GenericAdvice => &[
                "Search for `cuda",
                "CUDA kernel errors might be asynchronously reported",
                "For debugging consider passing CUDA_LAUNCH_BLOCKING",
                "Compile with `TORCH_USE_CUDA_DSA`",
                "Device-side assertion",
                "Exception raised from ",
                "frame #",
                "<omitting python frames>",
                "Set TORCHDYNAMO_VERBOSE",
            ],
        }
    }

    /// The first of this error's phrases that `text` contains.
    pub fn find_in(self, text: &str) -> Option<&'static str> {
        // These phrases come from many libraries or versions, which differ in their capitals.
        let ignores_case = matches!(self, Self::OutOfMemory | Self::Unsupported | Self::SlurmOutOfMemory);
        let lowered = ignores_case.then(|| text.to_lowercase());
        self.phrases().iter().copied().find(|phrase| lowered.as_deref().unwrap_or(text).contains(phrase))
    }

    pub fn is_in(self, text: &str) -> bool {
        self.find_in(text).is_some()
    }

    pub fn starts(self, line: &str) -> bool {
        self.phrases().iter().any(|phrase| line.starts_with(phrase))
    }
}

#[cfg(test)]
mod tests;
