//! Shows a running sweep on stderr: a line for each trial, and on a terminal a bar below them.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use console::style;
use indicatif::{ProgressBar, ProgressStyle};

use super::{note, secrets};
use crate::figures;
use crate::journal::{Purpose, Record, Trial};
use crate::protocol::trial::Probe;
use crate::space::{Config, describe};
use crate::sweep::Progress;
use crate::text::printable;
use crate::trial::Outcome;
use crate::trial::curve::RunEnd;

/// A long trial gets a line after this time, and then at growing intervals up to the second.
const FIRST_REMINDER: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub struct Display {
    quiet: bool,
    bar: ProgressBar,
    best: String,
    left: String,
    /// Dropping this ends the reminders of the latest trial.
    running: Option<Sender<()>>,
}

fn template(text: &str) -> ProgressStyle {
    ProgressStyle::with_template(text).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

pub fn spinner(quiet: bool) -> ProgressBar {
    let bar = if quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
    bar.set_style(template("{spinner} {elapsed} {wide_msg}"));
    bar.set_message("starting the workload");
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}

fn label(changes: &Config) -> String {
    if changes.is_empty() { "(baseline)".to_owned() } else { describe(&secrets().mask_config(changes)) }
}

impl Display {
    pub fn new(quiet: bool) -> Self {
        Self { quiet, bar: spinner(quiet), best: String::new(), left: String::new(), running: None }
    }

    pub fn show(&mut self, progress: Progress) {
        match progress {
            Progress::News(news) => news.lines().for_each(|line| self.line(&printable(line))),
            Progress::Started { record, points } => self.introduce(record, points),
            Progress::Running { purpose, changes, compiles, limit } => {
                let (left, phase) =
                    if purpose == Purpose::Proof { ("", "proof") } else { (&*self.left, purpose.phase()) };
                let trial = if purpose == Purpose::Baseline {
                    phase.to_owned()
                } else {
                    format!("{phase} {}", label(&changes))
                };
                self.bar.set_message(format!("{}{left}{trial}", self.best));
                let doing = if compiles { "compiling" } else { "running" };
                let limit =
                    limit.map(|limit| format!(", at most {}", figures::duration(limit.as_secs_f64())));
                self.remind_of(move |so_far| {
                    format!(
                        "     still {doing} {trial}: {so_far} so far{}",
                        limit.as_deref().unwrap_or_default()
                    )
                });
            }
            Progress::Expected(left) => {
                let [least, most] = [left.without_gain_s, left.with_gain_s].map(figures::duration);
                let or = if least == most {
                    String::new()
                } else {
                    format!(", or {most} if there is a gain to prove")
                };
                self.line(&format!("Tuning will take about {least} more{or}."));
            }
            Progress::Finished { trial, changes, best_per_s } => {
                self.running = None;
                self.best =
                    best_per_s.map(|best| format!("best {}/s | ", figures::rate(best))).unwrap_or_default();
                self.line(&trial_line(trial, &changes));
            }
            Progress::Validated { outcome, settings } => {
                if outcome.rate.is_some() {
                    self.line(&row("", "validation", outcome, &settings));
                }
            }
            Progress::Outlook { tried, total, left_s } => {
                self.left = left_s
                    .map(|seconds| format!("about {} left | ", figures::duration(seconds)))
                    .unwrap_or_default();
                if let Some(total) = total {
                    self.bar.set_style(template("{spinner} {elapsed} {bar:16} {pos}/{len} {wide_msg}"));
                    self.bar.set_length(total as u64);
                }
                self.bar.set_position(tried as u64);
            }
        }
    }

    pub fn close(self) {
        self.bar.finish_and_clear();
    }

    /// Prints what `line` makes of the time so far, now and then, until the trial ends.
    fn remind_of(&mut self, line: impl Fn(String) -> String + Send + 'static) {
        let ((running, ended), bar, began) = (mpsc::channel(), self.bar.clone(), Instant::now());
        self.running = (!self.quiet).then_some(running);
        std::thread::spawn(move || {
            let mut wait = FIRST_REMINDER;
            while ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                bar.suspend(|| note(&line(figures::duration(began.elapsed().as_secs_f64()))));
                wait = began.elapsed().min(LONGEST_SILENCE);
            }
        });
    }

    fn line(&self, text: &str) {
        if !self.quiet {
            self.bar.suspend(|| note(text));
        }
    }

    fn introduce(&self, record: &Record, points: u128) {
        let (device, plan) = (&record.environment.device, &record.plan);
        if let Some(why) = &device.cpu_reason {
            self.line(&style(format!("Running on the CPU: {why}")).for_stderr().yellow().bold().to_string());
        }
        for (name, why) in plan.inert.iter().filter(|_| !record.diagnosis_only) {
            self.line(&format!("{name} is inert: {why}"));
        }
        if let Some(protection) = &record.environment.protection {
            self.line(&format!("File protection: {protection}"));
        }
        if record.diagnosis_only {
            return;
        }
        let resumed = if record.trials.is_empty() {
            String::new()
        } else if record.elapsed_s == record.diagnosis_s {
            ", from the earlier diagnosis".to_owned()
        } else {
            format!(", resuming after {} trials", record.trials.len())
        };
        let place = match record.environment.machine.share {
            Some(share) => format!("{} devices like {}", share.slots, device.id),
            None => device.id.to_string(),
        };
        self.line(&format!("Searching {points} points with {} on {place}{resumed}.", plan.search.strategy));
    }
}

fn trial_line(trial: &Trial, changes: &Config) -> String {
    let phase = match trial.purpose.probe() {
        Some(probe @ (Probe::Loader | Probe::Model)) => format!("{probe} only"),
        Some(probe) => probe.to_string(),
        None => trial.purpose.phase().to_owned(),
    };
    let line = row(&trial.id.to_string(), &phase, &trial.outcome, changes);
    match (trial.purpose.seed(), trial.outcome.curve.as_ref().and_then(|curve| curve.end)) {
        (_, Some(RunEnd::ClearLoser)) => line + ": stopped, as it is too far behind",
        (_, Some(RunEnd::OtherSchedule)) => line + ": stopped, as its schedule differs in samples",
        (_, Some(RunEnd::NoLoss)) => line + ": stopped, as its validation computes no loss",
        (_, Some(RunEnd::OwnLoss)) => line + ": stopped, as it needs no held-out samples",
        (Some(seed @ 1..), _) => format!("{line}, seed {seed}"),
        _ => line,
    }
}

fn row(id: &str, phase: &str, outcome: &Outcome, changes: &Config) -> String {
    let loss = || {
        let curve = outcome.curve.as_ref()?;
        Some(format!("loss {}", figures::loss(curve.of_source(curve.main_source()?).last()?.loss)))
    };
    let rate =
        outcome.rate.map(|rate| format!("{}/s", figures::rate(rate.per_s))).or_else(loss).unwrap_or_default();
    let why = outcome
        .message
        .as_ref()
        .filter(|_| outcome.status.has_failed())
        .map(|why| format!(": {why}"))
        .unwrap_or_default();
    format!("{id:>4} {phase:<11} {:<7} {rate:>10}  {}{why}", outcome.status, label(changes))
}
