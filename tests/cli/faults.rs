//! Kills, full disks and other people's files: nothing that was measured or kept is lost.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::project::{Project, expect, wait_until};

const JOURNAL: &str = "results/my/journal.jsonl";

fn replay(rows: usize) -> Project {
    let project = Project::new("[workload]\nreplay = \"table.csv\"\n[search]\nstrategy = \"grid\"\n");
    let rows: String = (1..=rows).map(|tile| format!("{tile},ok,{tile}\n")).collect();
    project.write("table.csv", &format!("tile,status,throughput\n{rows}"));
    project
}

fn tiles(project: &Project) -> Vec<usize> {
    let mut tiles: Vec<usize> = project.trials().iter().map(|row| row["tile"].parse().unwrap()).collect();
    tiles.sort_unstable();
    tiles
}

#[test]
fn killed_at_twenty_moments_a_sweep_loses_no_trial_and_repeats_none() {
    let project = replay(2000);
    let whole_lines = || {
        let mut journal = fs::read(project.path(JOURNAL)).unwrap_or_default();
        journal.truncate(journal.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        journal
    };
    let (mut random, mut kept) = (rand_chacha::ChaCha8Rng::seed_from_u64(0), Vec::new());
    let mut lengths = BTreeSet::new();
    for kill in 0..20 {
        let mut sweep = project.command("sweep my.toml --quiet").stdout(Stdio::null()).spawn().unwrap();
        // Three kills in four come once trials are being written, and the others during start-up.
        let size = || project.path(JOURNAL).metadata().map_or(0, |journal| journal.len());
        let target = size() + random.random_range(1..20_000);
        while kill % 4 != 0 && size() < target && sweep.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(Duration::from_micros(random.random_range(0..3000)));
        sweep.kill().unwrap();
        sweep.wait().unwrap();
        assert!(whole_lines().starts_with(&kept));
        kept = whole_lines();
        lengths.insert(kept.len());
    }
    project.run(0, "sweep my.toml --quiet");
    assert!(lengths.len() > 2 && whole_lines().starts_with(&kept), "{lengths:?}");
    assert_eq!(tiles(&project), (1..=2000).collect::<Vec<_>>());
}

#[test]
fn a_full_disk_stops_the_sweep_and_spoils_neither_journal_nor_outputs() {
    let project = replay(100);
    project.run(0, "sweep my.toml --trials 3");
    let page = project.read("results/my/report.html");
    // A limit on the size of files fails a write half-way, as a full disk does.
    let full = project.command_after("trap '' XFSZ; ulimit -f 16", "sweep my.toml").output().unwrap();
    let said = expect(1, full).stderr;
    assert!(said.contains("cannot write results/my/journal.jsonl; make room"), "{said}");
    assert!(project.read(JOURNAL).ends_with("}\n") && project.read(JOURNAL).lines().count() > 10);
    assert_eq!(project.read("results/my/report.html"), page);
    let mut names = project.path("results/my").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!names.any(|name| name.to_string_lossy().starts_with('.')));
    project.run(0, "sweep my.toml");
    assert_eq!(tiles(&project), (1..=100).collect::<Vec<_>>());
}

#[test]
fn a_read_only_folder_is_named_and_stays_readable() {
    let project = replay(5);
    project.run(0, "sweep my.toml --trials 3");
    let journal = project.read(JOURNAL);
    let set_mode =
        |name, mode| fs::set_permissions(project.path(name), fs::Permissions::from_mode(mode)).unwrap();
    set_mode(JOURNAL, 0o444);
    set_mode("results/my", 0o555);
    for (words, expected) in [
        ("sweep my.toml", "cannot write results/my/journal.jsonl; choose another folder with --out"),
        ("sweep my.toml --out results/my/inner", "cannot create results/my/inner"),
        ("report results/my", "cannot write results/my/trials.csv"),
    ] {
        // Root can write to a read-only folder unless it drops that capability.
        let as_user = "[ $(id -u) != 0 ] || set -- setpriv --bounding-set -dac_override \"$@\"";
        let said = expect(1, project.command_after(as_user, words).output().unwrap()).stderr;
        assert!(said.contains(expected) && said.contains("Permission denied"), "{said}");
    }
    set_mode("results/my", 0o755);
    assert_eq!(project.read(JOURNAL), journal);
}

