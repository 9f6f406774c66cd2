//! The diagnosis in words, for the terminal and the HTML report.

use bytesize::ByteSize;
use serde::Serialize;

use super::{Report, remedies};
use crate::analysis::diagnosis::validation::{Measured, Validation};
use crate::analysis::diagnosis::{Bottleneck, Diagnosis, Overhead};
use crate::analysis::hot_lines::{HotLine, ProfiledPart};
use crate::figures;
use crate::protocol::trial::Cadence;

const HIGHEST_CAP: f64 = 10.0;

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub headline: String,
    pub cause: &'static str,
    /// The three rates in one sentence.
    pub rates: String,
    /// Empty after a sweep, whose winners say what to do.
    pub remedies: Vec<String>,
    /// Each as its subject and what was measured.
    pub facts: Vec<(&'static str, String)>,
    /// For each line a row of its share, its place and its text, and then rows for what is inside it.
    pub hot_lines: Vec<Vec<[String; 3]>>,
}

pub fn of(report: &Report) -> Option<Explanation> {
    let (diagnosis, alone) = (report.summary.diagnosis.as_ref()?, report.record.diagnosis_only);
    let ceiling = if diagnosis.bottleneck == Bottleneck::Compute {
        "the loader caps any gain at"
    } else {
        "fixing it gains at most"
    };
    // A loader that is far faster than the model caps nothing that a user could reach.
    let matters = |gain: &f64| diagnosis.bottleneck != Bottleneck::Compute || *gain < HIGHEST_CAP;
    let gain = diagnosis
        .max_speedup
        .filter(matters)
        .map(|gain| format!("; {ceiling} {}x", figures::rough_rate(gain)));
    let facts = [
        ("Step", Some(step(diagnosis))),
        ("Model", model(diagnosis)),
        ("Ranks", ranks(diagnosis)),
        ("Loader", opening(diagnosis)),
        ("Collecting", diagnosis.collecting_site.as_ref().map(|site| format!("in the loop around {site}"))),
        ("Validation", validation(report, diagnosis)),
        ("Epoch", epoch(diagnosis)),
        ("Job", job(diagnosis)),
        ("CPU", cpu(report, diagnosis)),
        ("GPU", gpu(report, diagnosis)),
    ];
    Some(Explanation {
        headline: format!(
            "Bottleneck{}: {}{}",
            if alone { "" } else { " of the baseline" },
            diagnosis.bottleneck,
            gain.unwrap_or_default()
        ),
        cause: cause(diagnosis),
        rates: rates(diagnosis, report.summary.rate_unit),
        remedies: if alone { remedies::next_steps(report, diagnosis) } else { Vec::new() },
        facts: facts.into_iter().filter_map(|(subject, text)| Some((subject, text?))).collect(),
        hot_lines: report.summary.hot_lines.iter().map(hot_line).collect(),
    })
}

fn hot_line(line: &HotLine) -> Vec<[String; 3]> {
    let part = if line.part == ProfiledPart::Loader { " (loader)" } else { "" };
    let inside =
        line.inside.iter().map(|it| [figures::percent(it.share), "  in it:".to_owned(), it.name.clone()]);
    [[figures::percent(line.share), line.site() + part, line.text.clone()]]
        .into_iter()
        .chain(inside)
        .collect()
}

