//! Diagnoses of simulated scripts: the bottleneck, its words, and what a sweep spends on it.

use std::path::Path;

use super::pipeline::SimulatedScript;
use crate::protocol::data_check::HazardKind;
use crate::protocol::trial::{Cadence, Probe};
use crate::report::Report;
use crate::report::terminal;
use crate::report::tests::page_text;

pub const GRID: &str = "[space]\nnum_workers = [0, 4]\n[search]\nstrategy = \"grid\"\n";

pub fn job(load: f64, model: f64, workers: i64) -> SimulatedScript {
    SimulatedScript { load, model, workers, burst_s: 0.5, ..SimulatedScript::default() }
}

/// What the terminal shows.
pub fn words(report: &Report) -> String {
    console::strip_ansi_codes(&terminal::summary(report, Path::new("out"))).into_owned()
}

/// Looks where the details are: on the terminal for a diagnosis, and in `report.html` for a sweep.
#[track_caller]
pub fn assert_says(report: &Report, parts: &[&str]) {
    let text = if report.record.diagnosis_only { words(report) } else { page_text(report) };
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in {text}"));
}

#[test]
fn each_bottleneck_is_named_with_its_ceiling_and_its_remedy() {
    let cases = [
        (job(30.0, 10.0, 0), "loader-cpu; fixing it gains at most 4.00x", "num_workers=3; there are 4"),
        (job(120.0, 10.0, 4), "loader-cpu; fixing it gains at most 3.00x", "Make samples cheaper"),
        (job(8.0, 10.0, 0), "loader-cpu; fixing it gains at most 1.80x", "num_workers=1;"),
        (
            SimulatedScript { sleeps: true, ..job(115.0, 10.0, 0) },
            "loader-io; fixing it gains at most 12.5x",
            "num_workers=12:",
        ),
        (
            SimulatedScript { sleeps: true, ..job(115.0, 10.0, 2) },
            "loader-io; fixing it gains at most 5.75x",
            "num_workers=12:",
        ),
        (
            SimulatedScript { handover: 4.0, ..job(1.0, 2.0, 4) },
            "loader-overhead; fixing it gains at most 3.00x",
            "num_workers=0:",
        ),
        (
            SimulatedScript { restart: 1000.0, ..job(30.0, 10.0, 4) },
            "loader-overhead; fixing it gains at most 2.00x",
            "persistent_workers=True",
        ),
        (
            SimulatedScript { streams: true, ..job(30.0, 10.0, 0) },
            "loader-cpu;",
            "Each worker repeats an IterableDataset",
        ),
        (job(0.3, 0.2, 0), "loader-overhead; fixing it gains at most 2.50x", "__getitems__"),
        (
            SimulatedScript { copy: Some(10.0), ..job(8.0, 10.0, 4) },
            "transfer; fixing it gains at most 2.00x",
            "pin_memory=True",
        ),
        (
            SimulatedScript { copy: Some(1.0), ..job(8.0, 9.0, 4) },
            "compute; the loader caps any gain at 5.00x",
            "a faster device",
        ),
        (job(2.5, 10.0, 0), "compute; the loader caps any gain at 5.00x", "Loading still costs 20%"),
        (job(38.0, 10.0, 4), "compute; the loader caps any gain at 1.05x", "a faster device"),
    ];
    for (pipeline, headline, remedy) in cases {
        let report = pipeline.diagnose();
        assert_says(&report, &[&format!("Bottleneck: {headline}"), remedy]);
        let summary = serde_json::to_value(&report.summary).unwrap();
        assert_eq!(summary["bottleneck"], headline.split(';').next().unwrap());
    }
}

#[test]
fn a_cheap_loader_is_not_blamed_for_a_lucky_probe_of_the_model() {
    let script = SimulatedScript { drift: 5.0, inspects_loading: true, burst_s: 8.0, ..job(0.1, 10.0, 2) };
    let report = script.sweep(GRID, 1);
    assert_says(&report, &["Bottleneck of the baseline: compute"]);
    // That needs no probe of the loader, for which a short job has no time.
    let probes: Vec<_> = report.record.trials.iter().filter_map(|trial| trial.purpose.probe()).collect();
    assert!(probes.contains(&Probe::Model) && !probes.contains(&Probe::Loader), "{probes:?}");
}

