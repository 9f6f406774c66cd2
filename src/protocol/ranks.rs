//! The messages between `autotune` and the other ranks of a distributed script.

use serde::{Deserialize, Serialize};

use super::trial::Event;

/// A message from a process of a trial other than the first rank.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum RankMessage {
    Rank(RankEvent),
    /// After joining, a rank speaks the trial protocol.
    Trial(Event),
}

/// What happens to the processes themselves.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum RankEvent {
    /// The answer is the command to start.
    Joined { rank: usize, pid: u32 },
    /// The process that started a rank has seen it die. A negative code is a signal.
    Died { rank: usize, code: i32 },
    /// A process is training that the trial started before it had made a step of its own.
    ChildTrains,
}
