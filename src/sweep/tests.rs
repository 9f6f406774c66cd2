//! Whole sweeps on a simulated runner with a simulated clock.

mod advice;
mod cost;
mod diagnoses;
mod hazards;
mod named;
mod pipeline;
mod proof;
mod recorded;
mod rig;
mod safety;
mod simplifying;
mod slots;
mod verdicts;

use rig::{Rig, flag, number, steady};

use crate::analysis::Verdict;
use crate::error::BadInput;
use crate::journal::Ending;
use crate::protocol::trial::Finding;
use crate::report::Report;
use crate::space::describe;
use crate::trial::{Outcome, Status};

const WORKERS: &str = "[space]\nnum_workers = [0, 1, 2, 4, 8]\n";
const GRID: &str = "[search]\nstrategy = \"grid\"\n";

/// 100 samples/s for each worker, up to 400.
fn loader_bound() -> Rig {
    Rig::new(|config| steady(100.0 * number(config, "num_workers").clamp(0.8, 4.0)))
}

fn changes(report: &Report) -> (String, String) {
    let of = |config| describe(&report.record.plan.changes(config));
    (of(&report.summary.best_same_recipe.setting.config), of(&report.summary.best.setting.config))
}

fn codes(report: &Report) -> Vec<&str> {
    report.summary.findings.iter().map(|finding| finding.code.as_str()).collect()
}

fn count(report: &Report, phase: &str) -> usize {
    report.record.trials.iter().filter(|trial| trial.purpose.phase() == phase).count()
}

#[test]
fn the_cheapest_of_the_fastest_wins_and_is_proven_by_fresh_alternating_runs() {
    let report = loader_bound().sweep(&format!("{WORKERS}pin_memory = [false, true]\n{GRID}"));
    assert_eq!(changes(&report).1, "num_workers=4");
    assert_eq!(
        (report.summary.verdict, report.summary.speedup.unwrap().ratio.round()),
        (Verdict::Faster, 5.0)
    );
    assert!((report.summary.best.changes[0].contribution.unwrap() - 5.0).abs() < 1e-9);
    let confirming = report.record.trials.iter().filter(|trial| trial.purpose.round().is_some());
    let order: Vec<f64> = confirming.map(|trial| number(&trial.config, "num_workers")).collect();
    assert_eq!(order, [0.0, 4.0, 4.0, 0.0]);
}

#[test]
fn a_lone_change_contributes_what_was_confirmed() {
    let first_time = std::cell::Cell::new(true);
    let rig = Rig::new(move |config| match number(config, "num_workers") {
        0.0 => steady(100.0),
        _ => steady(if first_time.replace(false) { 300.0 } else { 200.0 }),
    });
    let best = rig.sweep(&format!("[space]\nnum_workers = [0, 4]\n{GRID}")).summary.best;
    assert!((best.changes[0].contribution.unwrap() - 2.0).abs() < 1e-9);
}

#[test]
fn a_lucky_trial_is_found_out_and_the_baseline_stays() {
    let first_time = std::cell::Cell::new(true);
    let lucky = move |config: &_| {
        steady(if number(config, "num_workers") == 2.0 && first_time.replace(false) { 150.0 } else { 100.0 })
    };
    let summary = Rig::new(lucky).sweep(&format!("{WORKERS}{GRID}")).summary;
    assert_eq!((summary.verdict, &summary.best.setting), (Verdict::NoProvenGain, &summary.baseline));
    assert_eq!(summary.speedup.unwrap().ratio, 1.0);
}

#[test]
fn a_batch_size_can_be_best_but_a_smaller_image_never_wins() {
    let rate = |config: &_| {
        steady(
            number(config, "batch_size") * (1.0 + number(config, "num_workers")) * 64.0
                / number(config, "image_size"),
        )
    };
    let space = "[space]\nnum_workers = [0, 2]\nbatch_size = [32, 64]\nimage_size = [64, 32]\n";
    let report = Rig::new(rate).sweep(&format!("{space}{GRID}"));
    assert_eq!(changes(&report), ("num_workers=2".into(), "batch_size=64 num_workers=2".into()));
    let summary = report.summary;
    assert_eq!(
        [summary.best_same_recipe.speedup, summary.speedup].map(|s| s.unwrap().ratio.round()),
        [3.0, 6.0]
    );
    assert!(summary.best.changes_recipe && !summary.best_same_recipe.changes_recipe);
    assert_eq!(
        summary.best_by_image_size.iter().map(|best| best.samples_per_s).collect::<Vec<_>>(),
        [Some(384.0), Some(192.0)]
    );
}

