//! Reads processes and the machine from Linux's `/proc`. What cannot be read is `None` or empty.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use procfs::process::{ClearRefs, MMPermissions, MMapPath, MemoryMap, Process, Task};
use procfs::{CpuInfo, Current, FromRead, MemoryPressure};

use super::{Invocation, ProcessMemory, ProportionalMemory};

fn process(pid: u32) -> Option<Process> {
    Process::new(pid.cast_signed()).ok()
}

fn main_thread(pid: u32) -> Option<Task> {
    process(pid)?.task_main_thread().ok()
}

pub fn cpu_name() -> Option<String> {
    CpuInfo::current().ok()?.model_name(0).map(String::from)
}

/// The machine's cores, whether or not this process may use them.
pub fn online_cores() -> Option<usize> {
    Some(CpuInfo::current().ok()?.num_cores())
}

/// The time for which some task has waited for memory, in microseconds.
pub fn memory_stall_us() -> Option<u64> {
    // In a container, the first file is about the container and the second about the whole host.
    let mut files = ["/sys/fs/cgroup/memory.pressure", "/proc/pressure/memory"].into_iter();
    files.find_map(|file| Some(MemoryPressure::from_file(file).ok()?.some.total))
}

/// The pages swapped in and out since the machine started.
pub fn swapped_pages() -> Option<u64> {
    let counters = procfs::vmstat().ok()?;
    (counters.get("pswpin")? + counters.get("pswpout")?).try_into().ok()
}

pub fn children(pid: u32) -> Vec<u32> {
    let tasks = process(pid).and_then(|process| process.tasks().ok());
    tasks.into_iter().flatten().flatten().flat_map(|task| task.children().unwrap_or_default()).collect()
}

/// The CPU time of a process and of the children that it has waited for, in clock ticks.
pub fn process_ticks(pid: u32) -> Option<u64> {
    let stat = process(pid)?.stat().ok()?;
    (stat.utime + stat.stime).checked_add_signed(stat.cutime + stat.cstime)
}

pub fn main_thread_ticks(pid: u32) -> Option<u64> {
    main_thread(pid)?.stat().ok().map(|stat| stat.utime + stat.stime)
}

/// The time that the main thread has run or has waited for a core.
pub fn main_thread_awake_ns(pid: u32) -> Option<u64> {
    let times = main_thread(pid)?.schedstat().ok()?;
    // A kernel that keeps no scheduler statistics writes zeros.
    Some(times.sum_exec_runtime + times.run_delay).filter(|&sum| sum > 0)
}

/// Makes [`ProcessMemory::peak_resident`] start again from what the process holds now.
pub fn reset_peak_memory(pid: u32) {
    // Without the right to do so, the peak stays too high, which errs on the safe side.
    let _ = process(pid).map(|process| process.clear_refs(ClearRefs::PeakRSS));
}

pub fn memory(pid: u32) -> Option<ProcessMemory> {
    memory_of(&process(pid)?)
}

/// Sandboxes such as gVisor keep no peak.
fn memory_of(process: &Process) -> Option<ProcessMemory> {
    let (pages, page_bytes) = (process.statm().ok()?, procfs::page_size());
    let resident = pages.resident * page_bytes;
    let peak_kilobytes = process.status().ok().and_then(|status| status.vmhwm);
    Some(ProcessMemory {
        resident,
        peak_resident: peak_kilobytes.map_or(resident, |kilobytes| 1024 * kilobytes),
        anonymous: pages.resident.saturating_sub(pages.shared) * page_bytes,
    })
}

pub fn proportional_memory(pid: u32) -> Option<ProportionalMemory> {
    proportional_memory_of(&process(pid)?)
}

/// gVisor and older kernels have only the list of mappings, and not their totals.
fn proportional_memory_of(process: &Process) -> Option<ProportionalMemory> {
    let maps =
        process.smaps_rollup().map(|totals| totals.memory_map_rollup).or_else(|_| process.smaps()).ok()?;
    let bytes = |key: &str| maps.iter().filter_map(|map| map.extension.map.get(key)).sum::<u64>();
    (maps.len() > 0).then(|| ProportionalMemory {
        resident: bytes("Pss"),
        mapped_files: bytes("Pss_File"),
        swapped: bytes("SwapPss"),
    })
}

/// The files in `folder` that some running program has mapped as shared, writable memory.
pub fn shared_mappings(folder: &Path) -> BTreeSet<PathBuf> {
    let shared = MMPermissions::SHARED | MMPermissions::WRITE;
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    let file = |map: MemoryMap| match map.pathname {
        MMapPath::Path(path) if map.perms.contains(shared) && path.starts_with(folder) => {
            // A process with other mounts may have another file of that name.
            path.metadata().is_ok_and(|about| about.ino() == map.inode).then_some(path)
        }
        _ => None,
    };
    all.filter_map(|process| process.maps().ok()).flatten().filter_map(file).collect()
}

/// The processes of a process group that have loaded a file with `library` in its path.
pub fn processes_using(group: u32, library: &str) -> Vec<Invocation> {
    let in_group = |process: &Process| process.stat().is_ok_and(|stat| stat.pgrp == group.cast_signed());
    let is_library =
        |path: &MMapPath| matches!(path, MMapPath::Path(path) if path.to_string_lossy().contains(library));
    let has_loaded =
        |process: &Process| process.maps().is_ok_and(|maps| maps.iter().any(|map| is_library(&map.pathname)));
    let invocation = |process: Process| Invocation {
        arguments: process.cmdline().unwrap_or_default(),
        variables: process.environ().unwrap_or_default(),
    };
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    all.filter(in_group).filter(has_loaded).map(invocation).collect()
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn memory_is_in_bytes() {
        let filled = std::hint::black_box(vec![1u8; 64 << 20]);
        let (own, shared) =
            (memory(std::process::id()).unwrap(), proportional_memory(std::process::id()).unwrap());
        for bytes in [own.resident, own.peak_resident, own.anonymous, shared.resident] {
            assert!((filled.len() as u64..32 << 30).contains(&bytes), "{bytes}");
        }
    }

    #[test]
    fn memory_is_read_in_a_sandbox_with_no_peak_and_no_totals() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("7");
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("statm"), "900 300 0 0 0 0 0\n").unwrap();
        let mapping = "00400000-00500000 rw-p 00000000 00:00 0 \nRss: 40 kB\nPss: 40 kB\n";
        std::fs::write(folder.join("smaps"), mapping.repeat(2)).unwrap();
        let process = Process::new_with_root(folder).unwrap();
        assert_eq!(memory_of(&process).unwrap().peak_resident, 300 * procfs::page_size());
        assert_eq!(proportional_memory_of(&process).unwrap().resident, 80 << 10);
    }

    #[test]
    fn a_child_is_found_with_its_arguments() {
        let mut child =
            Command::new("cat").arg("-").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        // Once it has echoed a byte, it has finished starting.
        rustix::io::write(child.stdin.as_ref().unwrap(), b"x").unwrap();
        rustix::io::read(child.stdout.as_ref().unwrap(), &mut [0]).unwrap();
        assert!(children(std::process::id()).contains(&child.id()));
        assert!(process_ticks(child.id()).is_some() && main_thread_ticks(child.id()).is_some());
        let group = rustix::process::getpgrp().as_raw_pid().cast_unsigned();
        assert!(processes_using(group, "/").iter().any(|found| found.arguments == ["cat", "-"]));
        assert!(processes_using(group, "no such library").is_empty());
        child.wait().unwrap();
    }
}
