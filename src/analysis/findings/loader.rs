//! The findings about loading: its workers, its slowest part and its files.

use std::collections::BTreeMap;

use bytesize::ByteSize;

use super::input::{FindingInput, workers};
use super::{AdvisedValue, finding};
use crate::analysis::hot_lines::SlowCode;
use crate::analysis::{Entry, Workers};
use crate::figures::{self, percent};
use crate::protocol::inspection::PartKind;
use crate::protocol::trial::Finding;
use crate::space::{Config, knob};
use crate::workload::Workload;

/// From this share of the time spent waiting for batches, the loader holds the training up.
const WAITS: f64 = 0.2;
/// Fewer workers have to be this much faster, beyond the noise of both runs.
const FEWER_ARE_FASTER: f64 = 1.1;
/// The share of the time that loading must keep its workers busy to be a cause of anything.
const OCCUPIED: f64 = 0.25;
/// Low enough that a part which takes half of the time is named however the profiler's ticks fall.
const MOST_OF_LOADING: f64 = 0.35;
/// Below this time for a sample, a part is no more than Python's own overhead.
const TRIVIAL_S: f64 = 50e-6;
/// Loading that computes for this share of its time is bound by the cores.
const COMPUTES: f64 = 0.5;
const COLD_IS_SLOWER: f64 = 2.0;

pub fn all(input: &FindingInput, slow_code: &[SlowCode]) -> impl Iterator<Item = Finding> + use<> {
    // The finding about that code names the same part of loading, and has its rewrite.
    let explains_waits = |code: &SlowCode| code.is_in_loader && Some(2.0 * code.share) > waits(input);
    let slowest_part = slow_transform(input).filter(|_| !slow_code.iter().any(explains_waits));
    [no_main_guard(input), too_many_workers(input).map(|it| it.0), slowest_part, page_cache(input)]
        .into_iter()
        .flatten()
}

/// The baseline's share of waiting, if it matters.
fn waits(input: &FindingInput) -> Option<f64> {
    input.baseline()?.wait_share().filter(|&share| share >= WAITS)
}

/// Whether a time for each sample would take up much of the baseline's workers, at its rate.
/// Workers beyond the cores do not count, since they may only be taking turns.
fn occupies(input: &FindingInput, sample_s: f64) -> bool {
    let cores = input.record.cores_per_rank() as i64;
    let sample_s = sample_s / input.record.ranks() as f64;
    let share =
        |entry: &Entry| Some(sample_s * entry.rate()?.per_s / workers(entry).min(cores).max(1) as f64);
    input.standings.baseline().and_then(share).is_some_and(|share| share >= OCCUPIED)
}

fn no_main_guard(input: &FindingInput) -> Option<Finding> {
    // With no search, workers are the advice for a loop that waits.
    let is_held =
        input.record.data_check().is_some_and(|check| Workers::None.obstacle_to_more(check).is_some());
    let advised = input.standings.entries().len() == 1 && waits(input).is_some() && !is_held;
    let advised = advised || input.record.validation.iter().any(|probe| Workers::of(probe).count() > 0);
    let guard = input.inspection.unguarded_at.as_ref().map(|site| {
        format!(
            " Each would import the script and start training again at {site}. Move that code into a function, and \
             call it under `if __name__ == \"__main__\":`."
        )
    });
    let pickle = input.inspection.unpicklable.as_ref().map(|why| {
        format!(
            " They receive the loader by pickling, and {why}. Define functions and classes at the top level of a \
             module in place of lambdas and local ones, and open files in the worker on first use."
        )
    });
    let causes: String = guard.into_iter().chain(pickle).collect();
    let message = format!(
        "Loader workers will fail where they are spawned: on Windows, macOS and from Python 3.14.{causes}"
    );
    (!causes.is_empty() && (advised || input.in_use().any(|entry| workers(entry) > 0)))
        .then(|| finding("no-main-guard", message))
}

/// Judges the user's own count: any search also tries counts that are too high.
pub fn too_many_workers(input: &FindingInput) -> Option<(Finding, Option<AdvisedValue>)> {
    let count = workers(input.standings.baseline()?);
    let measured = slower_than_fewer(input, count).map(|message| (message, None));
    let (message, fewer) = measured.or_else(|| beyond_the_cores(input, count))?;
    Some((finding("too-many-workers", message), fewer.map(|count| (knob::NUM_WORKERS, count.into()))))
}

