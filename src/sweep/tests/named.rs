//! Each value that the user lists gets a trial, unless a limit or a measurement says why not.

use std::cell::Cell;

use serde_json::json;

use super::diagnoses::job;
use super::pipeline::SimulatedScript;
use super::rig::{Rig, flag, number, steady};
use crate::analysis::untried_reason::Reason;
use crate::journal::Purpose;
use crate::protocol::inspection::Inspection;
use crate::protocol::trial::Step;
use crate::report::Report;
use crate::report::tests::page_text;
use crate::space::knob::caches_samples;
use crate::space::{Config, describe};
use crate::trial::{Outcome, Status};

fn untried(report: &Report) -> Vec<(Reason, String)> {
    let reasons = report.summary.search.untried_because.iter();
    reasons.map(|(&why, values)| (why, serde_json::to_string(values).unwrap())).collect()
}

/// A trial whose detectors have found these kinds of needless work, each with its seconds in a step.
fn inspected(kinds: &[(&str, f64)], per_s: f64) -> Outcome {
    let waste = kinds.iter().map(|(kind, step_s)| {
        let waste =
            json!({"kind": kind, "step_s": step_s, "detail": "", "memory_bytes": 0, "limit_bytes": 0});
        serde_json::from_value(waste).unwrap()
    });
    let found = Inspection { waste: waste.collect(), ..Default::default() };
    let steps = vec![Step { samples: 32, ..Step::default() }];
    Outcome { inspection: Some(found.into()), steps, ..steady(per_s) }
}

#[test]
fn a_long_launch_is_not_taken_for_the_cost_of_every_trial() {
    let launch_s = Cell::new(20.0);
    let rig = Rig::new(move |config| Outcome {
        launch_s: launch_s.take(),
        ..steady(100.0 * number(config, "num_workers").max(1.0))
    });
    let report = rig.sweep("[space]\nnum_workers = [0, 2, 4]\n[search]\nbudget = 40");
    assert_eq!((report.summary.search.tried, untried(&report)), (3, vec![]));
}

