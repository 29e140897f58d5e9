//! The commands that change something in a running daemon, and `wait`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::args::{Goal, ReloadArgs};
use super::error::Error;
use super::inspect::{indented_output, print_statuses};
use crate::control::client::{self, Client};
use crate::control::{Failure, Overview, Progress, Request, Targets};
use crate::escape;
use crate::logs::reader::Runs;
use crate::policy::{Command, OnHalt, ReloadPlan, State, Status, Until};
use crate::spec::{Name, Signal, duration};

/// Gives a command, and prints the status of each process that it concerned.
pub fn command(
    client: &Client,
    command: Command,
    targets: Targets,
    until: Until,
    rolling: Option<NonZeroUsize>,
) -> Result<(), Error> {
    let request = match until {
        Until::Done => Request::OperateUntilDone { command, targets, rolling },
        Until::Given | Until::InEffect => {
            Request::Operate { command, targets, wait: until == Until::InEffect, rolling, progress: true }
        }
    };
    let mut statuses: Vec<Status> = Vec::new();
    let result = follow(client, &request, |status| statuses.push(status));
    let printed = if !statuses.is_empty() {
        print_statuses(&statuses)
    } else if result.is_ok() && rolling.is_none() {
        writeln!(io::stdout(), "no process matches")
    } else {
        Ok(())
    };
    result?;
    Ok(printed?)
}

/// Prints each step, and the last output of a run that has failed.
///
/// A closed stdout does not end it, because the exit status must be that of the deploy.
fn follow<T: DeserializeOwned>(client: &Client, request: &Request, mut each: impl FnMut(T)) -> Result<(), Error> {
    let mut failed_run = None;
    let each = |item| {
        each(item);
        Ok(())
    };
    let result = client.follow(request, each, |progress| match progress {
        Progress::Step(text) => {
            let _ = writeln!(io::stdout(), "{}", escape::line(&text));
        }
        Progress::FailedRun(location) => failed_run = Some(location),
        Progress::Rollout(_) => {}
    });
    let output = failed_run.and_then(|run| Some((run.name.clone(), indented_output(client, run, Runs::Previous)?)));
    if let Some((name, lines)) = output {
        let _ = write!(io::stderr(), "The last output of {name}:\n{}", escape::lines(&lines));
    }
    Ok(result?)
}

pub fn signal(client: &Client, mut words: Vec<String>, state: Option<State>) -> Result<(), Error> {
    let signal = words.pop().unwrap_or_default();
    if words.is_empty() && state.is_none() {
        return Err(Failure::usage("cannot signal: give a name and a signal, as in `dacapo signal web HUP`").into());
    }
    let signal = Signal::parse(&signal).map_err(|cause| Failure::usage(format!("cannot signal: {cause}")))?;
    let request = Request::Signal { targets: Targets { patterns: words, state }, signal };
    Ok(client.stream(&request, |name: Name| writeln!(io::stdout(), "sent {signal} to {name}"))?)
}

pub fn wait(mut client: Client, names: Vec<String>, goal: Goal, timeout: Option<Duration>) -> Result<(), Error> {
    client.deadline = timeout.map(|timeout| Instant::now() + timeout);
    let who = names.join(" ");
    let state = match goal {
        Goal::Ready => None,
        Goal::State(state) => Some(state),
    };
    let result = client.query::<()>(&Request::Wait { targets: Targets { patterns: names, state: None }, state });
    if let (Err(client::Error::TimedOut), Some(timeout)) = (&result, timeout) {
        let goal = state.map_or_else(|| "ready".to_owned(), |state| state.to_string());
        let message = format!("timed out after {}: {who} did not become {goal}", duration::show(timeout));
        return Err(Failure::new(message).into());
    }
    result?;
    Ok(())
}

pub fn reload(
    client: &Client,
    ReloadArgs { names, dry_run, wait, rolling, rollback }: ReloadArgs,
) -> Result<(), Error> {
    if !names.is_empty() {
        let request = Request::ReloadProcesses { targets: Targets { patterns: names, state: None } };
        let mut printed = Ok(());
        follow(client, &request, |name: Name| printed = writeln!(io::stdout(), "reloaded {name}"))?;
        return Ok(printed?);
    }
    let request = if !dry_run && (wait || rollback) {
        Request::ReloadAndWait { rolling, on_halt: if rollback { OnHalt::RollBack } else { OnHalt::Stay } }
    } else {
        Request::Reload { dry_run, rolling, progress: true }
    };
    let mut printed = Ok(());
    follow(client, &request, |plan| printed = print_plan(plan, if dry_run { "would " } else { "" }))?;
    Ok(printed?)
}

fn print_plan(plan: ReloadPlan, prefix: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if plan == ReloadPlan::default() {
        return writeln!(out, "no process changes");
    }
    for (verb, names) in
        [("stop", plan.stop), ("start", plan.start), ("restart", plan.restart), ("update", plan.update)]
    {
        for name in names {
            writeln!(out, "{prefix}{verb} {name}")?;
        }
    }
    for name in plan.finished {
        writeln!(
            out,
            "note: {name} has finished, and will not run with this change; after the reload, `dacapo start {name}` runs it"
        )?;
    }
    Ok(())
}

pub fn upgrade(client: &Client) -> Result<(), Error> {
    client.stream(&Request::Upgrade, |()| Ok(()))?;
    for Overview { daemon, .. } in client.query(&Request::Status { targets: Targets::default() })? {
        match daemon.upgrade_error {
            Some(cause) => {
                return Err(Failure::new(format!("cannot upgrade, and the old binary runs on: {cause}")).into());
            }
            None => writeln!(io::stdout(), "the daemon (pid {}) is now dacapo {}", daemon.keeper_pid, daemon.version)?,
        }
    }
    Ok(())
}
