//! A sweep's record with its secrets masked, which is the only form in which it is shown.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Plan, Record};
use crate::secrets::Secrets;
use crate::space::{Axis, Config, Value};

impl Plan {
    pub fn secrets(&self) -> Secrets {
        let values = self.axes.iter().flat_map(|axis| axis.levels.iter().map(|level| (&axis.name, level)));
        Secrets::of(&self.workload, values)
    }
}

impl Record {
    /// A masked record gives the same verdict, but cannot be run. Edited files are masked in their diff.
    pub fn masked(mut self) -> Self {
        let secrets = self.plan.secrets();
        let replaced = MaskedLevels::replace_in(&mut self.plan.axes, &secrets);
        let plan = &mut self.plan;
        for patched in &mut self.patched {
            replaced.apply(&mut patched.config);
            patched.patch.command = secrets.mask_command(&patched.patch.command);
            patched.outcome.iter_mut().for_each(|outcome| outcome.mask(&secrets));
            if let Some(attempt) = &mut patched.attempt {
                replaced.apply(&mut attempt.finalist);
                attempt.left_out.values_mut().for_each(|why| *why = secrets.mask(why));
            }
        }
        for original in &mut self.originals {
            replaced.apply(&mut original.finalist);
            original.outcome.mask(&secrets);
        }
        plan.workload = secrets.mask_workload(&plan.workload);
        for text in
            plan.findings.iter_mut().map(|finding| &mut finding.message).chain(plan.inert.values_mut())
        {
            *text = secrets.mask(text);
        }
        replaced.apply(&mut plan.baseline);
        replaced.apply(&mut plan.own);
        for trial in self.trials.iter_mut().map(Arc::make_mut) {
            replaced.apply(&mut trial.config);
            trial.outcome.mask(&secrets);
        }
        self.validation.iter_mut().for_each(|outcome| outcome.mask(&secrets));
        for (changes, outcome) in &mut self.winners_validation {
            replaced.apply(changes);
            outcome.mask(&secrets);
        }
        if let Some((finalists, _)) = &mut self.finalists {
            for config in [&mut finalists.baseline, &mut finalists.same_recipe, &mut finalists.best] {
                replaced.apply(config);
            }
        }
        self.quality
            .iter_mut()
            .flat_map(|plan| &mut plan.candidates)
            .for_each(|config| replaced.apply(config));
        if let Some(run) = &mut self.run {
            replaced.apply(&mut run.config);
        }
        self
    }
}

/// For each knob that has secrets among its values, what stands for each of them.
pub struct MaskedLevels(BTreeMap<String, BTreeMap<Value, Value>>);

impl MaskedLevels {
    /// Masks the levels of `axes`. Those that would then read the same are numbered, so that they stay apart.
    pub fn replace_in(axes: &mut [Axis], secrets: &Secrets) -> Self {
        let mut by_knob = BTreeMap::<String, BTreeMap<Value, Value>>::new();
        for axis in axes {
            let mut uses = BTreeMap::<String, usize>::new();
            for level in &mut axis.levels {
                let Some(text) = level.as_text() else { continue };
                let masked = secrets.mask_value(text);
                if masked != text {
                    let count = *uses.entry(masked.clone()).and_modify(|count| *count += 1).or_insert(1);
                    let masked = Value::Text(if count == 1 { masked } else { format!("{masked}#{count}") });
                    let secret = std::mem::replace(level, masked.clone());
                    by_knob.entry(axis.name.clone()).or_default().insert(secret, masked);
                }
            }
        }
        Self(by_knob)
    }

    pub fn apply(&self, config: &mut Config) {
        for (name, value) in config {
            if let Some(masked) = self.0.get(name).and_then(|levels| levels.get(value)) {
                value.clone_from(masked);
            }
        }
    }
}
