//! `dacapo events`, which follows from one controller to the next.

use std::io::{self, Write};

use crate::cli::error::Error;
use crate::cli::screen::{Format, print_json_line};
use crate::control::EventsRequest;
use crate::control::client::{self, Client};
use crate::escape;
use crate::policy::{Change, ChangeKind, Exit, NumberedChange};

pub fn events(client: &Client, mut request: EventsRequest, format: Format) -> Result<(), Error> {
    loop {
        let mut last = request.after.unwrap_or(0);
        let result = client.stream(&request.clone().into(), |NumberedChange { id, change }| {
            last = last.max(id);
            if format == Format::Json { print_json_line(&change) } else { print_event(&change) }
        });
        match result {
            // The controller has been replaced, or the daemon has ended; the next attempt tells which.
            Ok(()) | Err(client::Error::Interrupted) if request.follow => request.after = Some(last),
            Err(client::Error::NoDaemon(_)) if request.after.is_some() => return Ok(()),
            result => return Ok(result?),
        }
    }
}

fn print_event(change: &Change) -> io::Result<()> {
    let Change { time, process, event, state, .. } = change;
    let reason = change.reason.as_ref().map_or_else(String::new, |reason| format!(" ({reason})"));
    // The state of a removed process is the one that it would come back in, such as `Pending (AboutToStart)`.
    let state = if *event == ChangeKind::Removed { "-".to_owned() } else { format!("{state}{reason}") };
    let details = [
        change.last_exit.as_ref().filter(|_| *event == ChangeKind::Exited).map(Exit::sentence),
        change.missed.as_ref().map(|missed| missed.sentence()),
        change.command.as_deref().map(str::to_owned),
        change.by.as_ref().map(|user| format!("by {user}")),
    ];
    let details: String = details.into_iter().flatten().map(|detail| format!("  {detail}")).collect();
    writeln!(io::stdout(), "{time:.3}  {process}  {event:<8}  {state}{}", escape::line(&details))
}
