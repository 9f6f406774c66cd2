//! Results that are moved or copied, with their project and without it.

use std::process::Output;

use crate::project::{Project, text};
use crate::tuned::{TUNE, journal, real_path, tuned_project};

fn shell(project: &Project, line: &str) {
    assert!(
        project.command("sh").current_dir(project.path("")).args(["-c", line]).status().unwrap().success()
    );
}

fn autotune_in(project: &Project, folder: &str, words: &str, role: &str) -> Output {
    let mut command = project.autotune();
    command.current_dir(project.path(folder)).args(words.split(' ')).env("ROLE", role).output().unwrap()
}

/// Changes what the sweep has recorded, in which `ROOT` stands for the folder around the project.
fn edit_journal(project: &Project, from: &str, to: &str) {
    let root = real_path(project, "");
    let [from, to] = [from, to].map(|text| text.replace("ROOT/", &root));
    let before = journal(project, "project/out");
    assert!(before.contains(&from), "{from}");
    project.write("project/out/journal.jsonl", &before.replace(&from, &to));
}

#[track_caller]
fn assert_runs_in(project: &Project, (here, words): (&str, &str), folder: &str) {
    let output = autotune_in(project, here, words, "exits");
    let (said, folder) = (text(&output), real_path(project, folder));
    assert!(
        output.status.success() && said.contains(&format!("script {folder}/tells.py in {folder}\n")),
        "{said}"
    );
    assert!(!said.contains("has changed"), "{said}");
}

#[track_caller]
fn assert_refused(project: &Project, (here, words): (&str, &str), other: &str, fix: &str) {
    let output = autotune_in(project, here, words, "exits");
    let said = text(&output);
    let named =
        [&real_path(project, "project"), &real_path(project, other), fix].map(|part| said.contains(part));
    assert!(output.status.code() == Some(2) && named == [true; 3] && !said.contains("arguments"), "{said}");
}

#[test]
fn every_command_uses_the_copy_that_holds_the_results() {
    let project = tuned_project();
    shell(&project, "cp -r project copy; cp -r copy project/inner");
    assert_runs_in(&project, ("copy", "run out"), "copy");
    assert_runs_in(&project, ("project", "run ../copy/out"), "copy");
    assert_runs_in(&project, ("copy", "run ../project/out"), "project");
    assert_runs_in(&project, ("project", "run inner/out"), "project/inner");

    let (copy, before) = (real_path(&project, "copy"), journal(&project, "copy/out"));
    assert!(autotune_in(&project, "copy", "report out", "").status.success());
    let page = std::fs::read_to_string(project.path("copy/out/report.html")).unwrap().replace("&#x2f;", "/");
    assert!(page.contains(&copy) && !page.contains(&real_path(&project, "project")));

    let resumed = autotune_in(&project, "copy", TUNE, "");
    assert!(resumed.status.success() && text(&resumed).contains("resuming after"), "{}", text(&resumed));
    assert!(journal(&project, "copy/out").starts_with(&before));
    shell(&project, "mv copy moved; rm -r project moved/out/logs");
    assert_runs_in(&project, ("moved", "run out"), "moved");

    // Whether the rate holds, and so the exit code, depends on the machine.
    let verified = text(&autotune_in(&project, "moved", "verify out --for 5s", ""));
    let logs: String = project.files("moved/out/logs").into_values().collect();
    assert!(logs.contains(&real_path(&project, "moved/tells.py")), "{verified}{logs}");
}

#[test]
fn results_beside_the_scripts_folder_move_with_it() {
    let project = tuned_project();
    edit_journal(&project, "ROOT/project/out", "ROOT/results/out");
    shell(&project, "mkdir results all; mv project/out results; cp -r project results all");
    assert_runs_in(&project, ("all", "run results/out"), "all/project");
    assert_runs_in(&project, ("", "run results/out"), "project");
}

#[test]
fn results_that_move_alone_need_the_project_named() {
    let project = tuned_project();
    shell(&project, "cp -r project/out home/out; cp -r project/out project/renamed");
    assert_runs_in(&project, ("project", "run renamed"), "project");
    for words in ["run out", "verify out"] {
        assert_refused(&project, ("home", words), "home/out", "--project");
    }
    assert_runs_in(&project, ("home", "run out --project ../project"), "project");
    let said = text(&autotune_in(&project, "home", "run out --project nowhere", "exits"));
    assert!(said.contains("--project nowhere is not a folder"), "{said}");
}

#[test]
fn results_outside_the_project_are_not_guessed_for_a_copy() {
    let project = tuned_project();
    edit_journal(&project, "ROOT/project/out", "ROOT/home/out");
    shell(&project, "mv project/out home; cp -r project copy");
    assert_runs_in(&project, ("project", "run ../home/out"), "project");
    assert_refused(&project, ("copy", "run ../home/out"), "copy", "--project");
    assert_refused(&project, ("copy", &TUNE.replace("--out out", "--out ../home/out")), "copy", "--fresh");
    assert_runs_in(&project, ("copy", "run ../home/out --project ."), "copy");
    shell(&project, "rm -r project");
    assert_refused(&project, ("home", "run out"), "home/out", "no longer exists");
}

#[test]
fn an_absolute_path_into_the_original_is_refused() {
    for (from, to) in [
        (r#""tells.py"]"#, r#""tells.py","--save=ROOT/project/last.pt"]"#),
        (r#""env":{}"#, r#""env":{"PYTHONPATH":"lib:ROOT/project"}"#),
    ] {
        let project = tuned_project();
        edit_journal(&project, from, to);
        shell(&project, "cp -r project copy");
        assert_runs_in(&project, ("project", "run out"), "project");
        assert_refused(&project, ("copy", "run out"), "copy", "relative path");
    }
}

#[test]
fn a_journal_that_does_not_say_where_it_was_runs_in_place_only() {
    let project = tuned_project();
    edit_journal(&project, r#","results_folder":"ROOT/project/out""#, "");
    shell(&project, "cp -r project copy; cp -r project/out home/out");
    assert_runs_in(&project, ("project", "run out"), "project");
    assert_runs_in(&project, ("home", "run out"), "project");
    assert_refused(&project, ("copy", "run out"), "copy", "--project");
    assert_refused(&project, ("copy", TUNE), "copy", "--fresh");
    assert_runs_in(&project, ("copy", "run out --project ."), "copy");
}
