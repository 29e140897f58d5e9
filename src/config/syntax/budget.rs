//! The one budget for all that a config expands to, in any format.
//!
//! Its unit is a byte of memory. Work that keeps no memory is priced at about a unit for each 5 ns, so the whole budget
//! is a few seconds. Whatever a config can multiply is charged through `Report::charge`.

use std::cell::Cell;

pub const LIMIT: usize = 512 << 20;
pub const EXCEEDED: &str = "cannot load the config: it expands to more than the limit of 512 MiB";
pub const HELP: &str = "replicas, defaults, includes, aliases and variables count each time that they are used";

/// The memory that a string in a list or a table takes, besides its bytes.
pub const STRING: usize = 64;
/// The price of looking at one value.
pub const LOOKUP: usize = 16;
pub const SYSTEM_CALL: usize = 512;
/// A file's text is kept in the report, the input and the setup.
pub const FILE_BYTE: usize = 4;

#[derive(Debug, Default)]
pub struct Budget {
    spent: Cell<usize>,
}

impl Budget {
    pub fn has(&self, amount: usize) -> bool {
        self.spent.get().saturating_add(amount) <= LIMIT
    }

    pub fn spend(&self, amount: usize) {
        self.spent.set(self.spent.get().saturating_add(amount));
    }
}
