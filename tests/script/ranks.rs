//! Jobs of two real gloo ranks on loopback, started by torchrun and by Lightning.

use crate::project::{Project, Row, text};

const TORCHRUN: [&str; 7] =
    ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2", "ddp.py"];

fn project() -> Project {
    let project = Project::new();
    project.write("project/ddp.py", include_str!("../scripts/ddp.py"));
    project.write("project/ddp_lightning.py", include_str!("../scripts/ddp_lightning.py"));
    project.write("project/rank-1.pt", "precious");
    project
}

/// The samples that a row counts for each step, to the nearest power of two, since its rate also
/// bears the epoch's restart.
fn global_batch(row: &Row) -> f64 {
    let number = |column: &str| row[column].parse::<f64>().unwrap();
    (number("samples_per_s") * number("step_ms") / 1e3).log2().round().exp2()
}

#[track_caller]
fn assert_all_ranks_ended(logs: &str) {
    let pids: Vec<&str> = logs.lines().filter_map(|line| Some(line.split_once(" pid ")?.1)).collect();
    let is_alive = |pid: &&str| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    let mut looks = (0..500).inspect(|_| std::thread::sleep(std::time::Duration::from_millis(20)));
    assert!(pids.len() >= 4 && looks.any(|_| !pids.iter().any(is_alive)), "{logs}");
}

#[test]
fn torchrun_ranks_take_the_settings_and_one_that_dies_is_one_failed_row() {
    let project = project();
    let before = project.files("project");
    let output = project.tune(&["batch_size=4,3,2,1"], &TORCHRUN).output().unwrap();
    assert!(output.status.success(), "{}", text(&output));
    let (rows, logs) = (project.trials(), project.logs());
    let row = |batch: &str| rows.iter().find(|row| row["batch_size"] == batch).unwrap();

    assert_eq!([global_batch(row("8")), global_batch(row("4"))], [16.0, 8.0], "{rows:?}");
    let block = project.log(row("4"));
    assert!(block.contains("cover the data: True") && !block.contains("cover the data: False"), "{block}");
    assert!(logs.contains("rank 0 batch 4") && logs.contains("rank 1 batch 4"), "{logs}");
    assert_eq!([&row("2")["status"], &row("2")["message"]], ["crashed", "rank 1: ValueError: a bad sample"]);
    assert!(row("1")["status"] == "crashed" && row("1")["message"] == "rank 1: died of SIGSEGV", "{rows:?}");
    assert_eq!(rows.iter().filter(|row| row["status"] == "crashed").count(), 3);
    assert_eq!(row("3")["message"], "ValueError: no first batch");
    assert_eq!(project.files("project"), before);
    assert_all_ranks_ended(&logs);
}

#[test]
fn an_exchange_in_every_pass_is_found_and_its_fix_is_open() {
    let project = Project::new();
    project.write("project/ddp.py", include_str!("../../benchmarks/workloads/accumulating.py"));
    let mut command = project.autotune();
    let output =
        command.args(["diagnose", "--out", "out", "--"]).args(TORCHRUN).arg("ranks").output().unwrap();
    let findings = project.summary()["findings"].to_string();
    assert!(
        findings.contains("exchange-every-pass") && !findings.contains("left as it is"),
        "{}",
        text(&output)
    );
}

#[test]
fn the_diagnosis_names_the_rank_that_the_other_waits_for() {
    let project = project();
    let mut command = project.autotune();
    let output =
        command.args(["diagnose", "--out", "out", "--"]).args(TORCHRUN).arg("lags").output().unwrap();
    let (said, summary) = (text(&output), project.summary());
    assert!(output.status.success() && said.contains("[straggler] Rank 1 works"), "{said}");
    assert!(
        said.contains("gradient synchronisation takes") && said.contains("Validation  not reached"),
        "{said}"
    );
    // Rank 0 waits at least for the extra time that rank 1 sleeps.
    assert!(
        summary["launches"] == 1
            && summary["diagnosis"]["ranks"] == 2
            && summary["diagnosis"]["sync_share"].as_f64() > Some(0.2),
        "{summary}"
    );
}

#[test]
fn the_ranks_that_lightning_starts_take_the_settings_in_a_trial_and_in_the_real_run() {
    let project = project();
    project.write(
        "project/sweep.toml",
        "workload.command = ['python', 'ddp_lightning.py']\nspace.batch_size = [4]\nbaseline.batch_size = 4",
    );
    let before = project.files("project");
    project.measure(project.autotune().args(["sweep", "sweep.toml", "--out", "out"]));
    let ran =
        |said: &str| ["0", "1"].map(|rank| said.contains(&format!("rank {rank} batch 4 DistributedSampler")));
    assert_eq!(
        (ran(&project.logs()), global_batch(&project.trials()[0])),
        ([true; 2], 8.0),
        "{}",
        project.logs()
    );
    assert_eq!(project.files("project"), before);
    assert_all_ranks_ended(&project.logs());

    let output = project.autotune().args(["run", "out"]).env("REAL", "1").output().unwrap();
    assert!(output.status.success() && ran(&text(&output)) == [true; 2], "{}", text(&output));
}
