//! Warning of runs that are left with a socket which no client can reach.

use super::table::Sockets;
use crate::escape;
use crate::policy::{Core, Process};

impl Sockets {
    /// Returns a warning for each socket that was given up while runs that still live had it.
    pub fn warnings(&self, core: &Core) -> Vec<String> {
        let mut warnings = Vec::new();
        for (address, replaced_at) in self.replaced() {
            let has_old_socket = |process: &&Process| {
                process.run().is_some_and(|run| {
                    run.sockets.contains(&address) && run.main.is_some_and(|main| main.born < replaced_at)
                })
            };
            let names: Vec<String> = core.processes().filter(has_old_socket).map(|it| it.name.to_string()).collect();
            if !names.is_empty() {
                warnings.push(format!(
                    "no client of {} can reach {}, whose socket was deleted or shut down: run `dacapo restart {}`",
                    escape::line(&address.to_string()),
                    names.join(", "),
                    names.join(" "),
                ));
            }
        }
        warnings
    }
}
