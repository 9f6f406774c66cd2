//! Safe calls into `cuda.cpp`: cards, allocator statistics, streams and graphs.

use std::ffi::{CStr, c_int, c_void};

use anyhow::Result;

use super::{Status, check};

unsafe extern "C" {
    safe fn autotune_cuda_count(count: &mut c_int) -> Status;
    safe fn autotune_cuda_peak_bytes(reserved: &mut u64, allocated: &mut u64) -> Status;
    safe fn autotune_cuda_limit_lead(steps: usize) -> Status;
    safe fn autotune_cuda_leave_default_stream() -> Status;
    safe fn autotune_graph_begin(graph: &mut *mut c_void) -> Status;
    fn autotune_cuda_select(
        index: c_int,
        name: *mut u8,
        capacity: usize,
        uuid: &mut [u8; 16],
        memory_bytes: &mut u64,
    ) -> Status;
    fn autotune_graph_end(graph: *mut c_void) -> Status;
    fn autotune_graph_replay(graph: *mut c_void) -> Status;
}

/// The number of cards, or libtorch's reason why there is none.
pub fn count() -> Result<usize> {
    let mut count = 0;
    check(autotune_cuda_count(&mut count))?;
    Ok(count.try_into()?)
}

/// Makes a card this thread's current one, and returns its name, its UUID and its memory in bytes.
pub fn select(index: usize) -> Result<(String, u128, u64)> {
    let (mut name, mut uuid, mut memory_bytes) = ([0; 256], [0; 16], 0);
    let index = index.try_into()?;
    // SAFETY: no more than `name.len()` bytes are written.
    check(unsafe {
        autotune_cuda_select(index, name.as_mut_ptr(), name.len(), &mut uuid, &mut memory_bytes)
    })?;
    Ok((
        CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned(),
        u128::from_be_bytes(uuid),
        memory_bytes,
    ))
}

/// The most that the caching allocator has reserved on the current card, and the most that tensors held.
pub fn peak_bytes() -> Result<(u64, u64)> {
    let (mut reserved, mut allocated) = (0, 0);
    check(autotune_cuda_peak_bytes(&mut reserved, &mut allocated))?;
    Ok((reserved, allocated))
}

/// Marks the end of a step, and waits until no more than `steps` marked steps are unfinished.
pub fn limit_lead(steps: usize) -> Result<()> {
    check(autotune_cuda_limit_lead(steps))
}

/// Moves this thread to another stream, since the default one cannot be captured.
pub fn leave_default_stream() -> Result<()> {
    check(autotune_cuda_leave_default_stream())
}

/// Recorded kernel launches. It is never freed, as a process runs one trial.
pub struct Graph(*mut c_void);

impl Graph {
    /// Records the kernels that `body` launches, without running them.
    pub fn capture<T>(body: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        let mut graph = std::ptr::null_mut();
        check(autotune_graph_begin(&mut graph))?;
        let recorded = body();
        // SAFETY: the call above made `graph`.
        let ended = check(unsafe { autotune_graph_end(graph) });
        // The body's error is the cause, such as a lack of memory.
        let recorded = recorded?;
        ended?;
        Ok((Self(graph), recorded))
    }

    pub fn replay(&self) -> Result<()> {
        // SAFETY: `capture` made the graph, and nothing frees it.
        check(unsafe { autotune_graph_replay(self.0) })
    }
}