pub fn cause(diagnosis: &Diagnosis) -> &'static str {
    match diagnosis.bottleneck {
        Bottleneck::LoaderCpu => "The model waits while the CPU decodes and transforms samples.",
        Bottleneck::LoaderIo => "The model waits for the loader, which mostly waits too, as on storage.",
        Bottleneck::LoaderOverhead(Overhead::Workers) => {
            "The loader's workers cost more than the loading that they take over."
        }
        Bottleneck::LoaderOverhead(Overhead::Restarts) => {
            "The model waits for the loader to start again in every epoch."
        }
        Bottleneck::LoaderOverhead(Overhead::Indexing) => {
            "Samples are cheap, and the time goes to fetching and joining them singly."
        }
        Bottleneck::Collecting => {
            "Much of the time goes to collecting data with the model, between its updates."
        }
        Bottleneck::StepOverhead if diagnosis.slow_code.iter().any(|code| !code.is_in_loader) => {
            "Much of each step goes to code that can be written to run far faster."
        }
        Bottleneck::Python if diagnosis.gpu_busy_share.is_some() => {
            "The GPU waits for Python to launch its kernels, since the model's operations are small."
        }
        Bottleneck::Python => {
            "Much of each step goes to Python and not to kernels, since the model's operations are small."
        }
        Bottleneck::StepOverhead => {
            "Much of each step goes to other work than training the model on its samples."
        }
        Bottleneck::Transfer => "Much of each step goes to copying the batch to the device.",
        Bottleneck::Compute if diagnosis.loader_share.is_none() => {
            "The time goes to the step itself. That includes any loading, since the batches come from no DataLoader."
        }
        Bottleneck::Compute if diagnosis.mostly_synchronises() => {
            "Much of each step goes to waiting for the other ranks and their gradients."
        }
        Bottleneck::Compute if diagnosis.kernel_share >= Some(0.5) => {
            "Most of the training time goes to the model's kernels."
        }
        Bottleneck::Compute => "Most of the training time goes to the model's own step.",
    }
}

fn rates(diagnosis: &Diagnosis, unit: &str) -> String {
    let both = format!("{} {unit}", figures::rate(diagnosis.both_per_s));
    if diagnosis.loader_share.is_none() {
        return format!("Training runs at {both}.");
    }
    let [loader, model] = [diagnosis.loader_per_s, diagnosis.model_per_s]
        .map(|rate| rate.map_or("not timed".to_owned(), figures::rate));
    format!("Loader alone {loader}, model alone {model}, both {both}")
}

fn step(diagnosis: &Diagnosis) -> String {
    let Diagnosis { steady_step_s, data_wait_s, .. } = *diagnosis;
    let rest = diagnosis
        .phases
        .map_or(vec![("training", steady_step_s - data_wait_s)], |phases| phases.parts().to_vec());
    let collecting = diagnosis.collecting_site.as_ref().map(|_| ("collecting", data_wait_s));
    let wait = diagnosis.loader_share.map(|_| ("data wait", data_wait_s)).or(collecting);
    let shown =
        |&(name, seconds): &(&str, f64)| name != "other" && seconds > 0.0 || seconds >= 0.01 * steady_step_s;
    let share =
        |(name, seconds): (&str, f64)| format!("{name} {}", figures::percent(seconds / steady_step_s));
    let parts: Vec<String> = wait.into_iter().chain(rest.into_iter().filter(shown)).map(share).collect();
    format!("{}: {}", figures::brief(steady_step_s), parts.join(", "))
}

fn model(diagnosis: &Diagnosis) -> Option<String> {
    let [kernels, python] = [diagnosis.kernel_share?, diagnosis.python_share?].map(figures::percent);
    Some(format!("{kernels} of a step in kernels, {python} in Python"))
}

fn ranks(diagnosis: &Diagnosis) -> Option<String> {
    let sync = diagnosis
        .sync_share
        .map_or("was not timed".to_owned(), |share| format!("takes {} of a step", figures::percent(share)));
    (diagnosis.ranks > 1)
        .then(|| format!("{}, counted together; gradient synchronisation {sync}", diagnosis.ranks))
}

fn opening(diagnosis: &Diagnosis) -> Option<String> {
    let restart =
        diagnosis.epoch_restart_s.map(|restart_s| format!(", epoch restart {}", figures::brief(restart_s)));
    let [first, steady] = [diagnosis.first_batch_s?, diagnosis.data_wait_s].map(figures::brief);
    Some(format!("first batch {first}, steady wait {steady}{}", restart.unwrap_or_default()))
}