#[test]
fn a_gpu_step_is_split_by_a_probe_of_its_own_and_shown_with_the_cards_load() {
    let report =
        SimulatedScript { copy: Some(2.0), gpu_busy_share: Some(0.3), ..job(4.0, 14.0, 0) }.diagnose();
    let step = "20 ms: data wait 20%, copy 10%, forward 21%, backward 42%, optimizer 7%";
    assert_says(
        &report,
        &[step, "busy 30% of the time, 2.0 GiB of 8.0 GiB in use", "The GPU waits for Python"],
    );
    assert_says(
        &report,
        &["Loader alone 2500, model alone 625.0, both 500.0 samples/s", "20 s for 10 epochs"],
    );
}

#[test]
fn a_length_that_was_read_from_the_loops_holds_unless_the_probe_gets_further() {
    let validation = Some(Cadence::Every { epochs: 1 });
    let read = |steps| SimulatedScript { validation, read_steps: Some(steps), ..job(44.5, 55.5, 0) };
    // The probe has met one round of validation, and the job has 50.
    assert_eq!(read(5000).diagnose().summary.diagnosis.unwrap().job_s.map(f64::round), Some(550.0));
    let proven = read(5000).sweep(GRID, 1).summary.best.job.unwrap();
    assert_eq!((proven.epochs, proven.baseline_s.round()), (50.0, 550.0));
    assert_says(&read(300).diagnose(), &["unknown; pass --epochs N to autotune itself"]);
}

#[test]
fn validation_counts_in_the_job_as_often_as_it_is_known_to_run() {
    let cases = [
        (None, "none was seen", 100.0),
        (Some(Cadence::Every { epochs: 1 }), "1.0 s a pass, 9% of an epoch", 110.0),
        (Some(Cadence::Every { epochs: 5 }), "1.0 s a pass every 5 epochs, 2% of an epoch", 102.0),
        (Some(Cadence::After { epochs: 1 }), "9% of an epoch if it follows every one", 110.0),
        (Some(Cadence::EverySteps { steps: 10 }), "1.0 s a pass every 10 steps, 50% of the job", 200.0),
        (Some(Cadence::WithinEpochs), "so it is not counted", 100.0),
        (Some(Cadence::Unreached), "not reached, so not counted", 100.0),
    ];
    for (validation, expected, job_s) in cases {
        let pipeline = SimulatedScript { validation, ..job(44.5, 55.5, 0) };
        let (alone, swept) = (pipeline.diagnose(), pipeline.sweep(GRID, 1));
        assert_says(&alone, &[expected]);
        assert_says(&swept, &[expected]);
        assert_eq!(alone.summary.diagnosis.unwrap().job_s.map(f64::round), Some(job_s));
        let is_counted = !expected.contains("not counted");
        assert_eq!(swept.summary.best.job.map(|job| job.baseline_s.round()), is_counted.then_some(job_s));
    }
}

#[test]
fn validation_gets_workers_only_where_they_were_measured_to_help() {
    let advice = |pipeline: SimulatedScript| {
        let text =
            words(&SimulatedScript { validation: Some(Cadence::Every { epochs: 1 }), ..pipeline }.diagnose());
        text.lines().find_map(|line| line.strip_prefix("  Give the validation loader ").map(String::from))
    };
    assert_eq!(advice(job(38.0, 20.0, 4)).unwrap(), "num_workers=4: it ran 4.2x faster.");
    assert_eq!(
        advice(SimulatedScript { sleeps: true, ..job(64.0, 20.0, 4) }).unwrap(),
        "num_workers=16: it ran 16.5x faster."
    );
    assert_eq!(advice(SimulatedScript { handover: 40.0, ..job(38.0, 20.0, 4) }), None);
    assert_eq!(advice(SimulatedScript { streams: true, ..job(38.0, 20.0, 4) }), None);
    assert_eq!(
        advice(SimulatedScript { hazard: Some(HazardKind::FilePosition), ..job(38.0, 20.0, 4) }),
        None
    );
    assert_eq!(advice(job(1.0, 200.0, 4)), None);
}

