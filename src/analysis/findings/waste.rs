//! The findings about needless work: its line, its cost, the gain on offer and the rewrite.

use bytesize::ByteSize;

use super::finding;
use super::input::FindingInput;
use crate::analysis::diagnosis::validation::Validation;
use crate::analysis::hot_lines::{HotLine, SlowCode};
use crate::analysis::waste::{self, NeedlessWork};
use crate::analysis::{Entry, rounding, winners};
use crate::figures::{self, percent};
use crate::journal::Purpose;
use crate::protocol::inspection::WasteKind;
use crate::protocol::profile::Activity;
use crate::protocol::trial::{Cadence, Finding, Probe};
use crate::space::Value;

/// A line outside the model's work is named from this share of a step on, if it also takes this long.
const SLOW_LINE_SHARE: f64 = 0.2;
const SLOW_LINE_S: f64 = 0.5e-3;
/// Validation within epochs is too frequent from this share of the time on.
const VALIDATION_SHARE: f64 = 0.4;
/// A cache with room for this share of the samples is said to hold them all.
const WHOLE_CACHE_SHARE: f64 = 0.99;
/// No gain is said to be larger than this.
const LARGEST_GAIN: f64 = 100.0;

pub fn all(input: &FindingInput, mut lines: Vec<HotLine>, slow_code: &[SlowCode]) -> Vec<Finding> {
    let faults = input.record.inspected().map(waste::faults).unwrap_or_default();
    lines.retain(|line| faults.iter().all(|fault| fault.waste.site != Some(line.site())));
    lines.retain(|line| slow_code.iter().all(|code| !code.sites.contains(&line.site())));
    let of_faults = faults.iter().map(|fault| of_fault(input, fault));
    of_faults.chain(slow_line(input, &lines)).chain(frequent_validation(input, &lines)).collect()
}

fn up_to(share: f64) -> String {
    format!("up to {}x as fast", figures::rough_rate((1.0 / (1.0 - share)).min(LARGEST_GAIN)))
}