#[test]
fn a_change_that_adds_nothing_is_dropped() {
    let space = "channels_last = [false, true]\nprefetch_factor = [2, 4, 8]\nthreads = [2, 1]\n";
    for seed in 0..4 {
        let report = loader_bound().sweep(&format!("{WORKERS}{space}[search]\nseed = {seed}\n"));
        assert_eq!(changes(&report).1, "num_workers=4");
    }
}

#[test]
fn a_change_that_led_by_one_slow_burst_is_dropped_after_a_rematch() {
    let first_time = std::cell::Cell::new(true);
    let rig = Rig::new(move |config| match (number(config, "num_workers"), flag(config, "channels_last")) {
        (0.0, _) => steady(100.0),
        (_, false) if first_time.replace(false) => steady(380.0),
        _ => steady(400.0),
    });
    let report = rig.sweep(
        "[space]\nnum_workers = [0, 4]\nchannels_last = [false, true]\n[search]\nstrategy = \"anneal\"",
    );
    assert_eq!((changes(&report).1.as_str(), count(&report, "probe")), ("num_workers=4", 1));
}

#[test]
fn a_batch_size_that_led_by_one_lucky_burst_costs_no_confirmation() {
    let first_time = std::cell::Cell::new(true);
    let rig = Rig::new(move |config| match (number(config, "num_workers"), number(config, "batch_size")) {
        (0.0, _) => steady(100.0),
        (_, 64.0) if first_time.replace(false) => steady(422.0),
        _ => steady(400.0),
    });
    let report =
        rig.sweep("[space]\nnum_workers = [0, 4]\nbatch_size = [32, 64]\n[search]\nstrategy = \"anneal\"");
    assert_eq!((changes(&report).0.as_str(), count(&report, "confirm")), ("num_workers=4", 4));
}

#[test]
fn each_kind_of_failure_is_one_row_and_the_sweep_goes_on() {
    let statuses = [Status::Oom, Status::Diverged, Status::Timeout, Status::Crashed];
    let rig = Rig::new(move |config| match number(config, "num_workers") as usize {
        workers @ 1..=4 => Outcome::failed(statuses[workers - 1], "it broke"),
        workers => steady(100.0 + 10.0 * workers as f64),
    });
    let report = rig.sweep(&format!("[space]\nnum_workers = [0, 1, 2, 3, 4, 5]\n{GRID}"));
    for status in statuses {
        assert_eq!(report.record.trials.iter().filter(|trial| trial.outcome.status == status).count(), 1);
    }
    assert_eq!((changes(&report).1.as_str(), codes(&report)), ("num_workers=5", vec!["diverged"]));
}

#[test]
fn a_value_that_keeps_failing_is_reported_once_and_left_alone() {
    let rig = Rig::new(|config| {
        if flag(config, "channels_last") {
            Outcome::failed(Status::Crashed, "view size")
        } else {
            steady(100.0)
        }
    });
    let report =
        rig.sweep(&format!("{WORKERS}channels_last = [false, true]\nbatch_size = [8, 16, 32]\n{GRID}"));
    let (failed, worked): (Vec<_>, Vec<_>) =
        report.standings.entries().iter().partition(|entry| entry.outcome().status.has_failed());
    assert!(failed.len() <= 3 && worked.len() == 15, "{} failed", failed.len());
    assert_eq!(codes(&report), ["value-fails"]);
}

#[test]
fn a_failure_of_two_values_together_bars_neither() {
    let clash = |config: &_| flag(config, "channels_last") && number(config, "batch_size") == 16.0;
    let rig = Rig::new(
        move |config| if clash(config) { Outcome::failed(Status::Crashed, "no") } else { steady(100.0) },
    );
    let report = rig.sweep(&format!("{WORKERS}channels_last = [false, true]\nbatch_size = [8, 16]\n{GRID}"));
    assert_eq!(report.standings.entries().len(), 20);
}

