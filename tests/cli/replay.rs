//! Outputs, resuming and refusals, on a recorded table.

use serde_json::json;

use crate::project::{Project, expect};

const JOURNAL: &str = "results/my/journal.jsonl";
const TABLE: &str =
    "tile,mode,status,throughput\n1,a,ok,10\n1,=1+1,ok,12.5\n2,a,failed,\n2,=1+1,ok,40\n4,a,ok,20\n";

fn project() -> Project {
    let project = Project::new("[workload]\nreplay = \"table.csv\"\n[search]\nstrategy = \"grid\"\n");
    project.write("table.csv", TABLE);
    project
}

#[test]
fn a_sweep_ranks_its_trials_and_writes_every_output() {
    let project = project();
    let said = project.run(0, "sweep my.toml");
    assert!(said.stdout.contains("4.00x") && said.stderr.contains("Searching 5 points"), "{}", said.stdout);
    let summary = project.summary();
    assert_eq!(summary["baseline"], json!({"config": {"tile": 1, "mode": "a"}, "samples_per_s": 10.0}));
    assert_eq!(summary["best"]["config"], json!({"tile": 2, "mode": "=1+1"}));
    assert_eq!((&summary["verdict"], &summary["speedup"]), (&json!("unconfirmed"), &json!(null)));
    let best: toml::Table = project.read("results/my/best.toml").parse().unwrap();
    assert_eq!(
        (best["best"]["tile"].as_integer(), best["best_same_recipe"]["mode"].as_str()),
        (Some(2), Some("=1+1"))
    );

    let trials = project.trials();
    let mut rows: Vec<String> = trials
        .iter()
        .map(|row| ["tile", "mode", "status", "samples_per_s"].map(|name| row[name].as_str()).join(" "))
        .collect();
    rows.sort();
    assert_eq!(rows, ["1 '=1+1 ok 12.5", "1 a ok 10.0", "2 '=1+1 ok 40.0", "2 a crashed ", "4 a ok 20.0"]);
    assert_eq!(trials[0]["phase"], "baseline");
}

#[test]
fn json_and_quiet_leave_nothing_but_the_summary() {
    let project = project();
    let said = project.run(0, "sweep my.toml --json --quiet");
    assert_eq!((said.stdout, said.stderr.as_str()), (project.read("results/my/summary.json"), ""));
}

#[test]
fn a_dry_run_counts_the_points_and_writes_nothing() {
    let project = project();
    assert!(
        project
            .run(0, "sweep my.toml --dry-run --trials 3")
            .stdout
            .contains("5 points; grid would try at most 3")
    );
    assert!(!project.path("results").exists());
}

#[test]
fn the_seed_sets_the_order() {
    let order = |seed: u64| {
        let project = project();
        project.run(0, &format!("sweep my.toml --strategy random --seed {seed}"));
        project.trials().iter().map(|row| row["samples_per_s"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(order(1), order(1));
    assert!((2..6).any(|seed| order(seed) != order(1)));
}

#[test]
fn repeating_the_command_resumes_even_after_a_torn_write() {
    let project = project();
    project.run(0, "sweep my.toml --trials 2");
    let before = project.read(JOURNAL);
    project.write(JOURNAL, &format!("{before}{{\"type\":\"trial\",\"id\":2,\"pha"));
    assert!(project.run(0, "sweep my.toml").stderr.contains("resuming after 2 trials"));
    let after = project.read(JOURNAL);
    assert!(after.starts_with(&before) && project.trials().len() == 5);
    project.run(0, "sweep my.toml");
    assert_eq!(project.read(JOURNAL), after);
}

#[test]
fn a_damaged_or_newer_journal_is_refused_and_kept() {
    let project = project();
    project.run(0, "sweep my.toml");
    let journal = project.read(JOURNAL);
    for (changed, expected) in [
        (journal.replacen("\"phase\"", "", 1), "line 4"),
        (journal.replacen("\"format\":2", "\"format\":9", 1), "has format 9"),
    ] {
        project.write(JOURNAL, &changed);
        assert!(project.run(2, "sweep my.toml").stderr.contains(expected));
        assert_eq!(project.read(JOURNAL), changed);
    }
}

#[test]
fn a_changed_workload_is_refused_and_fresh_sets_the_old_results_aside() {
    let project = project();
    project.run(0, "sweep my.toml");
    let journal = project.read(JOURNAL);
    project.write("table.csv", &TABLE.replace("40", "4"));
    assert!(project.run(2, "sweep my.toml").stderr.contains("table.csv has changed"));
    project.run(0, "sweep my.toml --fresh");
    assert_eq!(project.read("results/my/previous-1/journal.jsonl"), journal);
    assert_eq!(project.summary()["best"]["samples_per_s"], 20.0);
}

#[test]
fn somebody_elses_files_are_never_overwritten() {
    let project = project();
    project.write("mine/summary.json", "precious");
    assert!(project.run(2, "sweep my.toml --out mine --fresh").stderr.contains("belongs to no sweep"));
    assert_eq!(project.read("mine/summary.json"), "precious");
}

#[test]
fn a_bad_sweep_file_stops_before_any_trial() {
    let project = Project::new("[workload]\nmodel = \"resnet18\"\n\n[space]\nbatchsize = [16]\n");
    let said = project.run(2, "sweep my.toml");
    assert!(
        said.stderr.contains("my.toml, line 5: space.batchsize: unknown knob; did you mean `batch_size`?")
    );
    assert!(!project.path("results").exists());
}

#[test]
fn a_sweep_in_which_everything_fails_says_so() {
    let project = project();
    project.write("table.csv", "tile,status,throughput\n1,oom,\n2,failed,\n");
    assert!(project.run(1, "sweep my.toml").stderr.contains("every trial failed"));
    assert_eq!((project.trials().len(), &project.summary()["best"]["samples_per_s"]), (2, &json!(null)));
}

#[test]
fn a_sweeps_own_trials_replay_from_a_path_with_a_tilde_and_spaces() {
    let (first, second) = (
        project(),
        Project::new(
            "[workload]\nreplay = \"~/old runs/trials.csv\"\n[search]\nstrategy = \"grid\"\n[space]\ntile = [1, 2, \"2\", 4, 1]",
        ),
    );
    first.run(0, "sweep my.toml");
    second.write("home/old runs/trials.csv", &first.read("results/my/trials.csv"));
    expect(0, second.command("sweep my.toml").env("HOME", second.path("home")).output().unwrap());
    assert_eq!(second.trials().len(), 5);
    assert_eq!(second.summary()["best"], first.summary()["best"]);
}
