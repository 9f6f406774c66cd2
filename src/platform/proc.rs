//! Reads processes and the machine from Linux's `/proc`. What cannot be read is `None` or empty, which on
//! another system is everything.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps, Schedstat, Stat, StatM, Status};
use procfs_core::{CpuInfo, FromRead, MemoryPressure, VmStat};

use super::files::entries;
use super::process::page_size;

/// The memory of one process, in bytes.
pub struct ProcessMemory {
    pub resident: u64,
    pub peak_resident: u64,
    /// The resident part that is not mapped from a file.
    pub anonymous: u64,
}

/// A process's memory in bytes, with each shared page divided among the processes that share it.
pub struct ProportionalMemory {
    pub resident: u64,
    /// The resident part that is mapped from files. It is 0 before Linux 5.3, which does not say.
    pub mapped_files: u64,
    pub swapped: u64,
}

/// How a process was started.
pub struct Invocation {
    pub arguments: Vec<String>,
    pub variables: HashMap<String, String>,
}

fn read<T: FromRead>(file: impl AsRef<Path>) -> Option<T> {
    T::from_file(file).ok()
}

pub fn cpu_name() -> Option<String> {
    read::<CpuInfo>("/proc/cpuinfo")?.model_name(0).map(String::from)
}

/// Without such instructions bf16 is emulated, and no faster than fp32.
pub fn cpu_has_bf16() -> Option<bool> {
    let info = read::<CpuInfo>("/proc/cpuinfo")?;
    // The second is ARM's name for the field.
    let flags = info.get_field(0, "flags").or(info.get_field(0, "Features"))?;
    Some(flags.split_whitespace().any(|flag| ["avx512_bf16", "amx_bf16", "bf16"].contains(&flag)))
}

/// The machine's cores, whether or not this process may use them.
pub fn online_cores() -> Option<usize> {
    Some(read::<CpuInfo>("/proc/cpuinfo")?.num_cores())
}

/// The time for which some task has waited for memory, in microseconds.
pub fn memory_stall_us() -> Option<u64> {
    // In a container, the first file is about the container and the second about the whole host.
    let mut files = ["/sys/fs/cgroup/memory.pressure", "/proc/pressure/memory"].into_iter();
    files.find_map(|file| Some(read::<MemoryPressure>(file)?.some.total))
}

/// The pages swapped in and out since the machine started.
pub fn swapped_pages() -> Option<u64> {
    let VmStat(counters) = read("/proc/vmstat")?;
    (counters.get("pswpin")? + counters.get("pswpout")?).try_into().ok()
}

pub fn children(pid: u32) -> Vec<u32> {
    let threads = entries(Path::new(&format!("/proc/{pid}/task")));
    let lists: Vec<_> = threads.flat_map(|thread| fs::read_to_string(thread.join("children"))).collect();
    lists.iter().flat_map(|list| list.split_whitespace()).flat_map(str::parse).collect()
}

/// The CPU time of a process and of the children that it has waited for, in clock ticks.
pub fn process_ticks(pid: u32) -> Option<u64> {
    let stat: Stat = read(format!("/proc/{pid}/stat"))?;
    (stat.utime + stat.stime).checked_add_signed(stat.cutime + stat.cstime)
}

pub fn main_thread_ticks(pid: u32) -> Option<u64> {
    read(format!("/proc/{pid}/task/{pid}/stat")).map(|stat: Stat| stat.utime + stat.stime)
}

/// The time that the main thread has run or has waited for a core.
pub fn main_thread_awake_ns(pid: u32) -> Option<u64> {
    let times: Schedstat = read(format!("/proc/{pid}/task/{pid}/schedstat"))?;
    // A kernel that keeps no scheduler statistics writes zeros.
    Some(times.sum_exec_runtime + times.run_delay).filter(|&sum| sum > 0)
}

