//! `verify` on a stand-in worker that fades or fails on demand: exit codes, and what stays in the
//! results.

use rustix::process::{Pid, Signal, kill_process};

use crate::project::{Project, Said, expect, wait_until};

const WORKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/fading_worker.py");

#[track_caller]
fn run(project: &Project, code: i32, words: &str, fate: &str) -> Said {
    expect(code, project.command(words).env("AUTOTUNE_NATIVE", WORKER).env("FATE", fate).output().unwrap())
}

fn swept() -> Project {
    let project = Project::new(
        "[workload]\nmodel = \"tiny-cnn\"\n[space]\nbatch_size = [1, 2]\n[limits]\ngpu_memory = \"1GiB\"",
    );
    run(&project, 0, "sweep my.toml --strategy grid", "");
    project
}

#[test]
fn the_latest_run_decides_and_the_sweeps_verdict_stays() {
    let project = swept();
    let before = project.summary();
    assert!(before["verify"].is_null());

    let said = run(&project, 3, "verify results/my", "starves");
    assert!(said.stdout.contains("does not hold") && said.stdout.contains("the loader"), "{}", said.stdout);
    let summary = project.summary();
    let slowdown = &summary["verify"]["slowdown"];
    assert_eq!(
        (&summary["verify"]["verdict"], &slowdown["cause"]),
        (&"does-not-hold".into(), &"loader".into())
    );
    assert!((slowdown["to_per_s"].as_f64().unwrap() - 5.0).abs() < 1e-6, "{slowdown}");
    assert!(summary["findings"].as_array().unwrap().iter().any(|finding| finding["code"] == "slowdown"));
    for key in ["baseline", "best", "best_same_recipe", "search"] {
        assert_eq!(summary[key], before[key]);
    }
    assert_eq!(project.trials().last().unwrap()["phase"], "verify");

    let files = ["charts/verify.png", "timeline.csv", "report.html", "summary.json"];
    let files = files.map(|name| project.path("results/my").join(name));
    let contents = || files.each_ref().map(|file| std::fs::read(file).unwrap());
    let written = contents();
    files.iter().for_each(|file| std::fs::remove_file(file).unwrap());
    assert!(project.run(0, "report results/my").stdout.contains("does not hold") && contents() == written);
    assert!(project.read("results/my/report.html").contains("<figure id=\"verify\""));

    let said = run(&project, 0, "verify results/my --allow-recipe-change --json", "");
    let summary: serde_json::Value = serde_json::from_str(&said.stdout).unwrap();
    assert_eq!(
        (&summary["verify"]["config"]["batch_size"], &summary["findings"]),
        (&2.into(), &before["findings"])
    );
    run(&project, 0, "sweep my.toml --strategy grid", "");
    assert_eq!(project.summary(), summary);
}

#[test]
fn a_winner_that_dies_late_does_not_hold_and_another_device_is_refused() {
    let project = swept();
    assert!(run(&project, 2, "verify results/my", "moved").stderr.contains("the sweep ran on cpu"));
    let said = run(&project, 3, "verify results/my", "dies").stdout;
    assert!(said.contains("failed after 41 s (oom): out of memory") && said.contains("verify.png"), "{said}");
}

#[test]
fn a_late_peak_over_the_limit_does_not_hold_and_an_early_ctrl_c_changes_nothing() {
    let project = swept();
    assert!(run(&project, 3, "verify results/my", "swells").stdout.contains("of GPU memory with headroom"));
    let before = project.summary();
    let mut verify = project.command("verify results/my");
    let running = verify.env("AUTOTUNE_NATIVE", WORKER).env("FATE", "stalls").spawn().unwrap();
    wait_until(|| project.path("stalled").exists());
    kill_process(Pid::from_child(&running), Signal::INT).unwrap();
    expect(130, running.wait_with_output().unwrap());
    project.run(0, "report results/my");
    assert_eq!(project.summary(), before);
}

#[test]
fn what_cannot_be_verified_gets_one_message_and_no_new_file() {
    let project = Project::new("[workload]\nreplay = \"table.csv\"");
    project.write("table.csv", "a,status,throughput\n1,ok,5\n2,ok,6\n");
    project.run(0, "sweep my.toml");
    assert!(project.run(2, "verify results/my").stderr.contains("nothing to run"));
    assert!(project.run(2, "verify results/my --for 1s").stderr.contains("too short"));
    assert!(project.run(2, "verify nowhere").stderr.contains("results folder of a sweep"));
    assert!(!project.path("nowhere").exists());
}
