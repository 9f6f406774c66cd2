//! What to try against each bottleneck, as far as it can act on this machine and job.

mod open_settings;

use self::open_settings::OpenSettings;
use super::{Report, advice};
use crate::analysis::diagnosis::validation::Validation;
use crate::analysis::diagnosis::{Bottleneck, Diagnosis, Overhead};
use crate::analysis::hot_lines::SlowCode;
use crate::analysis::{Workers, waste};
use crate::figures;
use crate::protocol::data_check::Cache;
use crate::space::{Value, knob};
use crate::workload::Workload;

/// A loader that costs this share of the time is worth a word even when it is not the bottleneck.
const NOTABLE_SHARE: f64 = 0.15;
/// Validation that takes this share of the job is the first thing to look at.
pub const LARGE_SHARE: f64 = 0.4;

/// What `diagnose` advises.
pub fn next_steps(report: &Report, diagnosis: &Diagnosis) -> Vec<String> {
    let tuning = format!("To find the best settings and prove the gain: {}", tuning_command(report));
    all(report, diagnosis).into_iter().chain([tuning]).collect()
}

/// The most promising first.
pub fn all(report: &Report, diagnosis: &Diagnosis) -> Vec<String> {
    let share = diagnosis.validation_share.filter(|&share| share >= LARGE_SHARE).map(figures::percent);
    let less_validation = share.map(|share| {
        format!("Validation takes {share} of the job: consider running it less often, or on less data.")
    });
    let steps = less_validation.into_iter().chain(diagnosis.slow_code.iter().map(rewrite));
    steps
        .chain(for_bottleneck(&OpenSettings { report, diagnosis }))
        .chain(for_validation(diagnosis))
        .collect()
}

fn rewrite(code: &SlowCode) -> String {
    let (site, share) = (code.places[0].start(), figures::percent(code.share));
    format!("Rewrite {site}, which takes {share} of a step. The finding [{}] says how.", code.kind)
}

fn for_bottleneck(open: &OpenSettings) -> Vec<String> {
    let OpenSettings { report, diagnosis } = *open;
    let workers = for_workers(open);
    let is_held = workers.is_some() && workers_are_held(report, diagnosis);
    let workers = workers.filter(|_| !is_held);
    let loader = report.standings.baseline().and_then(|entry| entry.outcome().loader());
    let streams = loader.is_some_and(|loader| loader.streams) && workers.is_some();
    let has_rewrite = |in_loader: bool| diagnosis.slow_code.iter().any(|code| code.is_in_loader == in_loader);
    let steps = match diagnosis.bottleneck {
        Bottleneck::Compute => vec![Some(for_kernels(open)), workers],
        Bottleneck::Python => for_python(open).into_iter().chain([workers]).collect(),
        _ if is_held => vec![Some(
            "Leave the workers as they are until the data set is rewritten; the findings say how.".to_owned(),
        )],
        Bottleneck::StepOverhead => vec![(!has_rewrite(false)).then(|| {
            "Start with the slowest lines and the findings; other settings would gain little.".to_owned()
        })],
        Bottleneck::Collecting => vec![Some(
            "Make collecting faster: step several environments at once, or in processes of their own."
                .to_owned(),
        )],
        Bottleneck::LoaderIo => {
            let start = if workers.is_some() { "Or keep" } else { "Keep" };
            vec![workers, Some(format!("{start} the data on a local disk, in a few large files."))]
        }
        Bottleneck::LoaderCpu => {
            let lacks_cores = diagnosis.needed_workers >= report.record.cores_per_rank() as u64;
            let is_wanted = (workers.is_none() || lacks_cores) && !has_rewrite(true);
            vec![workers, is_wanted.then(|| cheaper_samples(report))]
        }
        Bottleneck::LoaderOverhead(Overhead::Workers) => vec![workers],
        Bottleneck::LoaderOverhead(Overhead::Restarts) => {
            vec![workers.or_else(|| Some("Make the epochs longer.".to_owned()))]
        }
        Bottleneck::LoaderOverhead(Overhead::Indexing) => {
            vec![Some("Slice whole batches from the tensors, or give the dataset a __getitems__.".to_owned())]
        }
        Bottleneck::Transfer => {
            let is_pinned = open.own(knob::PIN_MEMORY) == Some(&true.into());
            let is_open = !is_pinned && !open.was_tried(knob::PIN_MEMORY, |_| true);
            vec![
                is_open.then(|| "Try pin_memory=True, and copy with non_blocking=True.".to_owned()),
                Some("Send less: keep images as uint8 and convert them on the device.".to_owned()),
            ]
        }
    };
    let splitting =
        (streams && diagnosis.bottleneck != Bottleneck::LoaderOverhead(Overhead::Restarts)).then(|| {
            "Each worker repeats an IterableDataset unless it is split by get_worker_info().".to_owned()
        });
    steps.into_iter().chain([splitting]).flatten().collect()
}

pub fn cheaper_samples(report: &Report) -> String {
    let has_gpu = report.record.environment.device.id.is_accelerator();
    let on_gpu = if has_gpu { ", or augment on the GPU" } else { "" };
    format!("Make samples cheaper: store them smaller or decoded{on_gpu}.")
}

