//! The terminal summary, the lines to change, and the CSV files.

use std::path::Path;

use super::{Knob, number, page_text, rated, record, sweep, timed};
use crate::journal::{Ending, columns};
use crate::protocol::trial::Finding;
use crate::report::terminal;
use crate::report::{Report, steps, trials};
use crate::trial::{Outcome, Status};
use crate::workload::{Script, Workload};

const KNOBS: [Knob; 3] = [("num_workers", "0,1,2,4,8"), ("precision", "fp32,bf16"), ("batch_size", "32,64")];

/// Two winners of a script, with a finding for each of `codes`.
fn tuned_script(codes: &[&str]) -> Report {
    let mut record = record(&KNOBS, |config| {
        let mixed = if config["precision"] == "bf16".into() { 1.5 } else { 1.0 };
        Some(rated((1.0 + number(config, "num_workers")) * number(config, "batch_size") * mixed))
    });
    let command = ["python", "train.py"].map(String::from).to_vec();
    record.plan.workload = Workload::Script(Script {
        command,
        env: Default::default(),
        folder: "/job".into(),
        ..Script::default()
    });
    record.environment.device.id = "cuda:0".into();
    let finding =
        |code: &&str| Finding { code: (*code).to_owned(), message: "\u{1b}[2Jwordy end".to_owned() };
    record.plan.findings = codes.iter().map(finding).collect();
    Report::new(record)
}

fn summary(report: &Report) -> String {
    console::strip_ansi_codes(&terminal::summary(report, Path::new("my results"))).into_owned()
}

#[test]
fn the_summary_has_the_gain_the_change_and_the_next_step_and_the_page_has_the_rest() {
    let report = tuned_script(&["drift"]);
    let expected = "\
Best: 13.50x faster for the training steps, but not proven.
  Change:  num_workers=8 precision=bf16
  Note:    Rounding changes with precision=bf16, so results will differ slightly.
  Next:    Repeat the command to prove the gain, with a larger --budget if it had one.

With another batch size: 27.00x faster for the training steps, but not proven.
Another recipe may change what the model learns. To find out: autotune verify 'my results' --quality

Tuning took 40 s on cuda:0. The details are in 'my results/report.html'
";
    assert_eq!(summary(&report), expected);
    let text = page_text(&report);
    let expected = [
        "432.0 samples/s against the baseline's 32.00",
        "Rounding changes with precision=bf16",
        "with torch.autocast(\"cuda\", torch.bfloat16):",
        "With another batch size",
        "the learning rate needs a look",
        "Timed 20 configurations",
        "wordy end",
        "vs baseline",
        "432.013.50",
    ];
    let places = expected.map(|part| text.find(part).unwrap_or_else(|| panic!("no `{part}` in {text}")));
    assert!(places.is_sorted(), "{text}");
}

#[test]
fn only_a_finding_that_means_wrong_training_is_on_the_terminal() {
    let text = summary(&tuned_script(&["drift", "duplicate-samples"]));
    assert!(text.contains("[duplicate-samples]") && text.contains("wordy end"), "{text}");
    assert!(!text.contains("[drift]"), "{text}");
    assert!(
        !terminal::summary(&tuned_script(&["duplicate-samples"]), Path::new("out")).contains("\u{1b}[2J")
    );
}

#[test]
fn nothing_was_tried_and_nothing_helped_are_different_sentences() {
    let swept = |most: f64, ending| {
        let mut record =
            record(&[("a", "1,2,3")], |c| (number(c, "a") <= most).then(|| rated(9.0 / number(c, "a"))));
        record.ended = Some((ending, 3.0));
        Report::new(record)
    };
    let cases = [
        (
            swept(1.0, Ending::Budget),
            "Nothing was tried but the baseline, since the budget ran out.",
            "a larger --budget",
        ),
        (
            swept(1.0, Ending::Trials),
            "Nothing was tried but the baseline, since the trial limit",
            "more --trials",
        ),
        (swept(1.0, Ending::NoGainLeft), "Nothing was tried but the baseline, since no other", "--knob"),
        (swept(2.0, Ending::Budget), "Nothing helped: no setting that was tried", "a larger --budget"),
    ];
    for (report, headline, next) in cases {
        for text in [summary(&report), page_text(&report)] {
            assert!(text.contains(headline) && text.contains(next), "{text}");
            assert_eq!(text.matches("Nothing ").count(), 1, "{text}");
        }
    }
    assert!(!summary(&swept(3.0, Ending::Complete)).contains("Next:"));
}

#[test]
fn compiling_is_advised_in_a_form_that_captures_any_model_and_keeps_checkpoints() {
    let mut record = record(&[("compile", "false,reduce-overhead")], |config| {
        Some(rated(if config["compile"] == false.into() { 10.0 } else { 20.0 }))
    });
    record.plan.workload = tuned_script(&[]).record.plan.workload.clone();
    let text = page_text(&Report::new(record));
    assert!(text.contains("compiled = torch.compile(model, mode=\"reduce-overhead\")"), "{text}");
}

#[test]
fn text_that_a_spreadsheet_would_run_is_neutralised_and_numbers_are_not() {
    let report =
        sweep(&[("=name", "-1,-x,@a,+b,＝c,plain")], |_| Some(Outcome::failed(Status::Crashed, " =cmd()")));
    let bytes = trials::csv(&report).unwrap();
    let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(bytes.as_slice());
    let rows: Vec<_> = reader.into_records().map(Result::unwrap).collect();
    assert_eq!(
        rows.iter().map(|row| &row[2]).collect::<Vec<_>>(),
        ["'=name", "-1", "'-x", "'@a", "'+b", "'＝c", "plain"]
    );
    assert_eq!(rows[1].iter().next_back(), Some("' =cmd()"));
}

fn steps_csv() -> String {
    let mut bytes = Vec::new();
    steps::write(&record(&[("a", "1")], |_| Some(timed(8, 0.000_025, 1.5))), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn each_step_is_a_row_that_says_whether_it_was_timed() {
    let text = steps_csv();
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!(lines.len(), 13);
    assert_eq!(lines[2], "0,1,1500.025,0.025,0.000,8,,false,false,false,false");
    assert_eq!(lines[3], "0,2,1500.025,0.025,0.000,8,,true,false,false,false");
}

#[test]
fn the_manual_defines_every_column_and_key() {
    let summary = serde_json::to_value(tuned_script(&["drift"]).summary).unwrap();
    let objects =
        ["", "/best", "/best/changes/0", "/search", "/findings/0"].map(|path| summary.pointer(path).unwrap());
    let keys = objects.into_iter().flat_map(|object| object.as_object().unwrap().keys()).map(String::as_str);
    let steps = steps_csv();
    let columns = columns::BEFORE_KNOBS.into_iter().chain(columns::AFTER_KNOBS);
    for name in keys.chain(columns).chain(steps.lines().next().unwrap().split(',')) {
        assert!(
            include_str!("../../../docs/reference.md").contains(&format!("`{name}`")),
            "docs/reference.md lacks {name}"
        );
    }
}
