//! The `init` command: a commented sweep file that suits this machine.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::answer;
use crate::commands::init;
use crate::error::bad_input;
use crate::text::shell_path;

#[derive(Args)]
#[command(after_help = "Example:
  autotune init && autotune sweep sweep.toml")]
pub struct Arguments {
    /// The file to write, which must not exist yet
    #[arg(value_name = "SPEC.toml", default_value = "sweep.toml")]
    file: PathBuf,
}

pub fn init(Arguments { file }: &Arguments) -> Result<()> {
    let (text, name) = (init::for_this_machine(), file.display());
    // A folder that cannot be made shows in the error below.
    let _ = file.parent().map(fs::create_dir_all);
    let mut new = fs::File::create_new(file).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => bad_input!("{name} exists already; name another file, or move that one"),
        _ => bad_input!("cannot create {name}: {error}; name another file"),
    })?;
    let written = new.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(file)));
    written.with_context(|| format!("cannot write {name}"))?;
    answer(&format!("Wrote {name}. Edit it, then run: autotune sweep {}\n", shell_path(file)))
}