fn validation(report: &Report, diagnosis: &Diagnosis) -> Option<String> {
    Some(match &diagnosis.validation {
        _ if !report.record.plan.workload.is_script() => return None,
        Validation::NotProbed if report.record.diagnosis_only => "not probed".to_owned(),
        Validation::NotProbed => "not probed; `autotune diagnose` takes the time for it".to_owned(),
        Validation::NoneSeen => match report.record.schedule() {
            Some(seen) if !seen.rules_out_validation() => {
                format!("not reached in the first {} steps", seen.steps)
            }
            _ => "none was seen".to_owned(),
        },
        Validation::Failed { message } => format!("its probe failed: {message}"),
        Validation::Measured(measured) => passes(measured, diagnosis.validation_share),
    })
}

fn passes(measured: &Measured, share: Option<f64>) -> String {
    let unknown = || format!("{} samples/s", figures::rate(measured.own.samples_per_s));
    let cost =
        measured.own.pass_s.map_or_else(unknown, |pass_s| format!("{} a pass", figures::brief(pass_s)));
    let whole = if matches!(measured.cadence, Cadence::EverySteps { .. }) { "the job" } else { "an epoch" };
    let share = share.map(|share| format!(", {} of {whole}", figures::percent(share))).unwrap_or_default();
    match measured.cadence {
        Cadence::Every { .. } | Cadence::After { .. } if share.is_empty() => cost,
        Cadence::Every { epochs: 1 } => format!("{cost}{share}"),
        Cadence::Every { epochs } => format!("{cost} every {epochs} epochs{share}"),
        Cadence::After { epochs: 1 } => format!("{cost}{share} if it follows every one"),
        Cadence::After { epochs } => format!("{cost}{share} if it runs every {epochs} epochs"),
        Cadence::EverySteps { steps } => format!("{cost} every {steps} steps{share}"),
        Cadence::WithinEpochs => format!("{cost}, within epochs; how often is unknown, so it is not counted"),
        Cadence::Unreached => {
            let site = measured.site.as_ref().map(|site| format!(" at {site}")).unwrap_or_default();
            format!("not reached, so not counted; the loader{site} alone: {cost}")
        }
    }
}

fn epoch(diagnosis: &Diagnosis) -> Option<String> {
    let epoch = diagnosis.epoch?;
    let [whole, between] = [epoch.training_s + epoch.between_s, epoch.between_s].map(figures::brief);
    Some(if epoch.between_s < 0.01 * epoch.training_s {
        whole
    } else {
        format!("{whole}, with {between} outside its steps")
    })
}

fn job(diagnosis: &Diagnosis) -> Option<String> {
    match (diagnosis.job_s.map(figures::duration), diagnosis.job_epochs) {
        (Some(time), Some(epochs)) => Some(format!("{time} for {}", super::wording::epochs(epochs))),
        (Some(time), None) => Some(time),
        (None, _) => diagnosis.epoch.map(|_| format!("unknown; {}", super::wording::HOW_TO_GIVE_LENGTH)),
    }
}

fn cpu(report: &Report, diagnosis: &Diagnosis) -> Option<String> {
    Some(format!("{:.1} of {} cores busy", diagnosis.cpu_cores?, report.record.environment.machine.cores))
}

fn gpu(report: &Report, diagnosis: &Diagnosis) -> Option<String> {
    let device = Some(&report.record.environment.device).filter(|device| device.id.is_cuda())?;
    let busy = diagnosis.gpu_busy_share.map(|share| format!("busy {} of the time", figures::percent(share)));
    let of = device.memory_bytes.map(|bytes| format!(" of {}", ByteSize(bytes))).unwrap_or_default();
    let memory = diagnosis.gpu_used_bytes.map(|bytes| format!("{}{of} in use", ByteSize(bytes)));
    let parts: Vec<String> = busy.into_iter().chain(memory).collect();
    Some(if parts.is_empty() { "NVML gave no readings".to_owned() } else { parts.join(", ") })
}
