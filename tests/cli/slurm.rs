//! Sweeps on a real Slurm with one node of two cores, which `scripts/test-slurm` provides.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Command;

use rustix::process::Signal;

use crate::placed::{Placed, finish, signal, wait_for_the_end_of};
use crate::project::{Project, expect, wait_until};

const TWO: &str = "[slurm]\npartition = 'main'\ncpus = 1\nparallel = 2\nargs = ['--time=5']\n";

/// Runs one of Slurm's commands, and gives what it printed.
#[track_caller]
fn slurm(line: &str) -> String {
    // These tests cancel and pre-empt jobs, which they must never do on somebody's cluster.
    assert!(
        std::env::var("SLURM_CONF").is_ok_and(|file| file.starts_with("/tmp/slurm-")),
        "use scripts/test-slurm"
    );
    expect(0, Command::new("sh").args(["-c", line]).output().unwrap()).stdout.trim().to_owned()
}

/// Starts a job that is not the sweep's, though it has the same name.
fn bystander(options: &str) -> String {
    slurm(&format!("sbatch --parsable --job-name autotune --output /dev/null {options} --wrap 'sleep 600'"))
}

#[track_caller]
fn wait_for_jobs(states: &str) {
    wait_until(|| slurm("squeue --noheader --sort i --format %t | xargs") == states);
}

#[test]
#[ignore = "needs Slurm: scripts/test-slurm"]
fn allocations_are_waited_for_outside_the_budget_and_serve_many_trials() {
    let (sweep, ahead) = (Placed::new(TWO), bystander("--cpus-per-task 2"));
    wait_for_jobs("R");
    [16, 32].into_iter().for_each(|batch| sweep.hold(batch));
    let (began, mut running) = (std::time::Instant::now(), sweep.start("--slurm --budget 5m"));
    let mut said = BufReader::new(running.stderr.as_mut().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("Waiting in Slurm's queue")));
    wait_for_jobs("R PD PD");
    slurm(&format!("scancel {ahead}"));
    assert_ne!(sweep.started(16, 1).job, sweep.started(32, 1).job);
    [16, 32].into_iter().for_each(|batch| sweep.release(batch));
    finish(0, running);

    sweep.assert_complete();
    // That line comes after 3 s in the queue.
    let elapsed_s = sweep.0.summary()["search"]["elapsed_s"].as_f64().unwrap();
    assert!(elapsed_s < began.elapsed().as_secs_f64() - 3.0, "{elapsed_s}");
    let rows = sweep.0.trials();
    let jobs = |phases: &[&str]| {
        let rows = rows.iter().filter(|row| phases.contains(&row["phase"].as_str()));
        rows.map(|row| sweep.place_of(row).job).collect::<BTreeSet<_>>().len()
    };
    assert_eq!((jobs(&["baseline", "search", "confirm"]), jobs(&["confirm"])), (2, 1));
    assert!(rows.iter().all(|row| row["node"] == "node1"), "{rows:?}");
    wait_for_jobs("");
}

#[test]
#[ignore = "needs Slurm: scripts/test-slurm"]
fn a_trial_that_is_cancelled_pre_empted_or_suspended_runs_again() {
    wait_for_jobs("");
    let sweep = Placed::new("");
    sweep.hold(40);
    let running = sweep.start("--slurm");
    slurm(&format!("scancel {}", sweep.started(40, 1).job.unwrap()));
    sweep.started(40, 2);
    slurm("srun --partition urgent --cpus-per-task 2 true");
    let held = sweep.started(40, 3);
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", held.slot)).unwrap();
    slurm(&format!("scontrol suspend {}", held.job.as_ref().unwrap()));
    wait_until(|| state().contains(") T "));
    slurm(&format!("scontrol resume {}", held.job.unwrap()));
    wait_until(|| !state().contains(") T "));
    sweep.release(40);
    let said = finish(0, running);

    sweep.assert_complete();
    assert_eq!(said.stderr.matches("its trial will be repeated").count(), 2, "{}", said.stderr);
    assert!(sweep.0.trials().iter().all(|row| sweep.place_of(row).pid != held.pid));
}

