//! `status`, `history`, `explain` and `events`: the commands that only look.

mod events;

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;

use super::error::Error;
use super::screen::{Format, between, or_dash, print_json, print_table};
use crate::control::client::{self, Client};
use crate::control::{Failure, HistoryEntry, Overview, Request, Targets};
use crate::escape;
use crate::logs::reader::{Location, Reader, Runs};
use crate::policy::{Exit, Explanation, Outdated, Status};
use crate::spec::duration::show;
pub use events::events;

const OUTPUT_LINES: usize = 10;
const OUTPUT_WIDTH: usize = 300;

/// Returns the processes that it has shown.
pub fn status(client: &Client, targets: Targets, format: Format) -> Result<Vec<Status>, Error> {
    let overview = client.query::<Overview>(&Request::Status { targets })?.pop().ok_or(client::Error::Interrupted)?;
    match format {
        Format::Json => print_json(&overview),
        Format::Text => print_overview(&overview),
    }
    // A reader that has gone, as `head` does, must not turn a failed check into a success.
    .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
    Ok(overview.processes)
}

/// Fails unless all is well with each of these processes.
pub fn check<'a>(processes: impl Iterator<Item = &'a Status>) -> Result<(), Failure> {
    let unwell: Vec<_> = processes.filter(|process| !process.is_well()).collect();
    let Some(first) = unwell.first() else { return Ok(()) };
    let how = match &first.reason {
        Some(reason) => format!("{} ({reason})", first.state),
        None => format!("{}, but not ready", first.state),
    };
    let others =
        if unwell.len() > 1 { format!(", and {} more failed the check", unwell.len() - 1) } else { String::new() };
    Err(Failure::new(format!("{0} is {how}{others}\nhelp: `dacapo explain {0}` says why", first.name)))
}

fn print_overview(Overview { daemon, processes, rollouts }: &Overview) -> io::Result<()> {
    print_statuses(processes)?;
    let rollouts = rollouts.iter().map(|it| format!("rollout {} ({}): {}", it.id, it.cause, it.message));
    for note in rollouts.chain(daemon.config_rolled_back.clone()) {
        writeln!(io::stdout(), "{}", escape::line(&note))?;
    }
    Ok(())
}

/// Says what has changed since the live run started, if anything has.
fn outdated(status: &Status) -> Option<String> {
    let words = status.outdated.iter().map(|cause| match cause {
        Outdated::Command => "command",
        Outdated::InitStep => "init step",
        Outdated::EnvFile => "env file",
    });
    (!status.outdated.is_empty()).then(|| format!("outdated: {} changed", Vec::from_iter(words).join(" and ")))
}

pub fn print_statuses(processes: &[Status]) -> io::Result<()> {
    let now = Timestamp::now();
    let row = |status: &Status| {
        vec![
            status.name.to_string(),
            status.state.to_string(),
            match (&status.reason, outdated(status)) {
                (Some(reason), Some(outdated)) => format!("{reason} ({outdated})"),
                (reason, outdated) => or_dash(reason.clone().or(outdated)),
            } + &status.lease_holder.as_ref().map_or_else(String::new, |holder| format!(" (held by {holder})")),
            or_dash(status.pid),
            if status.ready { "yes" } else { "no" }.to_owned(),
            status.restarts.to_string(),
            or_dash(status.pid.and(status.started_at).map(|start| between(start, now))),
            or_dash(status.next_start.map(|start| format!("in {}", between(now, start)))),
            or_dash(status.last_exit.as_ref().map(Exit::summary)),
        ]
    };
    print_table(
        &["NAME", "STATE", "REASON", "PID", "READY", "RESTARTS", "UP", "NEXT", "LAST EXIT"],
        processes.iter().map(row),
    )
}

pub fn history(client: &Client, targets: Targets, format: Format) -> Result<(), Error> {
    let name = targets.patterns.concat();
    let mut runs: Vec<HistoryEntry> = client.query(&Request::History { targets })?;
    let is_one_process = runs.iter().all(|run| *run.process == name);
    if !is_one_process {
        runs.sort_by_key(|run| run.exit.finished_at);
    }
    if format == Format::Json {
        #[derive(Serialize)]
        struct Entry<'a> {
            #[serde(skip_serializing_if = "Option::is_none")]
            process: Option<&'a str>,
            #[serde(flatten)]
            exit: &'a Exit,
        }
        let entries: Vec<_> = runs
            .iter()
            .map(|run| Entry { process: (!is_one_process).then_some(&run.process), exit: &run.exit })
            .collect();
        return Ok(print_json(&entries)?);
    }
    let row = |HistoryEntry { process, exit }: &HistoryEntry| {
        vec![
            process.to_string(),
            exit.run.to_string(),
            format!("{:.0}", exit.started_at),
            show(exit.length()),
            exit.outcome.to_string(),
            exit.reason.to_string(),
            or_dash(exit.code),
            exit.message.clone().or(exit.signal.map(|signal| signal.to_string())).unwrap_or_default(),
        ]
    };
    Ok(print_table(&["NAME", "RUN", "STARTED", "LASTED", "OUTCOME", "REASON", "CODE", "DETAIL"], runs.iter().map(row))?)
}

pub fn explain(client: &Client, targets: Targets) -> Result<(), Error> {
    let explanations: Vec<(Explanation, Option<Location>)> = client.query(&Request::Explain { targets })?;
    let texts: Vec<String> = explanations
        .into_iter()
        .map(|(explanation, log)| {
            render_explanation(&explanation, log.and_then(|log| indented_output(client, log, Runs::All)))
        })
        .collect();
    Ok(write!(io::stdout(), "{}", escape::lines(&texts.join("\n")))?)
}

fn render_explanation(
    Explanation { status, why, settings, next, totals, notes, commands }: &Explanation,
    output: Option<String>,
) -> String {
    let reason = status.reason.as_ref().map_or_else(String::new, |reason| format!(" ({reason})"));
    let outdated = outdated(status).map_or_else(String::new, |outdated| format!(", and {outdated}"));
    let mut text = format!("{} is {}{reason}{outdated}\n\n", status.name, status.state);
    let notes = notes.iter().map(|(label, note)| (label.as_str(), note));
    for (label, paragraph) in
        [("Why", why), ("Settings", settings), ("Next", next), ("Runs", totals)].into_iter().chain(notes)
    {
        text += &format!("{label:<10}{}\n", escape::line(paragraph));
    }
    if let Some(output) = output {
        text += &format!("\nLast output:\n{output}");
    }
    text += "\nYou can:\n";
    let width = commands.iter().map(|(command, _)| command.len()).max().unwrap_or_default();
    text.extend(commands.iter().map(|(command, does)| format!("  {command:<width$}  # {does}\n")));
    text
}

/// Returns the last few lines of a log, or `None` if it has none or cannot be read.
pub fn indented_output(client: &Client, location: Location, runs: Runs) -> Option<String> {
    let output = last_output(client, location, runs, OUTPUT_LINES).ok().filter(|output| !output.is_empty())?;
    Some(output.lines().map(|line| format!("  {}\n", &line[..line.floor_char_boundary(OUTPUT_WIDTH)])).collect())
}

pub fn last_output(client: &Client, location: Location, runs: Runs, lines: usize) -> io::Result<String> {
    let mut reader = Reader::open(location, &client.state_dir, runs)?;
    let mut output = Vec::new();
    // A workload can make one line as long as it likes.
    reader.keep_last_bytes(1 << 20);
    reader.keep_tail(lines)?;
    reader.print(&mut output)?;
    reader.finish(&mut output)?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}
