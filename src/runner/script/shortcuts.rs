//! Learns which of the harness's shortcuts a script does not survive.

use std::path::Path;

use anyhow::Result;

use crate::protocol::trial::{Finding, Shortcut};
use crate::runner::log::last_error_line;
use crate::trial::{Outcome, Status};

#[derive(Default)]
pub struct Shortcuts {
    refused: Vec<Shortcut>,
    /// The error for which the latest of them was refused.
    error: Option<String>,
}

impl Shortcuts {
    /// Runs `trial` with the shortcuts on offer. While it fails after taking any, and `may_retry`, it is
    /// repeated without the latest. If that helps, later trials go without them too. `log` has the trial's output.
    pub fn run(
        &mut self,
        offered: &[Shortcut],
        may_retry: bool,
        log: &Path,
        mut trial: impl FnMut(Vec<Shortcut>) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let (mut refused, mut error) = (self.refused.clone(), self.error.clone());
        loop {
            let mut outcome =
                trial(offered.iter().copied().filter(|kind| !refused.contains(kind)).collect())?;
            match outcome.shortcuts.last() {
                _ if !has_failed(&outcome) => (self.refused, self.error) = (refused, error),
                Some(latest) if may_retry && !refused.contains(latest) => {
                    refused.push(*latest);
                    error = outcome
                        .message
                        .filter(|_| outcome.status.has_failed())
                        .or_else(|| last_error_line(log));
                    continue;
                }
                _ => {}
            }
            outcome.findings.extend(self.unexplained_error(&outcome));
            return Ok(outcome);
        }
    }

    /// Without its shortcuts a validation probe may not get to where the script failed, so nothing shows
    /// whose fault the error is.
    fn unexplained_error(&self, outcome: &Outcome) -> Option<Finding> {
        outcome.schedule.as_ref().filter(|seen| seen.rounds == 0 && !seen.complete)?;
        let message = format!(
            "Validation was not measured. To reach it, autotune shortened the epochs and skipped the model, which \
             ended in this error: {}. Those shortcuts can cause an error that a plain run never has.",
            self.error.as_ref()?
        );
        Some(Finding { code: "probe-failed".into(), message })
    }
}

fn has_failed(outcome: &Outcome) -> bool {
    let check_failed = outcome.data_check.as_ref().is_some_and(|check| check.crashed && check.epochs == 0);
    let with_error = matches!(outcome.status, Status::Crashed | Status::Unsupported);
    check_failed || with_error && outcome.message.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes every shortcut in order, up to the one that it fails on.
    fn offers(shortcuts: &mut Shortcuts, fails: impl Fn(&[Shortcut]) -> bool) -> (usize, Status) {
        let mut runs = 0;
        let outcome = shortcuts.run(&Shortcut::ALL, true, Path::new(""), |allowed| {
            runs += 1;
            let count = (0..=allowed.len()).find(|&count| fails(&allowed[..count]));
            let outcome = count.map_or_else(Outcome::default, |_| Outcome::failed(Status::Crashed, "no"));
            Ok(Outcome { shortcuts: allowed[..count.unwrap_or(allowed.len())].to_vec(), ..outcome })
        });
        (runs, outcome.unwrap().status)
    }

    #[test]
    fn a_shortcut_that_breaks_the_script_costs_one_repeat_in_all() {
        let mut shortcuts = Shortcuts::default();
        let strict = |taken: &[Shortcut]| taken.contains(&Shortcut::ShortEpochs);
        assert_eq!(offers(&mut shortcuts, strict), (2, Status::Ok));
        assert_eq!(offers(&mut shortcuts, strict), (1, Status::Ok));
        assert_eq!(shortcuts.refused, [Shortcut::ShortEpochs]);
    }

    #[test]
    fn a_scripts_own_failure_is_not_blamed_on_them() {
        let mut shortcuts = Shortcuts::default();
        assert_eq!(offers(&mut shortcuts, |_| true), (1, Status::Crashed));
        assert!(shortcuts.refused.is_empty());
    }
}