#[test]
fn a_sweep_prints_one_figure_and_its_page_says_why() {
    let report = job(30.0, 10.0, 0).sweep(GRID, 1);
    let text = words(&report);
    assert!(
        text.starts_with("Best: 3.94x faster for the whole job.\n  Change:  num_workers=4\n  Next:"),
        "{text}"
    );
    assert!(text.lines().count() <= 6 && !text.contains("4.00x"), "{text}");
    let details = [
        "which is 4.00x (95%",
        "Bottleneck of the baseline: loader-cpu",
        "Loader alone 333.3, model alone 1000, both 250.0",
    ];
    assert_says(&report, &details);
}

#[test]
fn a_sweep_with_no_gain_names_the_cause_and_a_remedy_that_it_has_not_tried() {
    let text = words(&job(30.0, 10.0, 0).sweep("[space]\nnum_workers = [0]\n", 1));
    assert!(text.starts_with("Nothing was tried") && text.contains("Try num_workers=3"), "{text}");
    let text = words(&job(0.01, 10.0, 0).sweep(GRID, 1));
    assert!(
        text.starts_with("Nothing helped") && text.contains("the model's own step. Use a smaller model"),
        "{text}"
    );
}

#[test]
fn the_jobs_gain_counts_validation_as_run_would_have_it_or_is_unknown() {
    let swept =
        |validation, streams| SimulatedScript { validation, streams, ..job(30.0, 10.0, 0) }.sweep(GRID, 1);
    let often = Some(Cadence::EverySteps { steps: 10 });
    // Of 102 s, training goes from 40 to 10, and 100 rounds of validation from 62 to 15.
    let tuned = swept(often, false);
    assert_says(
        &tuned,
        &["4.06x faster for the whole job", "which is 4.00x", "Give the validation loader num_workers=4"],
    );
    assert_eq!(tuned.summary.diagnosis.unwrap().validation.settings()["num_workers"], 4.into());
    assert_says(&swept(often, true), &["1.42x faster for the whole job", "which is 4.00x"]);
    for unknown in [Cadence::Unreached, Cadence::WithinEpochs] {
        let report = swept(Some(unknown), false);
        assert_says(&report, &["Best: 4.00x faster for the training steps.", "The job's gain is unknown"]);
        assert_eq!(report.summary.best.job_speedup, None);
    }
}

#[test]
fn compiling_is_not_tried_for_a_job_that_is_over_sooner() {
    let tried = |model| {
        let report = job(0.1, model, 0).sweep("[space]\ncompile = [false, true]\n", 1);
        report.standings.entries().len()
    };
    // A job has 1,000 steps.
    assert_eq!([tried(5.0), tried(5000.0)], [1, 2]);
}

#[test]
fn a_sweep_probes_within_its_allowance_and_only_once() {
    for (burst_s, probes) in [(0.5, 3), (1.2, 3), (4.0, 2)] {
        let report = SimulatedScript { burst_s, ..job(30.0, 10.0, 0) }.sweep(GRID, 2);
        let record = &report.record;
        // The line probe comes before the search, and is outside the allowance.
        let probed = record
            .trials
            .iter()
            .filter(|trial| trial.purpose.probe().is_some_and(|it| it != Probe::Lines))
            .count();
        // The job's gain depends on validation, so that is probed in any case.
        assert_eq!((probed, record.validation.len()), (probes, 1), "bursts of {burst_s} s");
        // The baseline's own waits are enough to name it.
        assert_says(&report, &["Bottleneck of the baseline: loader-cpu"]);
    }
}

#[test]
fn the_manual_defines_every_key_of_a_diagnosis() {
    fn check(value: &serde_json::Value) {
        for (key, inner) in value.as_object().into_iter().flatten() {
            assert!(include_str!("../../../docs/diagnosis.md").contains(&format!("`{key}`")), "no {key}");
            check(inner);
        }
    }
    let report =
        SimulatedScript { validation: Some(Cadence::Every { epochs: 1 }), ..job(30.0, 10.0, 0) }.diagnose();
    check(&serde_json::to_value(report.summary.diagnosis.unwrap()).unwrap());
}
