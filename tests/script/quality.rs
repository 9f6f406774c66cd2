//! `verify --quality` on a script that really learns, and what `apply` makes of its verdicts.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::project::{Project, text};

const SCRIPT: &str = include_str!("../scripts/learns.py");

fn tuned(source: &str, knob: &str, features: &str) -> Project {
    let project = Project::new();
    project.write("project/learns.py", source);
    let said = project.measure(&mut project.tune(&[knob], &["python3", "learns.py", features]));
    assert!(said.contains("autotune verify out --quality"), "{said}");
    project
}

/// Gives the exit code and all that it printed.
fn run(project: &Project, words: &str) -> (i32, String) {
    let output = project.autotune().args(words.split(' ')).output().unwrap();
    (output.status.code().unwrap(), text(&output))
}

fn quality_runs(project: &Project) -> usize {
    fs::read_to_string(project.path("project/out/journal.jsonl"))
        .unwrap()
        .matches(r#""phase":"quality""#)
        .count()
}

#[test]
fn a_larger_batch_gets_its_learning_rate_and_schedule_and_a_killed_check_resumes() {
    let project = tuned(SCRIPT, "batch_size=10,40", "8");
    let (files, tuning_s) = (project.files("project"), project.summary()["search"]["elapsed_s"].clone());
    let mut killed =
        project.autotune().args(["verify", "out", "--quality"]).stderr(Stdio::null()).spawn().unwrap();
    while quality_runs(&project) < 2 && killed.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(50));
    }
    killed.kill().unwrap();
    killed.wait().unwrap();

    let (code, said) = run(&project, "verify out --quality");
    assert!(code == 0 && said.contains("learns as well") && !said.contains("(baseline)\n"), "{said}");
    let summary = project.summary();
    let entry = &summary["quality"][0];
    assert_eq!((&entry["config"], &entry["verdict"]), (&summary["best"]["config"], &json!("as-good")));
    assert!(entry["time_ratio"].is_f64() && entry["learning_rate_factor"] == 4.0, "{entry}");
    assert!(
        summary["quality_check"]["held_out_samples"].is_null() && summary["search"]["elapsed_s"] == tuning_s
    );
    assert_eq!(project.files("project"), files);
    assert!(project.path("project/out/charts/quality.png").exists() && project.page().contains("as good"));
    let curves = fs::read_to_string(project.path("project/out/quality.csv")).unwrap();
    assert!(
        curves.contains(",baseline,1,6400,") && curves.contains("schedule_factor=4.0,0,6400,"),
        "{curves}"
    );

    let (code, said) = run(&project, "apply out --allow-recipe-change");
    assert!(code == 0 && said.contains("Proven"), "{said}");
    assert!(fs::read_to_string(project.path("project/learns.py")).unwrap().contains("lr=0.016"));
    let plain = text(&project.command("python3").args(["learns.py", "8"]).output().unwrap());
    let loss: f64 = plain.trim().strip_prefix("loss ").expect(&plain).parse().unwrap();
    assert!((loss - entry["loss"].as_f64().unwrap()).abs() < 0.005, "{loss} {entry}");
    let (code, said) = run(&project, "verify out --quality");
    assert!(code == 2 && said.contains("--undo"), "{said}");
}

#[test]
fn a_batch_that_learns_worse_is_refused_and_a_part_of_the_job_gives_no_verdict() {
    // With no validation, and an optimizer whose rate cannot make up for so few updates.
    let source = SCRIPT.split("    with torch.no_grad():").next().unwrap().replace("SGD", "Adam");
    let project = tuned(&source.replace("0.0005", "0.001"), "batch_size=10,200", "8");
    let (code, said) = run(&project, "verify out --quality --for 10s");
    assert!(
        code == 0 && said.contains("say nothing about the rest") && said.contains("--quality --for"),
        "{said}"
    );
    assert_eq!(project.summary()["quality"][0]["verdict"], "unknown");

    let (code, said) = run(&project, "verify out --quality");
    assert!(code == 3 && said.contains("200 training samples were held out"), "{said}");
    assert!(project.summary()["quality"][0]["time_ratio"].is_null());
    for words in ["apply out --allow-recipe-change", "run out --allow-recipe-change"] {
        let (code, said) = run(&project, words);
        assert!(code == 2 && said.contains("learnt worse with batch_size=200"), "{said}");
    }
}

#[test]
fn the_quickest_size_that_learns_as_well_is_taken_from_runs_in_two_slots() {
    let project = tuned(SCRIPT, "image_size=8,1,2", "{image_size}");
    let (code, said) = run(&project, "verify out --quality --devices cpu,cpu");
    let summary = project.summary();
    let verdict = |entry: &serde_json::Value| json!([entry["config"]["image_size"], entry["verdict"]]);
    let verdicts: Vec<_> = summary["quality"].as_array().expect(&said).iter().map(verdict).collect();
    assert_eq!((code, verdicts), (0, vec![json!([1, "worse"]), json!([2, "as-good"])]), "{said}");
    assert!(project.trials().iter().any(|row| row["phase"] == "quality" && row["slot"] == "1"));
    let (_, said) = run(&project, "apply out --allow-recipe-change");
    assert!(said.contains("Train with: python3 learns.py 2"), "{said}");
}