/// The change to the loader's workers that the bottleneck calls for, unless a trial has measured it.
fn for_workers(open: &OpenSettings) -> Option<String> {
    let OpenSettings { report, diagnosis } = *open;
    let (cores, needed) = (report.record.cores_per_rank() as u64, diagnosis.needed_workers);
    let more = if needed > diagnosis.workers {
        format!("Try num_workers={needed}")
    } else {
        "Raise num_workers".to_owned()
    };
    let own = Value::Int(diagnosis.workers as i64);
    let more_were_tried = open.was_tried(knob::NUM_WORKERS, |count| *count > own);
    match diagnosis.bottleneck {
        Bottleneck::LoaderIo if !more_were_tried => {
            Some(format!("{more}: waiting takes no core, so workers may outnumber the cores."))
        }
        Bottleneck::LoaderCpu if !more_were_tried && diagnosis.workers < cores && cores > 1 => {
            let each = if diagnosis.ranks > 1 { " for each rank" } else { "" };
            Some(format!("{more}; there are {cores} cores{each}."))
        }
        Bottleneck::LoaderOverhead(Overhead::Workers)
            if !open.was_tried(knob::NUM_WORKERS, |count| *count == Value::Int(0)) =>
        {
            let rate = diagnosis.inline_loader_per_s.map(figures::rate).unwrap_or_default();
            Some(format!(
                "Try num_workers=0: the loader alone then gives {rate} {}.",
                report.summary.rate_unit
            ))
        }
        Bottleneck::LoaderOverhead(Overhead::Restarts)
            if !open.was_tried(knob::PERSISTENT_WORKERS, |_| true) =>
        {
            let persists = open.own(knob::PERSISTENT_WORKERS) == Some(&true.into());
            let keep = if persists { "" } else { "persistent_workers=True or " };
            Some(format!("Try {keep}fewer workers, or make the epochs longer."))
        }
        Bottleneck::Compute | Bottleneck::Python if !open.was_tried(knob::NUM_WORKERS, |_| true) => {
            let share = figures::percent(diagnosis.loader_share.filter(|&share| share >= NOTABLE_SHARE)?);
            Some(format!("Loading still costs {share} of the time: try another num_workers."))
        }
        _ => None,
    }
}

/// Whether the advised workers would change the data.
fn workers_are_held(report: &Report, diagnosis: &Diagnosis) -> bool {
    let own = report.standings.baseline().map_or(Workers::None, |entry| Workers::of(entry.outcome()));
    let check = report.record.data_check();
    let is_held = |other| check.is_some_and(|check| own.obstacle(other, check).is_some());
    match diagnosis.bottleneck {
        Bottleneck::LoaderOverhead(Overhead::Workers) => is_held(Workers::None),
        Bottleneck::LoaderOverhead(Overhead::Restarts) => is_held(Workers::Persistent(own.count())),
        // New workers would not have the data set's own cache.
        _ if own == Workers::None && report.standings.cache() == Some(Cache::Private) => true,
        _ => is_held(Workers::new(own.count() + 1, own.is_persistent())),
    }
}

fn for_kernels(open: &OpenSettings) -> String {
    if open.diagnosis.mostly_synchronises() {
        return "Even out the ranks' work, or exchange gradients less often: a larger batch, or accumulation under \
                no_sync()."
            .to_owned();
    }
    let settings = [
        open.half_precision(),
        open.compiling(),
        open.channels_last(),
        open.fused_optimizer(),
        open.threads(),
    ];
    let fixes = open.report.record.inspected().map(waste::offered_fixes).unwrap_or_default();
    let has_fix = fixes.iter().any(|(name, _)| !open.was_tried(name, |_| true));
    match (listed(&settings), has_fix) {
        (Some(list), true) => {
            format!("Start with the needless work that the findings name. Then try {list}.")
        }
        (None, true) => "Start with the needless work that the findings name.".to_owned(),
        (Some(list), false) => format!("Try {list}."),
        (None, false) => "Use a smaller model, smaller inputs or a faster device.".to_owned(),
    }
}

fn for_python(open: &OpenSettings) -> [Option<String>; 2] {
    let settings = listed(&[open.cuda_graphs().or_else(|| open.compiling()), open.fused_optimizer()]);
    let own = open.report.record.plan.baseline.get(knob::BATCH_SIZE);
    let larger = if open.was_tried(knob::BATCH_SIZE, |size| Some(size) > own) {
        "Rewrite the slowest lines with fewer operations on larger tensors."
    } else {
        "A larger batch shares Python's time among more samples, but may change what the model learns."
    };
    [settings.map(|list| format!("Try {list}, for fewer calls from Python.")), Some(larger.to_owned())]
}

/// As in "a, b and c".
fn listed(settings: &[Option<String>]) -> Option<String> {
    let words: Vec<&str> = settings.iter().flatten().map(String::as_str).collect();
    let (last, others) = words.split_last()?;
    Some(if others.is_empty() { (*last).to_owned() } else { format!("{} and {last}", others.join(", ")) })
}

pub fn for_validation(diagnosis: &Diagnosis) -> Option<String> {
    let Validation::Measured(measured) = &diagnosis.validation else { return None };
    let better = measured.recommended.as_ref()?;
    let is_change =
        |&(name, value): &(&String, &Value)| measured.own.config.get(name).unwrap_or(&false.into()) != value;
    let arguments: Vec<String> = better
        .config
        .iter()
        .filter(is_change)
        .map(|(name, value)| format!("{name}={}", value.to_python()))
        .collect();
    let site = measured.site.as_ref().map(|site| format!(" ({site})")).unwrap_or_default();
    let gain = better.samples_per_s / measured.own.samples_per_s;
    Some(format!("Give the validation loader{site} {}: it ran {gain:.1}x faster.", arguments.join(", ")))
}

fn tuning_command(report: &Report) -> String {
    let plan = &report.record.plan;
    match &plan.workload {
        Workload::Script(script) if script.env.is_empty() && plan.to_apply(&plan.baseline).is_empty() => {
            format!("autotune tune -- {}", advice::command_line(script))
        }
        Workload::Script(_) => "autotune sweep, or autotune tune".to_owned(),
        _ => "autotune sweep with the same file".to_owned(),
    }
}
