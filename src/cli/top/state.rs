//! The state of `top`'s screen, and what each key does to it.

use std::collections::BTreeMap;

use ratatui::crossterm::event::KeyCode;

use super::poller::{Action, Snapshot};
use crate::control::TopRow;
use crate::policy::Command;
use crate::spec::Name;

const PAGE: isize = 15;

#[derive(Default)]
pub struct Top {
    pub snapshot: Snapshot,
    pub selected: usize,
    /// The index of the first row that is shown.
    pub offset: usize,
    /// The width of each column. It never shrinks, so that the table keeps still while a loop comes and goes.
    pub widths: BTreeMap<&'static str, usize>,
    pub hides_log: bool,
    /// This command is carried out if the next key is `y`.
    pub unconfirmed: Option<Unconfirmed>,
}

pub struct Unconfirmed {
    pub command: Command,
    pub name: Name,
}

impl Top {
    pub fn current(&self) -> Option<&TopRow> {
        self.snapshot.rows.get(self.selected)
    }

    /// The selection stays on its process, if rows come or go.
    pub fn update(&mut self, snapshot: Snapshot) {
        let same = self
            .current()
            .and_then(|current| snapshot.rows.iter().position(|row| row.status.name == current.status.name));
        self.selected = same.unwrap_or(self.selected.min(snapshot.rows.len().saturating_sub(1)));
        self.snapshot = snapshot;
    }

    pub fn press(&mut self, key: KeyCode) -> Option<Action> {
        if let Some(Unconfirmed { command, name }) = self.unconfirmed.take() {
            return (key == KeyCode::Char('y')).then_some(Action::Operate(command, name));
        }
        let name = self.current()?.status.name.clone();
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.move_selection(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_selection(1),
            KeyCode::PageUp => self.move_selection(-PAGE),
            KeyCode::PageDown => self.move_selection(PAGE),
            KeyCode::Home | KeyCode::Char('g') => self.move_selection(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.move_selection(isize::MAX),
            KeyCode::Char('l') => self.hides_log = !self.hides_log,
            KeyCode::Char('s') => return Some(Action::Operate(Command::Start, name)),
            KeyCode::Char('x') => self.unconfirmed = Some(Unconfirmed { command: Command::Stop, name }),
            KeyCode::Char('r') => self.unconfirmed = Some(Unconfirmed { command: Command::Restart, name }),
            _ => {}
        }
        Some(Action::Select(self.current()?.status.name.clone()))
    }

    fn move_selection(&mut self, rows: isize) {
        self.selected = self.selected.saturating_add_signed(rows).min(self.snapshot.rows.len().saturating_sub(1));
    }
}
