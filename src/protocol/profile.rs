//! What the line probe reports: the time of each stack of the user's own lines.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

/// The totals so far. A later message replaces an earlier one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// The updates of the weights that it covers.
    pub steps: u64,
    pub lines: Vec<SourceLine>,
    pub stacks: Vec<StackTime>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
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
    /// The innermost one that was running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub component: Option<Component>,
    /// A loader's worker from 1 on, or 0 for the training process.
    pub worker: u32,
    pub seconds: f64,
    /// The part of `seconds` that long calls into native code took, which in a model on a CPU are its kernels. The
    /// rest is Python, and the dispatch of small operations. Older journals lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native_s: Option<f64>,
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

/// A named piece of the job, such as a class of modules.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Component {
    pub kind: ComponentKind,
    pub name: String,
    /// The library that it comes from; `None` for the user's own.
    pub package: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ComponentKind {
    Module,
    Callback,
    Transform,
    Collate,
    Dataset,
    Decoder,
    Backward,
    Optimizer,
    /// Anything else that a framework's loop calls.
    Function,
}

/// Code that is written in a way which is known to be slow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    /// Indices of [`Profile::stacks`]. No stack is in two faults.
    pub stacks: Vec<usize>,
    /// For a loop, its first line as an index of [`Profile::lines`].
    pub loop_line: Option<usize>,
    /// The share of the backward pass that is for its operations. It is an estimate.
    pub backward_share: f64,
}

/// Each name is also the code of its finding.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FaultKind {
    /// A Python loop over an array's elements or rows.
    ElementLoop,
    /// A list of NumPy arrays that is made into a tensor.
    ArrayList,
    /// A moving average of the weights that is not updated in place.
    CopiedAverage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// An index of [`Profile::stacks`].
    pub stack: usize,
    pub start_us: u64,
    pub length_us: u64,
}

impl fmt::Display for Component {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = &self.name;
        let kind = match self.kind {
            ComponentKind::Backward => return write!(out, "the backward pass"),
            ComponentKind::Optimizer => return write!(out, "the optimizer `{name}`"),
            ComponentKind::Decoder => return write!(out, "decoding with {name}"),
            ComponentKind::Module => "the module",
            ComponentKind::Callback => "the callback",
            ComponentKind::Transform => "the transform",
            ComponentKind::Collate => "the collate function",
            ComponentKind::Dataset => "the data set",
            ComponentKind::Function => "the function",
        };
        let package = self.package.as_ref().map(|package| format!(" ({package})")).unwrap_or_default();
        write!(out, "{kind} `{name}`{package}")
    }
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