#[test]
fn a_listed_value_comes_before_the_time_for_confirmation() {
    let rig = || Rig::new(|_| Outcome { wall_s: 1.0, ..steady(100.0) });
    for budget_s in 7..60 {
        let report =
            rig().sweep(&format!("[space]\npin_memory = [false, true]\n[search]\nbudget = {budget_s}"));
        assert_eq!(report.summary.search.tried, 2, "{budget_s}");
    }
    let report = rig().sweep("[space]\npin_memory = [false, true]\n[search]\nbudget = 4");
    assert_eq!(untried(&report), [(Reason::Budget, r#"{"pin_memory":[true]}"#.to_owned())]);
}

#[test]
fn a_detected_cache_is_tried_with_no_other_change_after_one_trial_without_it() {
    let rig = Rig::new(|config| {
        inspected(&[("cache", 0.1)], if config["cache"] == "memory".into() { 300.0 } else { 100.0 })
    });
    let record = rig.sweep("[space]\nnum_workers = [0, 2, 4]\ncache = ['none', 'memory']").record;
    let searched = record.trials.iter().filter(|trial| trial.purpose == Purpose::Search);
    let changes: Vec<_> = searched.map(|trial| describe(&record.plan.changes(&trial.config))).collect();
    assert!(!changes[0].contains("cache") && changes[1] == "cache=memory", "{changes:?}");
}

#[test]
fn a_cache_that_pays_only_once_the_resize_comes_first_joins_that_recipe_alone() {
    let mut rig = Rig::new(|config| {
        let per_s = match (config.get("resize_first") == Some(&true.into()), caches_samples(config)) {
            (false, _) => 100.0,
            (true, false) => 400.0,
            (true, true) => 1200.0,
        };
        inspected(&[("cache", 0.002), ("resize_first", 0.3)], per_s)
    });
    rig.workload = "command = ['python']";
    let report = rig.sweep("[space]\nresize_first = [false, true]\ncache = ['none', 'memory']");
    let searched = report.record.trials.iter().filter(|trial| trial.purpose == Purpose::Search);
    let changes: Vec<_> =
        searched.map(|trial| describe(&report.record.plan.changes(&trial.config))).collect();
    assert!(changes.contains(&"cache=memory resize_first=true".to_owned()), "{changes:?}");
    assert_eq!(super::changes(&report).0, "");
}

#[test]
fn a_job_of_one_epoch_rules_out_adding_a_cache_but_not_dropping_one() {
    let untried_from = |own: &str| {
        let pipeline = SimulatedScript { epochs: Some(1), ..job(30.0, 10.0, 0) };
        untried(
            &pipeline.sweep(&format!("[space]\ncache = ['none', 'memory']\n[baseline]\ncache = '{own}'"), 1),
        )
    };
    assert_eq!(untried_from("none"), [(Reason::JobTooShort, r#"{"cache":["memory"]}"#.to_owned())]);
    assert_eq!(untried_from("memory"), []);
}

#[test]
fn workers_win_over_a_cache_that_is_no_faster() {
    let is_fed = |config: &Config| config["cache"] == "memory".into() || number(config, "num_workers") > 0.0;
    let rig = Rig::new(move |config| steady(if is_fed(config) { 300.0 } else { 100.0 }));
    let report =
        rig.sweep("[space]\nnum_workers = [0, 4]\ncache = ['none', 'memory']\n[search]\nstrategy = 'grid'");
    assert_eq!(describe(&report.record.plan.changes(&report.summary.best.setting.config)), "num_workers=4");
}

#[test]
fn workers_that_a_cache_has_made_needless_are_dropped() {
    let rig = Rig::new(|config| {
        let per_s = match (config["cache"] == "memory".into(), number(config, "num_workers") > 0.0) {
            (false, has_workers) => {
                if has_workers {
                    180.0
                } else {
                    100.0
                }
            }
            (true, has_workers) => {
                if has_workers {
                    600.0
                } else {
                    1100.0
                }
            }
        };
        inspected(&[("cache", 0.3)], per_s)
    });
    let report = rig.sweep("[space]\nnum_workers = [0, 1, 2, 4]\ncache = ['none', 'memory']");
    assert_eq!(super::changes(&report).0, "cache=memory");
}

#[test]
fn no_prior_overrules_the_user() {
    let rig = Rig::new(|config| steady(if config["precision"] == "fp16".into() { 300.0 } else { 100.0 }));
    let space = "precision = ['fp32', 'fp16']\ncompile = [false, true]\nnum_workers = [0, 1, 64]\nprefetch_factor = [2, 32]";
    let report = rig.sweep(&format!("[space]\n{space}\n[search]\nbudget = 60"));
    assert_eq!(untried(&report), []);
    assert_eq!(report.summary.best.setting.config["precision"], "fp16".into());
}

#[test]
fn a_value_that_failed_beside_another_is_tried_again_without_it() {
    let rig = Rig::new(|config| match (flag(config, "compile"), flag(config, "channels_last")) {
        (true, _) => Outcome::failed(Status::Crashed, "no"),
        (false, last) => steady(if last { 300.0 } else { 100.0 }),
    });
    let report = rig.sweep("[space]\ncompile = [false, true]\nchannels_last = [false, true]");
    assert!(flag(&report.summary.best.setting.config, "channels_last"));
}

#[test]
fn a_measurement_or_a_limit_is_named_for_what_is_left() {
    let rig = || {
        Rig::new(|config| match number(config, "batch_size") {
            size if size > 8.0 => Outcome::failed(Status::Oom, "full"),
            _ => steady(100.0),
        })
    };
    let sizes = "[space]\nbatch_size = [8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096]\n";
    let report = rig().sweep(sizes);
    assert!(matches!(untried(&report)[..], [(Reason::Memory, _)]), "{:?}", untried(&report));
    let said = page_text(&report);
    assert!(said.contains("Left untried: batch_size=") && said.contains("ran out of memory)"), "{said}");
    let report = rig().sweep(&format!("{sizes}[search]\ntrials = 1"));
    assert!(matches!(untried(&report)[..], [(Reason::Trials, _)]));
}

#[test]
fn a_range_is_searched_and_not_listed() {
    let report = Rig::new(|_| steady(100.0)).sweep("[space]\nthreads = { from = 1, to = 64 }");
    assert!(matches!(untried(&report)[..], [(Reason::NoGainExpected, _)]));
}
