//! The command line: the only code that prints.

mod arguments;
mod compare;
mod diagnose;
mod doctor;
mod init;
mod measuring;
mod options;
mod progress;
mod report;
mod run;
mod sweep;
mod verify;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use arguments::{Cli, Command};
use clap::{CommandFactory, Parser};

use crate::error::{BadInput, Interrupted};
use crate::{machine, slots, spec};

/// Runs the `autotune` command with this process's arguments.
pub fn main() -> ExitCode {
    dispatch(Cli::parse().command).unwrap_or_else(|error| {
        note(&format!("{} {error:#}", console::style("error:").for_stderr().red().bold()));
        ExitCode::from(match () {
            () if error.is::<BadInput>() => 2,
            () if error.is::<Interrupted>() => 130,
            () => 1,
        })
    })
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Sweep { file, options } => sweep::sweep(spec::read(&file)?, &options)?,
        Command::Tune { knobs, options, command } => {
            sweep::sweep(spec::flags::tune(command, &knobs)?, &options)?
        }
        Command::Diagnose(arguments) => diagnose::diagnose(arguments)?,
        Command::Run { folder, allow_recipe_change } => return run::run(&folder, allow_recipe_change),
        Command::Verify(arguments) => return verify::verify(arguments),
        Command::Report(arguments) => report::report(arguments)?,
        Command::Compare(arguments) => return compare::compare(&arguments),
        Command::Doctor(arguments) => doctor::doctor(arguments)?,
        Command::Init(arguments) => init::init(&arguments)?,
        Command::Slot => slots::serve()?,
        Command::Card => answer(&machine::cuda::first_card_uuids().join("\n"))?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "autotune", &mut script);
            answer(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes a result to stdout. A reader that has gone away, as `head` does, is no fault.
fn answer(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(anyhow::anyhow!("cannot write to stdout: {error}"))
        }
        _ => Ok(()),
    }
}

/// Writes a line to stderr, if there still is one.
fn note(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
