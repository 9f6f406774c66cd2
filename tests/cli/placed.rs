//! A sweep on a stand-in worker that says where each trial ran, and waits when told to.

use std::fs;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;

use crate::project::{Project, Row, Said, expect, wait_until};

const SWEEP: &str = "[workload]\nmodel = 'tiny-cnn'\n[space]\nbatch_size = [8, 16, 24, 32, 40]\n\
                     [search]\nstrategy = 'grid'\n";

#[derive(Clone, Debug, Deserialize)]
pub struct Place {
    pub batch: u32,
    pub cores: Vec<usize>,
    pub job: Option<String>,
    pub pid: i32,
    /// The process that started the worker.
    pub slot: i32,
}

pub struct Placed(pub Project);

pub fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

#[track_caller]
pub fn wait_for_the_end_of(pid: i32) {
    // A zombie process counts as ended.
    wait_until(|| fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z ")));
}

#[track_caller]
pub fn finish(code: i32, sweep: Child) -> Said {
    expect(code, sweep.wait_with_output().unwrap())
}

impl Placed {
    /// `more` is added to the sweep file.
    pub fn new(more: &str) -> Self {
        Self(Project::new(&format!("{SWEEP}{more}")))
    }

    pub fn command(&self, flags: &str) -> Command {
        let mut command = self.0.command(&format!("sweep my.toml {flags}"));
        command.env("AUTOTUNE_NATIVE", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/placed_worker.py"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start(&self, flags: &str) -> Child {
        self.command(flags).spawn().unwrap()
    }

    pub fn hold(&self, batch: u32) {
        self.0.write(&format!("hold-{batch}"), "");
    }

    pub fn release(&self, batch: u32) {
        fs::remove_file(self.0.path(&format!("hold-{batch}"))).unwrap();
    }

    pub fn places(&self) -> Vec<Place> {
        let text = fs::read_to_string(self.0.path("places")).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits until this batch size has been started `times` times, and gives the last of them.
    #[track_caller]
    pub fn started(&self, batch: u32, times: usize) -> Place {
        let find = || self.places().into_iter().filter(|place| place.batch == batch).nth(times - 1);
        wait_until(|| find().is_some());
        find().unwrap()
    }

    /// Where a row says in its own log that it ran.
    pub fn place_of(&self, row: &Row) -> Place {
        let log = self.0.read(&format!("results/my/logs/trial-{:0>4}.log", row["trial"]));
        serde_json::from_str(log.lines().last().unwrap()).unwrap()
    }

    /// Checks that each point has one row, that no trial failed, and that the fastest was proven.
    #[track_caller]
    pub fn assert_complete(&self) {
        let rows = self.0.trials();
        assert!(rows.iter().all(|row| row["status"] == "ok"), "{rows:?}");
        let mut searched: Vec<_> = rows
            .iter()
            .filter(|row| row["phase"] == "search")
            .map(|row| row["batch_size"].as_str())
            .collect();
        searched.sort_unstable();
        assert_eq!(searched, ["16", "24", "32", "40"]);
        assert!(rows.iter().all(|row| self.place_of(row).batch.to_string() == row["batch_size"]));
        let summary = self.0.summary();
        assert!(summary["verdict"] == "faster" && summary["best"]["config"]["batch_size"] == 40, "{summary}");
    }
}
