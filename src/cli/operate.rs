//! The commands that change something in a running daemon, and `wait`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use super::args::Goal;
use super::error::Error;
use super::inspect::print_statuses;
use crate::control::client::{self, Client};
use crate::control::{Failure, Overview, Request, Targets};
use crate::policy::{ReloadPlan, State, Status};
use crate::spec::{Name, Signal, duration};

/// Sends a [`Request::Operate`], and prints the status of each process that it concerned.
pub fn command(client: &Client, request: &Request) -> Result<(), Error> {
    let mut statuses: Vec<Status> = Vec::new();
    let result = client.stream(request, |status| {
        statuses.push(status);
        Ok(())
    });
    if !statuses.is_empty() {
        print_statuses(&statuses)?;
    } else if result.is_ok() {
        writeln!(io::stdout(), "no process matches")?;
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

#[derive(Clone, Copy, PartialEq)]
pub enum ReloadMode {
    Apply,
    DryRun,
}

pub fn reload(client: &Client, mode: ReloadMode, rolling: Option<NonZeroUsize>) -> Result<(), Error> {
    let dry_run = mode == ReloadMode::DryRun;
    Ok(client.stream(&Request::Reload { dry_run, rolling }, |plan: ReloadPlan| {
        let mut out = io::stdout().lock();
        if plan == ReloadPlan::default() {
            return writeln!(out, "no process changes");
        }
        let steps = [("stop", plan.stop), ("start", plan.start), ("restart", plan.restart), ("update", plan.update)];
        let would = if dry_run { "would " } else { "" };
        for (verb, names) in steps {
            for name in names {
                writeln!(out, "{would}{verb} {name}")?;
            }
        }
        Ok(())
    })?)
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
