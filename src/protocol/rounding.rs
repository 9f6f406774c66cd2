//! What the harness finds when it checks that a knob's other rounding adds no more than noise.

use serde::{Deserialize, Serialize};

/// For each of a script's models, in the order of their first calls, the names of some of its layers.
pub type Layers = Vec<Vec<String>>;

/// The check of one knob's value, which is sent again for each further model or optimizer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rounding {
    pub knob: String,
    /// What the value does beyond noise, as a clause that can follow "since".
    pub harm: Option<String>,
    /// Keeping these in float32 cures the harm. The trial has done so.
    pub float32_layers: Layers,
    /// What the check added to the trial, with any compiling.
    pub took_s: f64,
}

impl Rounding {
    /// The harm, unless it is cured.
    pub fn failure(&self) -> Option<&str> {
        self.harm.as_deref().filter(|_| self.float32_layers.is_empty())
    }
}