/// Makes [`ProcessMemory::peak_resident`] start again from what the process holds now.
pub fn reset_peak_memory(pid: u32) {
    // See proc_pid_clear_refs(5). Without the right to do so, the peak stays too high, which is the safe side.
    let _ = fs::write(format!("/proc/{pid}/clear_refs"), "5");
}

pub fn memory(pid: u32) -> Option<ProcessMemory> {
    memory_of(Path::new(&format!("/proc/{pid}")))
}

/// Sandboxes such as gVisor keep no peak.
fn memory_of(process: &Path) -> Option<ProcessMemory> {
    let (pages, page_bytes) = (read::<StatM>(process.join("statm"))?, page_size() as u64);
    let resident = pages.resident * page_bytes;
    let peak_kilobytes = read(process.join("status")).and_then(|status: Status| status.vmhwm);
    Some(ProcessMemory {
        resident,
        peak_resident: peak_kilobytes.map_or(resident, |kilobytes| 1024 * kilobytes),
        anonymous: pages.resident.saturating_sub(pages.shared) * page_bytes,
    })
}

pub fn proportional_memory(pid: u32) -> Option<ProportionalMemory> {
    proportional_memory_of(Path::new(&format!("/proc/{pid}")))
}

/// gVisor and older kernels have only the list of mappings, and not their totals.
fn proportional_memory_of(process: &Path) -> Option<ProportionalMemory> {
    let maps: MemoryMaps = read(process.join("smaps_rollup")).or_else(|| read(process.join("smaps")))?;
    let bytes = |key: &str| maps.iter().filter_map(|map| map.extension.map.get(key)).sum::<u64>();
    (maps.len() > 0).then(|| ProportionalMemory {
        resident: bytes("Pss"),
        mapped_files: bytes("Pss_File"),
        swapped: bytes("SwapPss"),
    })
}

/// The folder of each process. `/proc/self` is only a link to one of them.
fn all_processes() -> impl Iterator<Item = PathBuf> {
    entries(Path::new("/proc")).filter(|entry| !entry.is_symlink())
}

/// The files that a process has mapped into its memory.
fn mapped_files(process: &Path) -> impl Iterator<Item = (PathBuf, MemoryMap)> + use<> {
    let maps = read::<MemoryMaps>(process.join("maps")).into_iter().flatten();
    maps.filter_map(
        |map| if let MMapPath::Path(file) = &map.pathname { Some((file.clone(), map)) } else { None },
    )
}

/// The files in `folder` that some running program has mapped as shared, writable memory.
pub fn shared_mappings(folder: &Path) -> BTreeSet<PathBuf> {
    let shared = MMPermissions::SHARED | MMPermissions::WRITE;
    all_processes()
        .flat_map(|process| mapped_files(&process))
        .filter(|(file, map)| map.perms.contains(shared) && file.starts_with(folder))
        // A process with other mounts may have another file of that name.
        .filter_map(|(file, map)| (file.metadata().ok()?.ino() == map.inode).then_some(file))
        .collect()
}

/// The processes of a process group that have loaded a file with `library` in its path.
pub fn processes_using(group: u32, library: &str) -> Vec<Invocation> {
    let words = |file: PathBuf| -> Vec<String> {
        let text = fs::read(file).unwrap_or_default();
        String::from_utf8_lossy(&text).split_terminator('\0').map(String::from).collect()
    };
    let variable = |word: &String| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
    all_processes()
        .filter(|process| {
            read(process.join("stat")).is_some_and(|stat: Stat| stat.pgrp == group.cast_signed())
        })
        .filter(|process| mapped_files(process).any(|(file, _)| file.to_string_lossy().contains(library)))
        .map(|process| Invocation {
            arguments: words(process.join("cmdline")),
            variables: words(process.join("environ")).iter().filter_map(variable).collect(),
        })
        .collect()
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
        assert_eq!(memory_of(&folder).unwrap().peak_resident, 300 * page_size() as u64);
        assert_eq!(proportional_memory_of(&folder).unwrap().resident, 80 << 10);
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
