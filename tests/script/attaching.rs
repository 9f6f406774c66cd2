//! Launchers, forks, errors and the real run.

use std::collections::BTreeSet;

use crate::project::{Project, text};

#[test]
fn one_launch_serves_all_trials_and_the_winner_runs_for_real() {
    let project = Project::new();
    project.measure(&mut project.tune(&["batch_size=8,32"], &["python", "train.py", "slow-data"]));
    let logs = project.logs();
    let launches = logs.matches("tracker disabled").count();
    assert!(project.launches_before_proof() == 1 && project.summary()["launches"] == launches, "{logs}");
    assert!(logs.matches("building").count() == launches && project.trials().len() > 2, "{logs}");
    assert!(logs.contains("batches 2 random"), "{logs}");
    let states: BTreeSet<_> = logs.lines().filter_map(|line| Some(line.split_once(" random ")?.1)).collect();
    assert!(states.len() == 1 && states.iter().all(|state| state.ends_with("threads 2")), "{states:?}");

    let output =
        project.autotune().args(["run", "out", "--allow-recipe-change"]).env("REAL", "1").output().unwrap();
    assert_eq!(output.status.code(), Some(7), "{}", text(&output));
    assert!(text(&output).contains("batches 2 random") && !text(&output).contains("could not set"));
    assert_eq!(std::fs::read_to_string(project.path("project/result.txt")).unwrap(), "32 8 None");
}

#[test]
fn a_shell_script_may_prepare_data_replace_the_path_and_run_a_module() {
    let project = Project::new();
    project.write("project/src/pkg/__init__.py", "");
    project.write("project/src/pkg/train.py", include_str!("../scripts/train.py"));
    project.write("project/src/sitecustomize.py", "print('own sitecustomize')");
    project
        .write("project/go.sh", "set -e\npython train.py never-trains\nPYTHONPATH=src python -m pkg.train\n");
    project.measure(&mut project.tune(&["num_workers=0,1"], &["sh", "go.sh"]));
    assert_eq!(project.logs().matches("own sitecustomize").count(), 1, "{}", project.logs());
}

#[test]
fn a_loader_that_makes_its_own_iterator_gets_other_workers() {
    let project = Project::new();
    project.write("project/job.py", include_str!("../scripts/keeps_iterator.py"));
    project.measure(&mut project.tune(&["num_workers=0,1"], &["python", "job.py"]));
    let logs = project.logs();
    assert!(logs.contains("in a worker: True") && !logs.contains("Error"), "{logs}");
}

#[test]
fn uv_run_passes_placeholders_as_text_and_a_baseline_may_set_loader_knobs() {
    let project = Project::new();
    project.write(
        "project/sweep.toml",
        r#"workload.command = ["uv", "run", "--no-project", "--offline", "python", "train.py", "{tag}"]
        env = { NOTE = "<{tag}>" }
        space = { tag = ["a b; $(touch x)"], batch_size = [16] }
        baseline = { batch_size = 16 }"#,
    );
    project.measure(project.autotune().args(["sweep", "sweep.toml", "--out", "out"]));
    let logs = project.logs();
    assert!(logs.contains("['a b; $(touch x)'] tracker disabled <a b; $(touch x)>"), "{logs}");
    assert!(logs.contains("batches 4 random"), "{logs}");
}

#[test]
fn a_script_that_cannot_be_tuned_gets_one_clear_message() {
    for (script, words) in [
        (&["python", "train.py", "fails"][..], "the data set is missing"),
        (&["python", "train.py", "never-trains"], "ended without a training step"),
        (&["python", "-S", "train.py"], "has no PyTorch"),
        (&["python", "-E", "train.py"], "started with -E"),
        (&["no-such-python", "train.py"], "cannot start `no-such-python`"),
    ] {
        let output = Project::new().tune(&[], script).output().unwrap();
        let said = text(&output);
        assert!(output.status.code() == Some(2) && said.contains(words), "{script:?}: {said}");
        assert_eq!(said.matches("error:").count(), 1, "{said}");
    }
}
