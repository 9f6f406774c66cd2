//! What each command decides, apart from the sweep itself. `cli/` reads the arguments and prints.

pub mod apply;
pub mod diagnose;
pub mod init;
pub mod quality;
pub mod results;
pub mod run;
pub mod verify;
