//! Keeps a trial from handing its work to Slurm, whose daemon would run it outside the file protection.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::package::{on_path, prepend};
use crate::error::bad_input;
use crate::known_errors::KnownError;
use crate::platform::files;
use crate::workload::Script;

/// Follows the command in the message.
pub const REFUSAL: &str = "hands its work to Slurm, where autotune can neither protect your files nor time the training. \
    Leave out srun, sbatch or salloc. Then add --slurm, or start autotune itself on a node, as in \
    `srun --ntasks=1 autotune tune -- python train.py`";
/// Each program, and the variable that sets its `--delay-boot`.
const PROGRAMS: [(&str, &str); 3] =
    [("srun", "SLURM_DELAY_BOOT"), ("sbatch", "SBATCH_DELAY_BOOT"), ("salloc", "SALLOC_DELAY_BOOT")];
/// Printed by the shims and looked for in the log, since a launcher may hide their exit status.
const SHIM_SAYS: &str = "a trial of autotune may not submit work to Slurm";

/// Fails if the command itself is one of Slurm's.
pub fn check(script: &Script) -> Result<()> {
    let program = script.command.first().and_then(|program| Path::new(program).file_name());
    if PROGRAMS.iter().any(|(name, _)| program.is_some_and(|program| program == *name)) {
        return Err(bad_input!("`{}` {REFUSAL}", script.command.join(" ")));
    }
    Ok(())
}

/// Makes Slurm's programs fail anywhere inside `command`, by shims in `folder` that hide them on the PATH.
/// One that is called by its full path stops at an invalid value in a variable that nothing else reads.
pub fn forbid(command: &mut Command, folder: &Path) -> Result<()> {
    let shims = folder.join("slurm");
    for (name, variable) in PROGRAMS {
        command.env(variable, "refused-by-autotune");
        // Lightning warns if it finds an `srun`, so none is added where there was none.
        if on_path(name) && !shims.join(name).exists() {
            fs::create_dir_all(&shims)
                .and_then(|()| {
                    fs::write(
                        shims.join(name),
                        format!("#!/bin/sh\necho '{name}: {SHIM_SAYS}' >&2\nexit 1\n"),
                    )
                })
                .and_then(|()| fs::set_permissions(shims.join(name), files::private_executable()))
                .with_context(|| {
                    format!("cannot write to {}; set TMPDIR to a writable folder", folder.display())
                })?;
        }
    }
    if shims.exists() {
        let given =
            command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH").map(OsString::from));
        command.env("PATH", prepend(&shims, given.or_else(|| std::env::var_os("PATH"))));
    }
    Ok(())
}

/// Whether a trial's output shows that [`forbid`] has stopped it.
pub fn was_refused(output: &str) -> bool {
    output.contains(SHIM_SAYS) || KnownError::SlurmInvalidDelay.is_in(output)
}
