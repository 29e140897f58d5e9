//! `top`: a live table of processes. The daemon is asked from another thread, so the keys work even if it hangs.

mod survey;
mod view;

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use super::Error;
use crate::control::client::Client;
use crate::control::{Failure, Request, TopRow};
use crate::policy::Command;
use survey::{Order, Survey};

const PAGE: isize = 15;

#[derive(Default)]
struct Top {
    survey: Survey,
    selected: usize,
    /// The first row that is shown.
    offset: usize,
    hides_log: bool,
    /// It is carried out if the next key is `y`.
    asked: Option<(Command, crate::spec::Name)>,
}

pub fn top(client: Client) -> Result<(), Error> {
    if !io::stdout().is_terminal() {
        return Err(Failure::usage("cannot show `top` without a terminal\nhelp: use `dacapo status`").into());
    }
    client.query::<Vec<TopRow>>(&Request::Top)?;
    let is_told_to_end = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGTERM, libc::SIGINT] {
        signal_hook::flag::register(signal, is_told_to_end.clone())?;
    }
    let ((orders, inbox), (outbox, surveys)) = (mpsc::channel(), mpsc::channel());
    let surveyor = std::thread::Builder::new().spawn(move || survey::serve(client, &inbox, &outbox))?;

    // This also has a panic put the terminal right.
    let mut terminal = ratatui::try_init()?;
    let mut top = Top::default();
    let mut run = || {
        while !is_told_to_end.load(Relaxed) {
            let mut is_stale = surveys.try_iter().last().map(|survey| top.take(survey)).is_some();
            while event::poll(Duration::from_millis(if is_stale { 0 } else { 50 }))? {
                is_stale = true;
                match event::read()? {
                    Event::Key(key) if is_quit(key) && top.asked.is_none() => return Ok(()),
                    Event::Key(key) => top.press(key.code).into_iter().for_each(|order| drop(orders.send(order))),
                    _ => {}
                }
            }
            if is_stale {
                terminal.draw(|frame| view::draw(&mut top, frame))?;
            }
        }
        io::Result::Ok(())
    };
    let result = run();
    ratatui::try_restore()?;
    // An order that was given just before quitting is still carried out.
    drop(orders);
    let _ = surveyor.join();
    Ok(result?)
}

fn is_quit(key: KeyEvent) -> bool {
    matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
        || (key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL)
}

impl Top {
    fn current(&self) -> Option<&TopRow> {
        self.survey.rows.get(self.selected)
    }

    /// The selection stays on its process, if rows come or go.
    fn take(&mut self, survey: Survey) {
        let same = self
            .current()
            .and_then(|current| survey.rows.iter().position(|row| row.status.name == current.status.name));
        self.selected = same.unwrap_or(self.selected.min(survey.rows.len().saturating_sub(1)));
        self.survey = survey;
    }

    fn press(&mut self, key: KeyCode) -> Option<Order> {
        if let Some((command, name)) = self.asked.take() {
            return (key == KeyCode::Char('y')).then_some(Order::Operate(command, name));
        }
        let (name, mut step) = (self.current()?.status.name.clone(), 0);
        match key {
            KeyCode::Up | KeyCode::Char('k') => step = -1,
            KeyCode::Down | KeyCode::Char('j') => step = 1,
            KeyCode::PageUp => step = -PAGE,
            KeyCode::PageDown => step = PAGE,
            KeyCode::Home | KeyCode::Char('g') => step = isize::MIN,
            KeyCode::End | KeyCode::Char('G') => step = isize::MAX,
            KeyCode::Char('l') => self.hides_log ^= true,
            KeyCode::Char('s') => return Some(Order::Operate(Command::Start, name)),
            KeyCode::Char('x') => self.asked = Some((Command::Stop, name)),
            KeyCode::Char('r') => self.asked = Some((Command::Restart, name)),
            _ => {}
        }
        self.selected = self.selected.saturating_add_signed(step).min(self.survey.rows.len() - 1);
        Some(Order::Select(self.current()?.status.name.clone()))
    }
}