fn of_fault(input: &FindingInput, fault: &NeedlessWork) -> Finding {
    let (code, cause, rewrite) = wording(fault);
    let measured = fault.waste.kind.fix().and_then(|(knob, value)| {
        Some(format!("With {knob}={value} training ran {:.1}x as fast.", measured_gain(input, knob, &value)?))
    });
    let cost = fault.share.map(|share| match measured {
        Some(_) => format!("That takes {} of a step.", percent(share)),
        None => format!("That takes {} of a step, so training could run {}.", percent(share), up_to(share)),
    });
    let held = fault.obstacle.as_ref().map(|why| format!("It is left as it is, since {why}."));
    let sentences = [Some(cause), cost, measured, held, Some(rewrite)];
    finding(code, sentences.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

/// A fix's gain over the baseline, from its best trial with no other change of recipe, or else from its probe.
fn measured_gain(input: &FindingInput, knob: &str, value: &Value) -> Option<f64> {
    let (standings, trials) = (input.standings, &input.record.trials);
    let space = &standings.space;
    let fixes = |entry: &&Entry| {
        let rest = space.axis_index(knob).map(|axis| winners::without(space, &entry.point, axis));
        let fails_check = rounding::failure(input.record, &entry.trial.config).is_some();
        entry.trial.config.get(knob) == Some(value)
            && !fails_check
            && rest.is_some_and(|it| space.keeps_recipe(&it))
    };
    let searched = standings.entries().iter().filter(fixes).filter_map(Entry::rate);
    let probed = trials.iter().filter(|trial| {
        let took_effect =
            trial.outcome.ready.as_ref().is_some_and(|ready| ready.effective.get(knob) == Some(value));
        trial.purpose == Purpose::Probe(Probe::Fix) && took_effect
    });
    let rates = searched.chain(probed.filter_map(|trial| trial.outcome.rate));
    Some(rates.map(|rate| rate.per_s).reduce(f64::max)? / standings.baseline()?.rate()?.per_s)
}

/// The code, what happens and what to do.
fn wording(fault: &NeedlessWork) -> (&'static str, String, String) {
    let (waste, detail) = (fault.waste, &fault.waste.detail);
    let at = waste.site.as_ref().map(|site| format!(" ({site})")).unwrap_or_default();
    let (code, cause, rewrite) = match waste.kind {
        WasteKind::Cache => {
            let [needed, limit] = [waste.memory_bytes, waste.limit_bytes].map(ByteSize);
            let cause =
                format!("In every epoch, the loader{at} computes {detail} again, with the same result.");
            let room = if waste.kept_share() < WHOLE_CACHE_SHARE {
                format!(
                    "All of them need about {needed} and AUTOTUNE_CACHE_LIMIT allows {limit}, so there is room to \
                     keep {} of the samples. The others are computed in every epoch.",
                    percent(waste.kept_share())
                )
            } else {
                format!("That needs up to {needed}, and AUTOTUNE_CACHE_LIMIT allows {limit}.")
            };
            let rewrite = format!(
                "Do that work once before training, or keep its results in memory with cache=memory. {room}"
            );
            return ("repeated-loading", cause, rewrite);
        }
        WasteKind::BatchedFetch => (
            "single-rows",
            format!("The loader takes rows from memory one at a time and joins them{at}."),
            "Index the data once for a batch: `sampler=BatchSampler(...), batch_size=None`.",
        ),
        WasteKind::CleanupEveryStep => (
            "cleanup-every-step",
            format!("The loop calls {detail} in its steps{at}."),
            "Call it once an epoch, or only when memory runs short.",
        ),
        WasteKind::DetectAnomaly => (
            "anomaly-detection",
            format!("Autograd's anomaly detection is on{at}, which records a traceback for every operation."),
            "Without it, a NaN in a gradient no longer raises an error that names the operation behind it, so turn \
             it on only to look for one.",
        ),
        WasteKind::MergeParamGroups => (
            "many-param-groups",
            format!("The optimizer{at} updates its weights in {detail}."),
            "Give it one group for each set of settings. Checkpoints with the old groups then no longer load.",
        ),
        WasteKind::FastImages => (
            "slow-image-pipeline",
            format!("The data set{at} {detail}."),
            "Resize uint8 tensors with `transforms.v2`, call `Image.draft` on a large JPEG, and convert and \
             normalise each batch as a whole on the device.",
        ),
        WasteKind::ResizeFirst => (
            "augment-before-resize",
            format!("The data set{at} applies {detail} to whole pictures, and only then shrinks them."),
            "Put the resize first. That is another recipe, since the pictures then differ slightly.",
        ),
        WasteKind::MergeMicroBatches => (
            "small-micro-batches",
            format!("Each update adds up the gradients of {detail}{at}."),
            "Use larger micro-batches and fewer of them, so that an update has the same samples. Check that the \
             loss, the logging and the schedule do not depend on their number.",
        ),
        WasteKind::DdpNoSync => (
            "exchange-every-pass",
            format!("The ranks exchange their gradients in each of an update's {detail}{at}."),
            "Run all but the last of them under `model.no_sync()`.",
        ),
        WasteKind::GradientCheckpointing => (
            "needless-checkpointing",
            format!("Gradient checkpointing{at} runs {detail} again in each backward pass, to save memory."),
            "Turn it off where the longest batch then still fits, and the recomputed layers keep no statistics, as \
             BatchNorm does.",
        ),
        WasteKind::FreezeUntrained => (
            "unused-gradients",
            format!(
                "The backward pass computes gradients that the optimizer{at} does not use, for {detail}."
            ),
            "Call `requires_grad_(False)` on those weights for as long as nothing trains them, or reads or clips \
             their gradients.",
        ),
        WasteKind::FusedAttention => (
            "eager-attention",
            format!("The model{at} computes its attention {detail}, and not in one fused kernel."),
            "Load it with `attn_implementation=\"sdpa\"`, unless the script reads the attention weights.",
        ),
        WasteKind::Padding => (
            "fixed-padding",
            format!("The model's inputs are padded to {detail}{at}."),
            "Pad each batch to its own longest sample. That is left to you, since it changes the results of a model \
             that does not mask its padding.",
        ),
        WasteKind::FreshIterator => (
            "fresh-iterator",
            format!(
                "The loop makes a new iterator over its loader for each step{at}, and waits for it to start."
            ),
            "Make the iterator once before the loop, and again when it runs out. That is left to you, since it \
             changes which samples are drawn.",
        ),
        WasteKind::LaunchBlocking => (
            "launch-blocking",
            "CUDA_LAUNCH_BLOCKING is 1, so Python waits for every kernel before it queues the next."
                .to_owned(),
            "Unset it. A CUDA error may then be reported at a later line than the one behind it.",
        ),
    };
    (code, cause, rewrite.to_owned())
}

fn slow_line(input: &FindingInput, lines: &[HotLine]) -> Option<Finding> {
    let baseline =
        input.baseline().filter(|outcome| outcome.ready.as_ref().is_some_and(|r| r.collecting.is_none()))?;
    let step_s = baseline.step_s()?;
    let is_slow = |share: f64| share >= SLOW_LINE_SHARE && share * step_s >= SLOW_LINE_S;
    let (subject, share) = lines.iter().find_map(|line| {
        let (site, (activity, share)) = (line.site(), line.activity);
        if let Some(part) = line.inside.iter().find(|part| is_slow(part.overhead_share)) {
            return Some((format!("Inside {site}, {}", part.name), part.overhead_share));
        }
        let within = line.callback.as_ref().map(|callback| format!(", in {callback},")).unwrap_or_default();
        let is_named = activity == Activity::Other && is_slow(share) && !line.trains && line.frequency >= 0.5;
        is_named.then(|| (site + &within, line.share))
    })?;
    let message = format!(
        "{subject} takes {} of a step, outside the model's passes and its optimizer, so training could run {}. If it \
         computes a metric, logs or saves, run it every 50 steps or once an epoch. If it prepares data, move it into \
         a DataLoader with workers.",
        percent(share),
        up_to(share)
    );
    Some(finding("slow-line", message))
}

fn frequent_validation(input: &FindingInput, lines: &[HotLine]) -> Option<Finding> {
    let validation = Validation::new(input.record);
    let Validation::Measured(measured) = &validation else { return None };
    let Cadence::EverySteps { steps } = measured.cadence else { return None };
    let validating_s = input.standings.job?.validation_per_sample_s(measured.own.pass_s?);
    let share = validating_s / (validating_s + 1.0 / input.standings.baseline()?.rate()?.per_s);
    let line = lines.iter().find(|line| line.activity.0 == Activity::Validation).map(HotLine::site);
    let message = format!(
        "Validation{} runs every {steps} steps and takes {} of the time, so the job could run {}. Run it every {} \
         steps, or on a part of its data. That is left to you, since it changes what the script reports.",
        line.or(measured.site.clone()).map(|site| format!(" ({site})")).unwrap_or_default(),
        percent(share),
        up_to(share),
        steps.saturating_mul(10)
    );
    (share >= VALIDATION_SHARE).then(|| finding("frequent-validation", message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_that_cannot_hold_everything_is_said_to_keep_its_share() {
        let rewrite = |limit_bytes: u64| {
            let waste = serde_json::json!(
                {"kind": "cache", "detail": "", "memory_bytes": 1000, "limit_bytes": limit_bytes}
            );
            let waste = &serde_json::from_value(waste).unwrap();
            wording(&NeedlessWork { waste, share: None, obstacle: None }).2
        };
        assert!(rewrite(400).contains("room to keep 40% of the samples"), "{}", rewrite(400));
        assert!(rewrite(4000).ends_with("AUTOTUNE_CACHE_LIMIT allows 3.9 KiB."), "{}", rewrite(4000));
    }
}
