//! The command line: the only code that prints.

mod apply;
mod arguments;
mod compare;
mod diagnose;
mod doctor;
mod init;
mod measuring;
mod options;
mod progress;
mod quality;
mod report;
mod run;
mod sweep;
mod verify;
mod winner;
mod workload;

use std::io::Write;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::Result;
use arguments::{Cli, CliCommand};
use clap::{CommandFactory, Parser};

use crate::error::{BadInput, Interrupted};
use crate::platform::cuda_driver;
use crate::secrets::Secrets;
use crate::{slots, spec};

/// The secrets of the one workload that this process runs.
static SECRETS: OnceLock<Secrets> = OnceLock::new();

/// Runs the `autotune` command with this process's arguments.
pub fn main() -> ExitCode {
    dispatch(parse_arguments().command).unwrap_or_else(|error| {
        note(&format!("{} {error:#}", console::style("error:").for_stderr().red().bold()));
        ExitCode::from(match () {
            () if error.is::<BadInput>() => 2,
            () if error.is::<Interrupted>() => 130,
            () => 1,
        })
    })
}

/// The parser's errors quote the arguments, so one that holds a secret is printed masked.
fn parse_arguments() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        let text = error.to_string();
        if !error.use_stderr() || secrets().mask(&text) == text {
            error.exit();
        }
        note(text.trim_end());
        std::process::exit(error.exit_code())
    })
}

fn dispatch(command: CliCommand) -> Result<ExitCode> {
    match command {
        CliCommand::Sweep { file, options } => sweep::sweep(spec::read(&file)?, &options)?,
        CliCommand::Tune { notebook, knobs, options, workload } => {
            sweep::sweep(workload.spec("tune", notebook.as_deref(), &knobs)?, &options)?
        }
        CliCommand::Diagnose(arguments) => diagnose::diagnose(arguments)?,
        CliCommand::Run(arguments) => return run::run(&arguments),
        CliCommand::Apply(arguments) => apply::apply(&arguments)?,
        CliCommand::Verify(arguments) => return verify::verify(arguments),
        CliCommand::Report(arguments) => report::report(arguments)?,
        CliCommand::Compare(arguments) => return compare::compare(&arguments),
        CliCommand::Doctor(arguments) => doctor::doctor(arguments)?,
        CliCommand::Init(arguments) => init::init(&arguments)?,
        CliCommand::Slot => slots::serve()?,
        CliCommand::MaskLogs { folder } => measuring::mask_logs(&folder)?,
        CliCommand::Card => answer(&cuda_driver::first_card_uuids().join("\n"))?,
        CliCommand::Completions { shell } => {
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

/// Makes stderr hide these secrets too, beyond those that show by their name or form.
fn hide(secrets: Secrets) {
    let _ = SECRETS.set(secrets.with_environment());
}

fn secrets() -> &'static Secrets {
    static NONE: Secrets = Secrets::NONE;
    SECRETS.get().unwrap_or(&NONE)
}

/// Writes a line to stderr, if there still is one, with its secrets masked.
fn note(line: &str) {
    let line = secrets().mask(line);
    let _ = writeln!(std::io::stderr(), "{line}");
}
