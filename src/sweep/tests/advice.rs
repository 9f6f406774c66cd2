//! What a diagnosis calls the model's time, and that it advises only what can act.

use super::diagnoses::{assert_says, job, words};
use super::pipeline::SimulatedScript;
use crate::protocol::profile::{Activity, Fault, FaultKind, Profile, SourceLine, StackTime};
use crate::protocol::trial::Ready;
use crate::report::Report;

/// A step on one line, of which this share is in kernels.
fn profile(kernel_share: f64) -> Profile {
    let line = SourceLine { file: "t.py".into(), cell: None, line: 7, text: "step()".into() };
    let stack = StackTime {
        lines: vec![0],
        activity: Activity::Model,
        component: None,
        worker: 0,
        seconds: 1.0,
        native_s: Some(kernel_share),
        steps: 1,
    };
    Profile { steps: 1, lines: vec![line], stacks: vec![stack], ..Profile::default() }
}

fn with_a_loop() -> Profile {
    let mut profile = profile(0.1);
    profile.stacks.push(StackTime { seconds: 3.0, ..profile.stacks[0].clone() });
    let kind = FaultKind::ElementLoop;
    profile.faults.push(Fault { kind, stacks: vec![1], loop_line: Some(0), backward_share: 0.0 });
    profile
}

/// A long job in fp32 on a CPU with bf16, a compiler and one of its four cores in use.
fn untuned(ready: &mut Ready) {
    let own = [
        ("precision", "fp32".into()),
        ("compile", false.into()),
        ("threads", 1.into()),
        ("channels_last", false.into()),
    ];
    for (name, value) in own {
        ready.effective.entry(name.to_owned()).or_insert(value);
    }
}

fn computing(in_ready: fn(&mut Ready)) -> SimulatedScript {
    SimulatedScript { in_ready: Some(in_ready), cpu_has_bf16: true, ..job(0.1, 500.0, 0) }
}

fn advice(report: &Report) -> String {
    words(report).lines().skip_while(|line| *line != "What to do next:").nth(1).unwrap().trim().to_owned()
}

#[test]
fn only_time_in_kernels_is_called_compute() {
    let in_kernels = SimulatedScript { profile: Some(|| profile(0.9)), ..computing(untuned) };
    assert_says(&in_kernels.diagnose(), &["Bottleneck: compute", "90% of a step in kernels, 10% in Python"]);
    let report = SimulatedScript { profile: Some(|| profile(0.25)), ..in_kernels }.diagnose();
    assert_says(&report, &["Bottleneck: python; fixing it gains at most 4.00x"]);
    assert_eq!(advice(&report), "Try compiling, for fewer calls from Python.");
}

#[test]
fn a_loop_over_elements_is_overhead_and_comes_first_even_after_a_gain() {
    let script = SimulatedScript { profile: Some(with_a_loop), ..computing(untuned) };
    let report = script.diagnose();
    assert_says(
        &report,
        &["Bottleneck: step-overhead", "[element-loop] The Python loop at t.py:7", "about 4.0x"],
    );
    assert!(advice(&report).starts_with("Rewrite t.py:7, which takes 75%"), "{}", words(&report));
    let swept = SimulatedScript { load: 500.0, ..script }.sweep(super::diagnoses::GRID, 1);
    assert!(words(&swept).starts_with("Best:") && words(&swept).contains("The Python loop at t.py:7"));
}

#[test]
fn a_setting_is_advised_only_where_it_can_act() {
    let all = computing(untuned);
    let no_compiler = computing(|ready| {
        untuned(ready);
        ready.inert.insert("compile".into(), "there is no compiler".into());
    });
    let tuned = computing(|ready| {
        let own = [("precision", "bf16".into()), ("compile", true.into()), ("threads", 4.into())];
        ready.effective.extend(own.map(|(name, value)| (name.to_owned(), value)));
    });
    let cases = [
        (all, "Try bf16, compiling and torch.set_num_threads(4)."),
        (SimulatedScript { cpu_has_bf16: false, ..all }, "Try compiling and torch.set_num_threads(4)."),
        (no_compiler, "Try bf16 and torch.set_num_threads(4)."),
        // This job ends after 20 s.
        (SimulatedScript { model: 20.0, ..all }, "Try bf16 and torch.set_num_threads(4)."),
        (SimulatedScript { copy: Some(1.0), ..all }, "Try bf16, compiling and channels_last."),
        (tuned, "Use a smaller model, smaller inputs or a faster device."),
    ];
    for (script, expected) in cases {
        assert_eq!(advice(&script.diagnose()), expected);
    }
}

#[test]
fn a_gpu_is_advised_only_where_there_is_one() {
    assert!(!words(&job(120.0, 10.0, 4).diagnose()).contains("on the GPU"));
    assert_says(&SimulatedScript { copy: Some(1.0), ..job(120.0, 10.0, 4) }.diagnose(), &["on the GPU"]);
}

#[test]
fn a_sweep_that_was_cut_short_does_not_advise_what_it_has_measured() {
    let space =
        "[space]\nthreads = [1, 4, 2]\n[baseline]\nthreads = 1\n[search]\nstrategy = \"grid\"\ntrials = 2\n";
    let text = words(&computing(untuned).sweep(space, 1));
    assert!(text.contains("Try bf16 and compiling."), "{text}");
}
