//! The `diagnose` command.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::measuring::measure_and_write;
use super::options::Options;
use super::workload::WorkloadArguments;
use super::{answer, hide, note};
use crate::analysis::setup;
use crate::commands::{diagnose, results};
use crate::runner::interrupt;
use crate::spec::{self, Spec};
use crate::sweep::{self, Executor};

#[derive(Args)]
#[command(after_help = "Examples:
  autotune diagnose -- python train.py
  autotune diagnose train.ipynb
  autotune diagnose --epochs 90 --json sweep.toml

Each run measures anew. In a folder that holds a sweep, the results go to its `diagnosis` folder.
Nothing is searched, so --strategy and --trials have no effect.")]
pub struct Arguments {
    /// A notebook, or a sweep file whose baseline is diagnosed
    #[arg(
        value_name = "NOTEBOOK.ipynb|SPEC.toml",
        required_unless_present = "command",
        conflicts_with = "command"
    )]
    file: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    workload: WorkloadArguments,
}

pub fn diagnose(Arguments { file, options, workload }: Arguments) -> Result<()> {
    let mut spec = match file.as_deref() {
        Some(file) if !workload.is_named_by(file) => spec::read(file)?,
        file => workload.spec("diagnose", file, &[])?,
    };
    hide(spec.secrets());
    options.override_in(&mut spec)?;
    diagnose::prepare(&mut spec)?;
    if options.dry_run {
        return preview(&spec, options.json);
    }
    interrupt::watch()?;
    let executor = Executor::new(&spec)?;
    let (out, mut journal) = results::open_for_diagnosis(options.out.as_ref().unwrap_or(&spec.default_out))?;
    if let Some(aside) = journal.set_aside.as_ref().filter(|_| !options.quiet) {
        note(&format!("The earlier diagnosis is now in {}.", aside.display()));
    }
    let report = measure_and_write(
        &out,
        options.quiet,
        |observer| sweep::diagnose(&spec, executor, &out, &mut journal, observer),
        |_, _| {},
    )?;
    results::require_diagnosis(&report.record, &report.summary, &out)?;
    super::report::show(&report, &out, options.json)
}

fn preview(spec: &Spec, json: bool) -> Result<()> {
    let subject = setup::subject(&spec.secrets().mask_workload(&spec.workload));
    let probes = diagnose::probe_names(&spec.workload);
    answer(&if json {
        format!("{:#}\n", serde_json::json!({ "workload": subject, "probes": probes }))
    } else {
        format!("Would time these for {}: {}.\n", crate::text::printable(&subject), probes.join(", "))
    })
}
