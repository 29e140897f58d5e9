//! `top`: a live table of processes. The daemon is asked from another thread, so the keys work even if it hangs.

mod poller;
mod state;
mod usage;
mod view;

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use super::error::Error;
use crate::control::client::Client;
use crate::control::{Failure, Request, TopRow};
use poller::{Action, Snapshot};
use state::Top;

pub fn top(client: Client) -> Result<(), Error> {
    if !io::stdout().is_terminal() {
        return Err(Failure::usage("cannot show `top` without a terminal\nhelp: use `dacapo status`").into());
    }
    client.query::<Vec<TopRow>>(&Request::Top)?;
    let is_told_to_end = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGTERM, libc::SIGINT] {
        signal_hook::flag::register(signal, is_told_to_end.clone())?;
    }
    let (action_sender, actions) = mpsc::channel();
    let (snapshot_sender, snapshots) = mpsc::channel();
    let poller = std::thread::Builder::new().spawn(move || poller::run(client, &actions, &snapshot_sender))?;

    // `try_init` also sets a panic hook that restores the terminal.
    let mut terminal = ratatui::try_init()?;
    let result = interact(&mut terminal, &snapshots, &action_sender, &is_told_to_end);
    ratatui::try_restore()?;
    // The poller carries out any action that is still in the channel, and ends when it finds the channel closed.
    drop(action_sender);
    let _ = poller.join();
    Ok(result?)
}

/// Reads keys and draws the screen until the user quits.
fn interact(
    terminal: &mut DefaultTerminal,
    snapshots: &Receiver<Snapshot>,
    actions: &Sender<Action>,
    is_told_to_end: &AtomicBool,
) -> io::Result<()> {
    let mut top = Top::default();
    while !is_told_to_end.load(Relaxed) {
        let mut must_draw = false;
        if let Some(snapshot) = snapshots.try_iter().last() {
            top.update(snapshot);
            must_draw = true;
        }
        while event::poll(Duration::from_millis(if must_draw { 0 } else { 50 }))? {
            must_draw = true;
            let Event::Key(key) = event::read()? else { continue };
            if is_quit(key) && top.unconfirmed.is_none() {
                return Ok(());
            }
            if let Some(action) = top.press(key.code) {
                let _ = actions.send(action);
            }
        }
        if must_draw {
            terminal.draw(|frame| view::draw(&mut top, frame))?;
        }
    }
    Ok(())
}

fn is_quit(key: KeyEvent) -> bool {
    matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
        || (key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL)
}
