//! What `logs` says on stderr about the logs that it cannot show as it was asked to.

use std::collections::{BTreeMap, BTreeSet};

use crate::cli::screen;
use crate::escape;
use crate::spec::Name;
use crate::sys::stdio::journald::Priority;

/// A note names this many processes, and counts the rest.
const MOST_NAMES: usize = 20;

#[derive(Default)]
pub struct Notes {
    names_by_note: BTreeMap<String, Vec<Name>>,
    lines: Vec<String>,
    /// `-f` meets the same trouble at each look, and says it once.
    said: BTreeSet<String>,
}

impl Notes {
    /// Processes with the same note share a line.
    pub fn about(&mut self, name: &Name, note: String) {
        self.names_by_note.entry(note).or_default().push(name.clone());
    }

    pub fn say(&mut self, line: String) {
        if self.said.insert(line.clone()) {
            self.lines.push(line);
        }
    }

    pub fn print(&mut self) {
        for (note, names) in std::mem::take(&mut self.names_by_note) {
            let (named, rest) = names.split_at(names.len().min(MOST_NAMES));
            let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            self.say(format!("note: {}{more}: {note}", named.join(", ")));
        }
        for line in self.lines.drain(..) {
            screen::print_to_stderr(Priority::Warning, &format!("{}\n", escape::message(&line, "")));
        }
    }
}
