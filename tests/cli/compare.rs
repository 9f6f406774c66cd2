//! `compare` as a check that passes or fails.

use crate::project::Project;

/// A sweep into each named folder, of a table with those rows.
fn swept(tables: &[(&str, &str)]) -> Project {
    let project = Project::new("[workload]\nreplay = \"table.csv\"\n[search]\nstrategy = \"grid\"\n");
    for (out, rows) in tables {
        project.write("table.csv", &format!("size,throughput\n{rows}"));
        project.run(0, &format!("sweep my.toml --out {out}"));
    }
    project
}

#[test]
fn a_slowdown_is_shown_and_fails_only_the_gate_that_it_misses() {
    let project = swept(&[("a", "1,100\n2,200\n4,50"), ("b", "1,80\n2,160\n8,1")]);
    let text = project.run(0, "compare a b").stdout;
    assert!(text.starts_with("B runs at 0.80x the speed of A over 2 configurations"), "{text}");
    assert!(text.contains("checksum of") && text.contains("size=2  (A's best)"), "{text}");
    assert!(project.run(3, "compare a b --fail-below 0.95").stderr.contains("0.800x"));
    project.run(0, "compare a b --fail-below 80%");
    project.run(0, "compare b a --fail-below 0.95");
    let json: serde_json::Value =
        serde_json::from_str(&project.run(3, "compare a b --json --fail-below 1").stdout).unwrap();
    assert!(
        (json["overall"]["ratio"].as_f64().unwrap() - 0.8).abs() < 1e-9 && json["overall"]["low"].is_null()
    );
}

#[test]
fn a_gate_that_cannot_judge_does_not_pass() {
    let project = swept(&[("a", "1,100"), ("b", "2,100")]);
    assert!(project.run(0, "compare a b").stdout.starts_with("No configuration has a rate in both"));
    assert!(project.run(2, "compare a b --fail-below 0.95").stderr.contains("nothing to check"));
    for floor in ["95", "0", "nan"] {
        assert!(project.run(2, &format!("compare a a --fail-below {floor}")).stderr.contains("such as 0.95"));
    }
    assert!(project.run(2, "compare a missing").stderr.contains("missing/journal.jsonl"));
}