#[test]
fn a_harmful_configuration_never_wins() {
    type Harm = fn(&mut Outcome);
    let harms: [(&str, Harm); 5] = [
        ("diverged", |outcome| outcome.losses.iter_mut().for_each(|loss| *loss *= 1.5)),
        ("duplicate-samples", |outcome| {
            outcome.findings.push(Finding { code: "duplicate-samples".into(), message: "twice".into() })
        }),
        ("over-limit", |outcome| outcome.usage.peak_gpu_bytes = Some(950 << 20)),
        ("over-limit", |outcome| outcome.usage.peak_host_bytes = Some(2000 << 20)),
        // It fits now, but not with all 8 places in the queue filled.
        ("over-limit", |outcome| {
            outcome.ready.as_mut().unwrap().loader.as_mut().unwrap().batch_bytes = Some(300 << 20)
        }),
    ];
    for (code, harm) in harms {
        let rig = Rig::new(move |config| {
            let workers = number(config, "num_workers");
            let mut outcome = steady(100.0 + 100.0 * workers);
            // Other workers draw other augmentations.
            outcome.losses.iter_mut().for_each(|loss| *loss += 0.02 * workers);
            if workers == 8.0 {
                harm(&mut outcome);
            }
            outcome
        });
        let report =
            rig.sweep(&format!("{WORKERS}{GRID}[limits]\ngpu_memory = \"1GiB\"\nhost_memory = \"2GiB\"\n"));
        assert_eq!((changes(&report).1.as_str(), codes(&report)), ("num_workers=4", vec![code]));
    }
}

#[test]
fn a_winner_that_fails_when_repeated_is_not_recommended() {
    let runs = std::cell::Cell::new(0);
    let rig = Rig::new(move |config| match number(config, "num_workers") {
        0.0 => steady(100.0),
        _ if runs.replace(runs.get() + 1) == 2 => Outcome::failed(Status::Oom, "out of memory"),
        _ => steady(300.0),
    });
    let report = rig.sweep(&format!("[space]\nnum_workers = [0, 2]\n{GRID}"));
    assert_eq!((report.summary.verdict, codes(&report)), (Verdict::NoProvenGain, vec!["unreliable"]));
}

#[test]
fn compiling_wins_only_in_a_job_long_enough_to_pay_for_it() {
    // An epoch of 1,000 samples takes 10 s, or 8 s after 40 s of compiling.
    let rig = || {
        Rig::new(|config| {
            let mut outcome = steady(if flag(config, "compile") { 125.0 } else { 100.0 });
            outcome.ready.as_mut().unwrap().compile_s = flag(config, "compile").then_some(40.0);
            outcome
        })
    };
    let sweep =
        |epochs| rig().sweep(&format!("[space]\ncompile = [false, true]\n{GRID}[job]\nepochs = {epochs}\n"));
    assert_eq!(changes(&sweep(10)).1, "");
    let job = sweep(100).summary.best.job.unwrap();
    assert_eq!((job.baseline_s, job.tuned_s, job.break_even_epochs), (1000.0, 840.0, Some(20.0)));
}

#[test]
fn the_budget_includes_confirmation_and_says_what_was_left() {
    let space = "[space]\nnum_workers = { from = 0, to = 60 }\n[search]\nstrategy = \"random\"\n";
    let rig = loader_bound();
    let report = rig.sweep(&format!("{space}budget = \"40s\""));
    let search = &report.summary.search;
    assert!((30.0..=40.0).contains(&search.elapsed_s), "{}", search.elapsed_s);
    assert_eq!((report.summary.verdict, search.ended), (Verdict::Faster, Some(Ending::Budget)));
    assert_eq!(search.untried_values["num_workers"].len(), 61 - search.tried);
    assert!(rig.sweep(&format!("{space}budget = \"80s\"")).summary.search.tried > search.tried + 5);

    let hurried = loader_bound().sweep(&format!("{space}budget = \"9s\"")).summary;
    assert_eq!((hurried.verdict, hurried.speedup), (Verdict::Unconfirmed, None));
    assert!(hurried.search.tried > 2 && hurried.search.elapsed_s <= 9.0);
}

