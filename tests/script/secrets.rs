//! Tokens and passwords reach the script and the journal, and nothing else. All of them are made up.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::project::{Project, text};
use crate::tuned::{TELLS, journal};

const SWEEP: &str = r#"
workload.command = "python3 tells.py --hf-token madeUpToken hub.password=madeUpWord --max-tokens 512 {database}"
env.WANDB_API_KEY = "madeUpKey"
space.database = ["sql://me:madeUpOne@db", "sql://me:madeUpTwo@db", "sql://me:madeUpThree@fails"]
search.strategy = "grid"
"#;

#[track_caller]
fn say(project: &Project, code: i32, words: &str) -> String {
    let output = project.autotune().args(words.split(' ')).output().unwrap();
    let said = text(&output);
    assert!(output.status.code() == Some(code) && !said.contains("madeUp"), "{words}: {said}");
    said
}

#[track_caller]
fn assert_only_the_journal_tells(project: &Project) {
    for (path, content) in project.files("project/out") {
        let is_journal = path.ends_with("journal.jsonl");
        assert_eq!(content.contains("madeUp"), is_journal, "{}: {content}", path.display());
        assert!(!is_journal || path.metadata().unwrap().permissions().mode() & 0o777 == 0o600);
    }
}

#[test]
fn secrets_are_in_the_journal_alone_and_the_sweep_still_resumes_and_runs() {
    let project = Project::new();
    project.write("project/tells.py", TELLS);
    project.write("project/my.toml", SWEEP);
    assert!(
        say(&project, 0, "sweep my.toml --dry-run").contains("sql://me:<masked>@db, sql://me:<masked>@db#2")
    );
    say(&project, 0, "sweep my.toml --dry-run --json");
    assert!(say(&project, 0, "diagnose my.toml --dry-run").contains("--max-tokens 512"));
    say(&project, 0, "sweep my.toml --out out --trials 1");
    assert_only_the_journal_tells(&project);

    // As an earlier version leaves them.
    fs::set_permissions(project.path("project/out/journal.jsonl"), Permissions::from_mode(0o644)).unwrap();
    project.write("project/out/logs/trial-9999.log", "logging in with madeUpKey");
    assert!(say(&project, 0, "sweep my.toml --out out").contains("cannot log in to sql://me:<masked>@fails"));
    assert_only_the_journal_tells(&project);
    assert!(project.logs().contains("--hf-token *********** hub.password=********** --max-tokens 512"));
    assert_eq!(project.trials().iter().filter(|row| row["phase"] == "search").count(), 2);
    for words in ["report out", "report out --json", "compare out out", "compare out out --json"] {
        say(&project, 0, words);
    }

    let run = project.autotune().args(["run", "out"]).env("ROLE", "exits").output().unwrap();
    let [script, ours] = [&run.stdout, &run.stderr].map(|said| String::from_utf8_lossy(said));
    assert!(
        script.contains("madeUpToken hub.password=madeUpWord --max-tokens 512 sql://me:madeUp"),
        "{script}"
    );
    assert!(script.contains("and madeUpKey") && !ours.contains("madeUp"), "{script}{ours}");

    let best = fs::read_to_string(project.path("project/out/best.toml")).unwrap();
    let settings: toml::Table = best.parse().unwrap();
    assert!(settings["best"].get("database").is_none() && best.contains("# database = "), "{best}");

    let before = journal(&project, "project/out");
    project.write(
        "project/my.toml",
        &SWEEP.replace("madeUpKey", "madeUpOther").replace("madeUpToken", "madeUpNew"),
    );
    assert!(say(&project, 2, "sweep my.toml --out out").contains("a secret in the command"));
    assert_eq!(journal(&project, "project/out"), before);
}

#[test]
fn errors_hide_secrets_and_a_mask_is_never_run() {
    let project = Project::new();
    project.write("project/go.sh", "echo \"refused: $2\"; exit 1");
    assert!(say(&project, 2, "tune --out out -- sh go.sh --api-key madeUpKey").contains("refused: <masked>"));
    assert!(project.logs().contains("refused: *********"));
    say(&project, 2, "tune --seed password=madeUpWord -- sh go.sh");
    project.write("project/my.toml", "[env]\nWANDB_API_KEY = madeUpKey");
    say(&project, 2, "sweep my.toml");

    project.write("project/my.toml", "workload.command = \"sh go.sh {key}\"\nbaseline.key = \"<masked>\"");
    for words in ["sweep my.toml", "tune -- sh go.sh --api-key <masked>"] {
        assert!(say(&project, 2, words).contains("put the real value back"));
    }
}

#[test]
fn a_log_is_masked_even_if_autotune_is_killed() {
    let project = Project::new();
    project.write("project/tells.py", TELLS);
    let mut command = project.tune(&[], &["python3", "tells.py"]);
    let mut sweep = command.envs([("ROLE", "waits"), ("WANDB_API_KEY", "madeUpKey")]).spawn().unwrap();
    let log = project.path("project/out/logs/trial-0000.log");
    let comes_to_say = |words: &str| {
        (0..1200).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(50));
            fs::read_to_string(&log).is_ok_and(|said| said.contains(words))
        })
    };
    let has_told = comes_to_say("and madeUpKey");
    sweep.kill().unwrap();
    sweep.wait().unwrap();
    assert!(has_told && comes_to_say("and *********"));
    assert_eq!(log.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