fn slower_than_fewer(input: &FindingInput, count: i64) -> Option<String> {
    let entries = || input.standings.entries().iter();
    let rest = |entry: &Entry| {
        let mut config = entry.trial.config.clone();
        config.retain(|name, _| name != knob::NUM_WORKERS && !knob::NEED_WORKERS.contains(&name.as_str()));
        config
    };
    let mut groups: BTreeMap<Config, Vec<&Entry>> = BTreeMap::new();
    for entry in entries().filter(|entry| entry.objection.is_none()) {
        groups.entry(rest(entry)).or_default().push(entry);
    }
    let judge = |more: &Entry| {
        // The count at its best, in case persistent workers or a longer queue are all that it lacks.
        let alike = groups.remove(&rest(more))?;
        let best = |keep: fn(i64, i64) -> bool| {
            let kept = alike.iter().filter(|entry| keep(workers(entry), count));
            let rated = kept.filter_map(|entry| Some((workers(entry), entry.rate()?)));
            rated.max_by(|a, b| a.1.per_s.total_cmp(&b.1.per_s))
        };
        let ((_, slow), (fewer, fast)) = (best(|own, count| own == count)?, best(|own, count| own < count)?);
        let noise = fast.run_noise().hypot(slow.run_noise());
        ((fast.per_s / slow.per_s).ln() > FEWER_ARE_FASTER.ln() + 2.0 * noise).then(|| {
            format!(
                "With num_workers={count} training ran at {}/s, and with {fewer} at {}/s. Starting workers, \
                 passing their batches on and sharing the cores with them costs more than they save here. Lower \
                 num_workers.",
                figures::rough_rate(slow.per_s), figures::rough_rate(fast.per_s)
            )
        })
    };
    entries().filter(|entry| workers(entry) == count).find_map(judge)
}

/// Also gives the count to try.
fn beyond_the_cores(input: &FindingInput, count: i64) -> Option<(String, Option<i64>)> {
    // A share of the cores says nothing about the real job's.
    let cores =
        Some(input.record.cores_per_rank()).filter(|_| input.record.environment.machine.share.is_none())?;
    let each = if input.record.ranks() > 1 { " for each rank" } else { "" };
    let (waits, loading) = (percent(waits(input)?), input.loading()?);
    let confirmed = input.recommended.iter().any(|entry| workers(entry) > count);
    let is_occupied = occupies(input, loading.sample_s);
    let why = if is_occupied {
        format!(
            "loading computes for {} of its time, so they only take turns. The loop still waits {waits} of the time. \
             Set num_workers to {cores} or less, or give the job more cores.",
            percent(loading.computing_share)
        )
    } else {
        format!(
            "a sample takes only {} to load. The loop waits {waits} of the time, mostly for them to start and to \
             pass batches on. Try num_workers=0.",
            figures::brief(loading.sample_s)
        )
    };
    (count > cores as i64 && loading.computing_share >= COMPUTES && !confirmed).then(|| {
        let message = format!("{count} workers share the {cores} usable cores{each} (after affinity and any container's quota), and {why}");
        (message, Some(if is_occupied { cores as i64 } else { 0 }))
    })
}

fn slow_transform(input: &FindingInput) -> Option<Finding> {
    let (waits, loading) = (waits(input)?, input.loading()?);
    let part = loading.slowest.as_ref().filter(|part| part.share >= MOST_OF_LOADING)?;
    let native = matches!(input.record.plan.workload, Workload::Native { .. });
    let fix = match part.kind {
        PartKind::Decode if native => {
            "Store the images nearer to the size that is trained on, or set cache=memory"
        }
        PartKind::Decode => "Store the data nearer to the size that is trained on, or already decoded",
        PartKind::Transform if native => "Store the images nearer to the size that is trained on",
        PartKind::Transform if input.record.environment.device.id.is_cpu() => {
            "Apply it after shrinking the sample, or once ahead of training"
        }
        PartKind::Transform => {
            "Apply it after shrinking the sample, once ahead of training, or to whole batches on the GPU"
        }
        PartKind::Collate => "Move its work ahead of training, or do it on whole tensors",
        // A line that waits is reading from storage, which more workers hide.
        PartKind::Line if loading.computing_share < COMPUTES => return None,
        PartKind::Line => "Make it cheaper, or do its work once ahead of training",
    };
    let message = format!(
        "{} of the loader's {} a sample goes to {}, and the baseline waits for batches {} of the time. {fix}.",
        percent(part.share),
        figures::brief(loading.sample_s),
        part.name,
        percent(waits)
    );
    // With workers, the wait may be for their start or for passing batches on.
    let explains = workers(input.standings.baseline()?) == 0 || occupies(input, loading.sample_s);
    (loading.sample_s >= TRIVIAL_S && explains).then(|| finding("slow-transform", message))
}

fn page_cache(input: &FindingInput) -> Option<Finding> {
    let loading = input.loading()?;
    let sizes = loading.data_bytes.zip(input.record.environment.machine.memory_bytes);
    let too_large = sizes.filter(|(data, memory)| data > memory).map(|(data, memory)| {
        format!(
            "The data is about {} and memory is {}, so every epoch reads from storage, while a short trial may find \
             its files cached.",
            ByteSize(data),
            ByteSize(memory)
        )
    });
    let slower = |&cold_s: &f64| cold_s >= COLD_IS_SLOWER * loading.sample_s && occupies(input, cold_s);
    let cold = loading.cold_sample_s.filter(slower).map(|cold_s| {
        format!(
            "A sample took {} from storage and {} from the page cache, so the rate depends on what has been read \
             before.",
            figures::brief(cold_s),
            figures::brief(loading.sample_s)
        )
    });
    let evidence: Vec<String> = too_large.into_iter().chain(cold).collect();
    let message = format!(
        "{} Keep the data on a fast local disk, make it smaller or pack it into large files, and check the lasting \
         rate with `autotune verify`.",
        evidence.join(" ")
    );
    (!evidence.is_empty()).then(|| finding("page-cache", message))
}