#[test]
fn other_files_in_the_results_folder_outlast_a_sweep_and_a_fresh_one() {
    let project = replay(3);
    project.write("notes/plan.txt", "precious");
    let table = project.read("table.csv");
    project.run(0, "sweep my.toml --out .");
    project.run(0, "sweep my.toml --out . --fresh");
    assert_eq!([project.read("notes/plan.txt"), project.read("table.csv")], ["precious".to_owned(), table]);
    assert_eq!(project.read("previous-1/trials.csv").lines().count(), 4);

    project.write("notes/journal.jsonl", "");
    project.write("notes/report.html", "precious");
    assert!(project.run(2, "sweep my.toml --out notes").stderr.contains("belongs to no sweep"));
    project.write("notes/journal.jsonl", "{\"day\": 1}");
    assert!(project.run(2, "sweep my.toml --out notes").stderr.contains("not a journal's header"));
    assert_eq!(
        [project.read("notes/report.html"), project.read("notes/journal.jsonl")],
        ["precious", "{\"day\": 1}"]
    );
}

#[test]
fn under_nohup_a_sweep_outlasts_its_terminal() {
    let project = replay(1000);
    let mut sweep = project.command_after("trap '' HUP", "sweep my.toml --quiet");
    let mut sweep = sweep.stdout(Stdio::null()).spawn().unwrap();
    wait_until(|| project.path(JOURNAL).exists());
    let pid = rustix::process::Pid::from_child(&sweep);
    rustix::process::kill_process(pid, rustix::process::Signal::HUP).unwrap();
    assert!(sweep.wait().unwrap().success() && project.trials().len() == 1000);
}

/// The fixture is a real sweep with its `verify`. Every later version must open it as it is.
#[test]
fn a_journal_of_format_1_gives_the_report_that_it_always_gave() {
    let project = Project::new("");
    project.write(JOURNAL, include_str!("../fixtures/journal-format-1.jsonl"));
    project.run(0, "report results/my");
    let (summary, trials) = (project.summary(), project.trials());
    assert_eq!(
        [&summary["verdict"], &summary["best"]["config"], &summary["bottleneck"]],
        [&json!("faster"), &json!({"num_workers": 2}), &json!("loader-io")]
    );
    assert!((summary["speedup"]["ratio"].as_f64().unwrap() - 2.099).abs() < 0.01);
    assert_eq!((trials.len(), trials[12]["phase"].as_str()), (13, "verify"));
}

#[test]
fn input_past_a_limit_is_refused_in_little_memory() {
    let model = "[workload]\nmodel = \"tiny-cnn\"\n[space]\n";
    let replay = "[workload]\nreplay = \"table.csv\"\n".to_owned();
    let each = |count, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
    let ranges = format!(
        "workload.command = \"python {}\"\n[space]\n{}",
        each(9000, &|n| format!("{{k{n}}}")),
        each(9000, &|n| format!("k{n} = {{ from = 1, to = 9999 }}\n"))
    );
    for (sweep, table, expected) in [
        ("#".repeat(2 << 20), String::new(), "larger than the limit of 1.0 MiB"),
        (format!("{model}threads = {}", "[".repeat(500_000)), String::new(), "nest"),
        (format!("{model}{}a = 1", "a.".repeat(200_000)), String::new(), "nest"),
        (format!("{model}threads = [{}]", "1,".repeat(10_001)), String::new(), "the limit is 10000"),
        (ranges, String::new(), "9000 knobs; the limit is 64"),
        (replay.replace("table.csv", "/dev/zero"), String::new(), "larger than the limit of 32.0 MiB"),
        (replay.clone(), each(1000, &|n| format!("k{n},")) + "throughput\n", "the limit is 64"),
        (replay.clone(), ",".repeat(30 << 20), "longer than the limit"),
        (
            replay.clone(),
            "a,throughput\n".to_owned() + &each(10_001, &|n| format!("{n},1\n")),
            "over 10000 values",
        ),
        (replay.clone(), "a,throughput\n".to_owned() + &"1,1\n".repeat(250_001), "over 250000 rows"),
    ] {
        let project = Project::new(&sweep);
        project.write("table.csv", &table);
        let said =
            expect(2, project.command_after("ulimit -d 262144", "sweep my.toml").output().unwrap()).stderr;
        assert!(said.contains(expected) && said.len() < 1000, "{expected}: {said:.1000}");
    }
}