#[test]
#[ignore = "needs Slurm: scripts/test-slurm"]
fn stopping_cancels_our_jobs_and_no_other_and_the_sweep_resumes() {
    wait_for_jobs("");
    let (sweep, other) = (Placed::new(TWO), bystander(""));
    wait_for_jobs("R");
    sweep.hold(24);
    for (earlier, ending) in [Signal::INT, Signal::KILL].into_iter().enumerate() {
        let running = sweep.start("--slurm");
        let held = sweep.started(24, earlier + 1);
        wait_for_jobs("R R PD");
        signal(running.id().cast_signed(), ending);
        assert_eq!(running.wait_with_output().unwrap().status.code(), (ending == Signal::INT).then_some(130));
        wait_for_jobs("R");
        wait_for_the_end_of(held.pid);
        assert_eq!(slurm("squeue --noheader --format %i"), other);
    }
    sweep.release(24);
    // The second slot never leaves the queue.
    finish(0, sweep.start("--slurm"));
    sweep.assert_complete();
    wait_for_jobs("R");
    slurm(&format!("scancel {other}"));
}

#[test]
#[ignore = "needs Slurm: scripts/test-slurm"]
fn inside_a_job_a_real_script_runs_in_steps_of_it() {
    wait_for_jobs("");
    let project = Project::new("");
    project.write("train.py", include_str!("../scripts/train.py"));
    let (autotune, root) = (env!("CARGO_BIN_EXE_autotune"), env!("CARGO_MANIFEST_DIR"));
    let tune = format!(
        "'{autotune}' tune --slurm=parallel=2 --out results/my --strategy grid --knob batch_size=4,2 \
         -- '{root}/.venv/bin/python' train.py"
    );
    project.write("job.sh", &format!("set -e\n{tune}\necho \"jobs: $(squeue --noheader --format %t)\"\n"));
    let mut job = Command::new("salloc");
    job.args(["--cpus-per-task", "2", "sh", "job.sh"]).current_dir(project.path(""));
    let said = expect(0, job.output().unwrap());
    let jobs: Vec<_> =
        said.stderr.lines().filter_map(|line| Some(line.split_once(" in Slurm job ")?.1)).collect();
    assert!(jobs.len() == 2 && jobs[0] == jobs[1] && said.stdout.ends_with("jobs: R\n"), "{}", said.stderr);
    let rows = project.trials();
    assert!(
        rows.len() >= 3 && rows.iter().all(|row| row["status"] == "ok" && row["node"] == "node1"),
        "{rows:?}"
    );
}

#[test]
#[ignore = "needs Slurm: scripts/test-slurm"]
fn the_check_of_quality_trains_and_proves_its_choice_in_allocations() {
    wait_for_jobs("");
    let project = Project::new("");
    project.write("learns.py", include_str!("../scripts/learns.py"));
    let autotune = |words: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_autotune"));
        expect(0, command.args(words).current_dir(project.path("")).output().unwrap())
    };
    let python = concat!(env!("CARGO_MANIFEST_DIR"), "/.venv/bin/python");
    autotune(&["tune", "--out=results/my", "--knob=batch_size=10,40", "--", python, "learns.py", "8"]);
    autotune(&["verify", "results/my", "--quality", "--slurm=parallel=2"]);
    let runs: Vec<_> = project.trials().into_iter().filter(|row| row["phase"] == "quality").collect();
    assert!(runs.len() >= 3 && runs.iter().all(|row| row["node"] == "node1"), "{runs:?}");
    let said = autotune(&["apply", "results/my", "--allow-recipe-change"]);
    assert!(said.stdout.contains("Proven") && !said.stderr.contains("Proving"), "{}", said.stderr);
}

#[test]
#[ignore = "needs Slurm: scripts/test-slurm"]
fn a_request_that_slurm_refuses_ends_with_its_reason() {
    wait_for_jobs("");
    let said = finish(1, Placed::new("").start("--slurm=partition=nowhere")).stderr;
    assert!(said.contains("could not be started") && said.contains("invalid partition"), "{said}");
}

#[test]
#[ignore = "needs Slurm: scripts/test-slurm"]
fn a_launcher_cannot_submit_work_even_by_the_full_path() {
    wait_for_jobs("");
    let project = Project::new("");
    for (program, options) in
        [("srun", "touch ran"), ("sbatch", "--wait --wrap 'touch ran'"), ("salloc", "touch ran")]
    {
        project.write("go.sh", &format!("{} {options}\n", slurm(&format!("command -v {program}"))));
        let said = project.run(2, "tune -- sh go.sh").stderr;
        assert!(said.contains("add --slurm") && !project.path("ran").exists(), "{said}");
    }
}
