//! What the line probe reports: the time of each stack of the user's own lines.

use serde::{Deserialize, Serialize};

/// The totals so far. A later message replaces an earlier one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// The updates of the weights that it covers.
    pub steps: u64,
    pub lines: Vec<SourceLine>,
    pub stacks: Vec<StackTime>,
    /// The start of the probe, in the order of each process's time.
    pub trace: Vec<Interval>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: String,
    /// The notebook's cell, from 1 with text cells counted too. `line` is then within the cell.
    #[serde(default)]
    pub cell: Option<u32>,
    pub line: u32,
    pub text: String,
}

/// The time in which these were the user's running lines, without what tracing them has added. On a GPU
/// it is the card's time, so work counts for the line that queued it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackTime {
    /// Indices of [`Profile::lines`], outermost first.
    pub lines: Vec<usize>,
    pub activity: Activity,
    /// A loader's worker from 1 on, or 0 for the training process.
    pub worker: u32,
    pub seconds: f64,
    /// How many of the steps had it.
    pub steps: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    /// Making the training loader's batches, or waiting for them.
    Loader,
    /// The forward pass with the loss, the backward pass and the optimizer.
    Model,
    /// Evaluation within an epoch.
    Validation,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// An index of [`Profile::stacks`].
    pub stack: usize,
    pub start_us: u64,
    pub length_us: u64,
}

impl SourceLine {
    pub fn site(&self) -> String {
        site(&self.file, self.cell, self.line)
    }
}

/// Spelt as the harness's `callsites.place` does, since the two are compared.
pub fn site(file: &str, cell: Option<u32>, line: u32) -> String {
    cell.map_or_else(|| format!("{file}:{line}"), |cell| format!("{file} cell {cell}, line {line}"))
}
