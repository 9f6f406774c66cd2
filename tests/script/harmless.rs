//! Winners that keep the data as it is, from `tune` through `verify` and `run`.

use serde_json::{Value, json};

use crate::project::{Project, text};

const BOTH: [&str; 2] = ["num_workers=0,4", "persistent_workers=false,true"];

fn tuned(knobs: &[&str], arguments: &[&str]) -> (Project, Value) {
    let project = Project::new();
    project.write("project/stateful.py", include_str!("../scripts/stateful.py"));
    project.measure(&mut project.tune(knobs, &[&["python3", "stateful.py"], arguments].concat()));
    let summary = project.summary();
    (project, summary)
}

pub fn finding<'a>(summary: &'a Value, code: &str) -> &'a str {
    let found = summary["findings"].as_array().unwrap().iter().find(|found| found["code"] == code);
    found.unwrap_or_else(|| panic!("no {code} in {summary}"))["message"].as_str().unwrap()
}

#[test]
fn workers_that_would_repeat_the_data_sets_generator_are_held_back() {
    let (_, summary) = tuned(&BOTH[..1], &["own_rng"]);
    assert_eq!(summary["best"]["changes"], json!([]));
    let said = finding(&summary, "held-back");
    assert!(said.starts_with("num_workers=4 ran") && said.contains("`dataset.rng` (stateful.py:"), "{said}");
}

#[test]
fn a_cache_is_timed_filled_and_its_first_epoch_counts_in_the_job() {
    let (project, summary) = tuned(&BOTH[..1], &["lazy_cache"]);
    assert_eq!(summary["best"]["changes"], json!([]));
    assert_eq!(project.trials()[0]["probe"], "first-epoch");
    // Each uncached sample sleeps for 3 ms, so no machine reaches this rate before the cache is filled.
    assert!(summary["baseline"]["samples_per_s"].as_f64().unwrap() > 1.0 / 0.003, "{summary}");
    assert!(summary["diagnosis"]["job_s"].as_f64().unwrap() > 0.75, "{summary}");
    assert!(finding(&summary, "cache-fills").contains("`dataset.kept`"));
}

#[test]
fn a_change_that_the_sweep_could_not_see_fails_verify_and_is_survived_by_run() {
    let (project, summary) = tuned(&["num_workers=4", "persistent_workers=true"], &["late_curriculum"]);
    assert_eq!(summary["best_same_recipe"]["config"]["persistent_workers"], true, "{summary}");
    let late = |arguments: &[&str]| project.autotune().env("LATE", "1").args(arguments).output().unwrap();
    let verified = late(&["verify", "out", "--for", "5s"]);
    assert!(text(&verified).contains("changes between epochs"), "{}", text(&verified));
    assert_eq!(verified.status.code(), Some(3));
    let ran = text(&late(&["run", "out"]));
    assert!(ran.contains("data: 512 distinct of 1536, 0 wrong"), "{ran}");
    assert_eq!(ran.matches("are restarted").count(), 1, "{ran}");
}
