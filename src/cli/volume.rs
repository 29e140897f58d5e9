//! `volume list` and `volume rm`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::args::VolumeCommand;
use super::error::Error;
use super::screen::{Format, print_json, print_table};
use crate::container::claims::{Claims, Use};
use crate::control::client::{self, Client};
use crate::control::{Failure, Request};
use crate::sys::describe;

#[derive(Serialize)]
struct Row {
    name: String,
    path: PathBuf,
    used_by: BTreeSet<String>,
}

pub fn volume(command: VolumeCommand, state_dir: &Path) -> Result<(), Error> {
    let client = Client { state_dir: std::path::absolute(state_dir)?, deadline: None };
    let store = Claims::open(&client.state_dir).map_err(|error| cannot_use(&client, &error))?;
    match command {
        VolumeCommand::List { json } => {
            let rows = store.map(|store| list(&store, &client)).transpose()?.unwrap_or_default();
            let cells = |row: Row| vec![row.name, some_of(&row.used_by), row.path.display().to_string()];
            match json.format() {
                Format::Json => print_json(&rows)?,
                Format::Text => print_table(&["VOLUME", "USED BY", "PATH"], rows.into_iter().map(cells))?,
            }
        }
        VolumeCommand::Rm { names } => {
            if let Some(store) = &store {
                store.finish_removals().map_err(|error| cannot_use(&client, &error))?;
            }
            for name in names {
                remove(store.as_ref().ok_or_else(|| no_such(&name))?, &name, &client)?;
                writeln!(io::stdout(), "removed {name}")?;
            }
        }
    }
    Ok(())
}

fn list(store: &Claims, client: &Client) -> Result<Vec<Row>, Error> {
    let by_runs = store.uses_by_runs().map_err(|error| cannot_use(client, &error))?;
    let mut users = BTreeMap::<_, BTreeSet<_>>::new();
    for Use { claim, process } in uses_in_config(client)?.into_iter().flatten().chain(by_runs) {
        users.entry(claim).or_default().insert(process);
    }
    let row = |name: String| Row { path: store.path(&name), used_by: users.remove(&name).unwrap_or_default(), name };
    Ok(store.names().map_err(|error| cannot_use(client, &error))?.into_iter().map(row).collect())
}

/// The users are looked for under the claim's lock, so that no run can open it between the look and the removal.
fn remove(store: &Claims, name: &str, client: &Client) -> Result<(), Error> {
    let cannot = |cause: String| Failure::new(format!("cannot remove the volume {name:?}: {cause}"));
    let failed = |error: io::Error| cannot(describe(&error).to_string());
    let claim = store.lock(name).map_err(failed)?.ok_or_else(|| no_such(name))?;
    let users = |uses: Vec<Use>| uses.into_iter().filter(|it| it.claim == name).map(|it| it.process).collect();

    let in_config: Option<BTreeSet<_>> = uses_in_config(client)?.map(users);
    if let Some(processes) = in_config.as_ref().filter(|processes| !processes.is_empty()) {
        let help = "help: take it out of the config, and reload";
        return Err(cannot(format!("it is in use by {}\n{help}", some_of(processes))).into());
    }
    let running = users(store.uses_by_runs().map_err(failed)?);
    if !running.is_empty() {
        let help = match in_config {
            Some(_) => "help: try again when that run has ended",
            None => "help: its daemon was killed; start a daemon, which ends what that one has left",
        };
        return Err(cannot(format!("it is in use by a run of {}\n{help}", some_of(&running))).into());
    }
    Ok(claim.remove().map_err(failed)?)
}

/// Returns nothing if no daemon is running. One that runs and does not answer is an error.
fn uses_in_config(client: &Client) -> Result<Option<Vec<Use>>, Error> {
    match client.query(&Request::Claims) {
        Err(client::Error::NoDaemon(_)) => Ok(None),
        result => Ok(Some(result?)),
    }
}

fn some_of(processes: &BTreeSet<String>) -> String {
    const SHOWN: usize = 3;
    let shown = processes.iter().take(SHOWN).map(String::as_str).collect::<Vec<_>>().join(", ");
    match processes.len() {
        0 => "-".to_owned(),
        1..=SHOWN => shown,
        count => format!("{shown} and {} more", count - SHOWN),
    }
}

fn no_such(name: &str) -> Failure {
    Failure::new(format!("there is no volume {name:?}\nhelp: see `dacapo volume list`"))
}

fn cannot_use(client: &Client, error: &io::Error) -> Failure {
    Failure::new(format!("cannot use the volumes in {}: {}", client.state_dir.display(), describe(error)))
}