#[test]
fn a_sweep_stopped_at_any_trial_resumes_to_the_same_end() {
    let text = format!("{WORKERS}batch_size = [8, 16]\n{GRID}");
    let searched = |report: &Report| {
        report.standings.entries().iter().map(|entry| entry.point.clone()).collect::<Vec<_>>()
    };
    let whole = loader_bound().sweep(&text);
    for stop in 0..whole.record.trials.len() {
        let rig = loader_bound();
        assert!(rig.attempt(&text, Some(stop)).is_err());
        let resumed = rig.sweep(&text);
        assert_eq!((searched(&resumed), count(&resumed, "search")), (searched(&whole), 9));
        assert_eq!(resumed.summary.best, whole.summary.best);
        assert_eq!(rig.sweep(&text).record.trials.len(), resumed.record.trials.len());
    }
}

#[test]
fn more_values_continue_a_sweep_and_other_knobs_are_refused() {
    let rig = loader_bound();
    assert_eq!(changes(&rig.sweep(&format!("[space]\nnum_workers = [0, 2]\n{GRID}"))).1, "num_workers=2");
    let grown = rig.sweep(&format!("{WORKERS}{GRID}"));
    assert_eq!((changes(&grown).1.as_str(), count(&grown, "search")), ("num_workers=4", 4));
    let error = rig.attempt(&format!("{WORKERS}threads = [1]\n{GRID}"), None).err().unwrap();
    assert!(
        error.is::<BadInput>()
            && error.to_string().contains("was [num_workers] and is now [num_workers, threads]")
    );
}

#[test]
fn inert_knobs_and_values_cost_no_trials() {
    let space = "[space]\ncudnn_benchmark = [false, true]\nfused_optimizer = [false, true]\nprecision = [\"fp32\", \"tf32\", \"bf16\"]\nprefetch_factor = [2, 4]\n";
    let report = Rig::new(|_| steady(100.0)).sweep(&format!("{space}{GRID}"));
    assert_eq!(report.summary.inert_knobs, ["cudnn_benchmark", "fused_optimizer", "prefetch_factor"]);
    assert_eq!((report.record.trials.len(), codes(&report)), (2, vec!["inert-value"]));
}

#[test]
fn a_vast_grid_is_refused_with_its_estimate_and_other_strategies_search_it() {
    let space = "[space]\nnum_workers = { from = 0, to = 999 }\nbatch_size = { from = 1, to = 1000 }\nthreads = { from = 1, to = 1000 }\n";
    let error = loader_bound().attempt(&format!("{space}{GRID}"), None).err().unwrap();
    assert!(error.to_string().contains("1000000000 points would take about 34722 days"), "{error}");
    assert_eq!(
        loader_bound()
            .sweep(&format!("{space}[search]\nstrategy = \"random\"\ntrials = 5"))
            .summary
            .search
            .tried,
        5
    );
}

#[test]
fn a_burst_that_another_program_disturbed_is_run_again() {
    let first_time = std::cell::Cell::new(true);
    let rig = Rig::new(move |config| {
        let disturbed = number(config, "num_workers") == 2.0 && first_time.replace(false);
        let mut outcome = steady(if disturbed { 50.0 } else { 100.0 + 50.0 * number(config, "num_workers") });
        outcome.usage.background_share = Some(if disturbed { 0.5 } else { 0.0 });
        outcome
    });
    assert_eq!(changes(&rig.sweep(&format!("[space]\nnum_workers = [0, 2]\n{GRID}"))).1, "num_workers=2");
}

#[test]
fn a_busy_or_slowing_machine_is_noticed() {
    let trials = std::cell::Cell::new(0.0);
    let rig = Rig::new(move |_| {
        let mut outcome = steady(100.0 - trials.replace(trials.get() + 1.0));
        outcome.usage.background_share = Some(0.5);
        outcome
    });
    let report = rig.sweep(&format!("[space]\nnum_workers = {{ from = 0, to = 20 }}\n{GRID}"));
    assert_eq!((count(&report, "baseline"), codes(&report)), (2, vec!["background-load", "drift"]));
}
