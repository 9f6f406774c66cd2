//! The commented sweep file that `autotune init` writes.
//!
//! Its space is a short example for people to edit. It is smaller than the default space, which is
//! built from what a running workload reports.

use std::path::Path;

use bytesize::ByteSize;

use crate::machine::Machine;

/// NVIDIA's driver makes the first on Linux, and the second stands for it under WSL 2.
const GPU_DEVICES: [&str; 2] = ["/dev/nvidiactl", "/dev/dxg"];
const MOST_WORKERS: usize = 64;

/// The text of the file for this machine.
pub fn for_this_machine() -> String {
    sweep_file(&Machine::detect(), GPU_DEVICES.iter().any(|device| Path::new(device).exists()))
}

/// The powers of two below `most`, then `most`.
fn doubling(most: usize) -> Vec<usize> {
    (0..usize::BITS).map(|power| 1 << power).take_while(|&count| count < most).chain([most]).collect()
}

fn sweep_file(machine: &Machine, has_gpu: bool) -> String {
    let cores = machine.cores.clamp(1, 1024);
    let workers = [vec![0], doubling((2 * cores).min(MOST_WORKERS))].concat();
    let threads: Vec<usize> = doubling(cores).into_iter().rev().take(4).collect();
    let memory = machine.memory_bytes.map(|bytes| format!(", {} of memory", ByteSize(bytes)));
    let hardware = format!(
        "{cores} usable core{}{} and {} NVIDIA GPU",
        if cores == 1 { "" } else { "s" },
        memory.unwrap_or_default(),
        if has_gpu { "an" } else { "no" }
    );
    let setting = |line: &str, why: &str| format!("{line:<47} # {why}");
    let workers = setting(&format!("num_workers = {workers:?}"), "0 loads in the training loop");
    let mut space =
        vec![workers, setting("channels_last = [false, true]", "a layout that suits convolutions")];
    space.extend(if has_gpu {
        vec![
            setting(r#"precision = ["fp32", "tf32", "fp16", "bf16"]"#, "changes the rounding"),
            setting("pin_memory = [false, true]", "faster copies to the GPU"),
            setting("cudnn_benchmark = [false, true]", "not deterministic"),
            setting("compile = [false, true]", "costs time at the start of a run"),
            setting("batch_size = [64, 128, 256]", "changes the recipe"),
            setting("image_size = [224]", "changes the recipe; remove it for a script with no pictures"),
        ]
    } else {
        vec![
            setting(
                &format!("threads = {threads:?}"),
                "for each operation; they share the cores with workers",
            ),
            setting(r#"precision = ["fp32", "bf16"]"#, "fp16 is very slow on most CPUs"),
            setting("batch_size = [32, 64, 128]", "changes the recipe"),
            setting("image_size = [32]", "changes the recipe; remove it for a script with no pictures"),
        ]
    });
    let (model, limit) = if has_gpu { ("resnet50", "gpu_memory = \"90%\"\n") } else { ("resnet18", "") };
    format!(
        include_str!("init.toml"),
        hardware = hardware,
        model = model,
        space = space.join("\n"),
        limit = limit
    )
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_file_is_valid_and_follows_the_machine() {
        let folder = tempfile::tempdir().unwrap();
        for (cores, has_gpu, most_workers) in [(1, false, 2), (6, false, 12), (6, true, 12), (192, true, 64)]
        {
            let path = folder.path().join("sweep.toml");
            fs::write(&path, sweep_file(&Machine { cores, ..Machine::default() }, has_gpu)).unwrap();
            let spec = crate::spec::read(&path).unwrap();
            let values =
                |name: &str| spec.knobs.iter().find(|knob| knob.name == name).map(|knob| &knob.values);
            assert_eq!(values("num_workers").unwrap().last(), Some(&most_workers.into()));
            assert_eq!(values("pin_memory").is_some(), has_gpu);
            assert_eq!(
                values("threads").map(|counts| counts[0].clone()),
                (!has_gpu).then(|| (cores as i64).into())
            );
        }
    }
}
