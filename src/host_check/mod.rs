//! Reading a config, and checking it against this machine.

use crate::config::Input;
pub use crate::config::{CheckLevel, Loaded as Checked};

/// Reads the files afresh.
pub fn read(input: &mut Input, level: CheckLevel) -> Checked {
    input.read_for(level)
}

/// Checks what was read before.
pub fn replay(input: &Input, level: CheckLevel) -> Checked {
    input.replay_for(level)
}
