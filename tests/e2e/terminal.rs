//! A shell in tmux, at 80x24.

use std::process::Stdio;

use crate::lab::*;

pub struct Terminal<'a>(&'a Lab);

impl<'a> Terminal<'a> {
    pub fn open(lab: &'a Lab) -> Self {
        let terminal = Self(lab);
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "env PS1=outer: bash --norc"]);
        terminal.await_text("outer:");
        terminal
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        run(self.0.program("tmux", &["-f", "/dev/null", "-S", "tmux.sock"]).args(arguments).stdout(Stdio::piped())).out
    }

    pub fn type_line(&self, line: &str) {
        self.tmux(&["send-keys", line, "Enter"]);
    }

    #[track_caller]
    pub fn await_text(&self, wanted: &str) -> String {
        await_until(|| self.tmux(&["capture-pane", "-p"]), |screen| screen.contains(wanted))
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
