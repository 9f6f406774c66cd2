//! A faster setting that would harm the model, or outgrow the memory later, gets into no patch.

use super::GRID;
use super::diagnoses::{assert_says, job};
use super::pipeline::SimulatedScript;
use crate::protocol::inspection::CopiedPages;
use crate::protocol::rounding::Rounding;
use crate::report::Report;
use crate::space::describe;

fn with_bf16(found: fn() -> Rounding) -> Report {
    let space = "[space]\nnum_workers = [0, 4]\nprecision = [\"fp32\", \"bf16\"]\n";
    SimulatedScript { rounding: Some(found), ..job(40.0, 40.0, 0) }.sweep(&format!("{space}{GRID}"), 1)
}

fn harmed() -> Rounding {
    Rounding { knob: "precision".into(), harm: Some("it blurs layer `0`".into()), ..Rounding::default() }
}

/// Those of `best_same_recipe` and of `best`.
fn changes(report: &Report) -> [String; 2] {
    let winners = [&report.summary.best_same_recipe, &report.summary.best];
    winners.map(|winner| describe(&report.record.plan.changes(&winner.setting.config)))
}

#[test]
fn a_precision_that_passes_is_checked_once_and_keeps_the_recipe() {
    let report = with_bf16(|| Rounding { harm: None, ..harmed() });
    assert_eq!(changes(&report), ["num_workers=4 precision=bf16"; 2]);
    assert_eq!(report.record.outcomes().flat_map(|outcome| &outcome.rounding).count(), 1);
}

#[test]
fn a_precision_that_fails_is_another_recipe_with_its_gain_and_the_reason() {
    let report = with_bf16(harmed);
    assert_eq!(changes(&report), ["num_workers=4", "num_workers=4 precision=bf16"]);
    assert!(report.summary.best.changes_recipe);
    assert_says(
        &report,
        &[
            "With another recipe",
            "adds more than noise, since it blurs layer `0`",
            "2.00x the best without it",
        ],
    );
}

#[test]
fn a_layer_in_float32_saves_the_gain() {
    let report = with_bf16(|| Rounding { float32_layers: vec![vec!["0".into()]], ..harmed() });
    assert_eq!(changes(&report)[0], "num_workers=4 precision=bf16");
    assert_says(&report, &["precision=bf16 leaves `0` in float32, since it blurs"]);
}

#[test]
fn a_precision_with_no_check_fails_the_proof() {
    let report = with_bf16(|| Rounding { knob: "another".into(), ..harmed() });
    assert_eq!(changes(&report)[0], "num_workers=4");
}

#[test]
fn a_change_that_its_guard_ends_in_the_proof_is_left_out() {
    let script = SimulatedScript {
        rounding: Some(|| Rounding { harm: None, ..harmed() }),
        in_proof: Some(|_, side| {
            side.ended_fixes.insert("precision".into(), "the script reads it".into());
        }),
        ..job(40.0, 40.0, 0)
    };
    let space = "[space]\nnum_workers = [0, 4]\nprecision = [\"fp32\", \"bf16\"]\n";
    let report = script.sweep(&format!("{space}{GRID}"), 1);
    assert_eq!(changes(&report)[0], "num_workers=4");
    assert_says(&report, &["later in the job the script reads it"]);
}

#[test]
fn workers_that_would_copy_too_much_of_the_data_set_do_not_win() {
    let copied = || CopiedPages { name: "items".into(), items: 1_000_000, bytes: 1 << 30, sample_bytes: 1e8 };
    let space = "[space]\nnum_workers = [0, 2, 4]\n";
    let report = SimulatedScript { copied_pages: Some(copied), ..job(40.0, 10.0, 0) }
        .sweep(&format!("{space}{GRID}[limits]\nhost_memory = \"3GiB\"\n"), 1);
    assert_eq!(changes(&report)[0], "num_workers=2");
    assert_says(&report, &["`items` holds 1000000 Python objects"]);
}

#[test]
fn workers_whose_queue_would_not_fit_into_shared_memory_are_halved() {
    let pipeline = SimulatedScript {
        in_proof: Some(|config, side| {
            side.queue_bytes =
                config.get("num_workers").and_then(|count| count.as_int()).unwrap_or(0) as u64 * (3 << 28);
        }),
        ..job(40.0, 10.0, 0)
    };
    let report = pipeline.sweep(&format!("[space]\nnum_workers = [0, 2, 4]\n{GRID}"), 1);
    assert_eq!(changes(&report)[0], "num_workers=2");
}
