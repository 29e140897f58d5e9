//! Finding the logs that the names on a command line mean, with a daemon or without one.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime};

use super::notes::Notes;
use crate::control::client::{self, Client};
use crate::control::{Request, Targets};
use crate::logs::reader::Location;
use crate::spec::{base_name, split_replica};

const WATCH_INTERVAL: Duration = Duration::from_millis(400);
const WATCH_TIMEOUT: Duration = Duration::from_secs(45);

/// Returns at least one location.
pub fn locations(client: &Client, patterns: &[String], notes: &mut Notes) -> Result<Vec<Location>, client::Error> {
    match client.query(&request(patterns)) {
        Err(error @ client::Error::NoDaemon(_)) => {
            let locations = left_in(&client.state_dir, patterns, notes);
            if locations.is_empty() { Err(error) } else { Ok(locations) }
        }
        result => result,
    }
}

fn request(patterns: &[String]) -> Request {
    Request::Logs { targets: Targets { patterns: patterns.to_vec(), state: None } }
}

/// Finds logs by the indexes that a daemon has left. A container's name begins with that of its pod.
fn left_in(state_dir: &Path, patterns: &[String], notes: &mut Notes) -> Vec<Location> {
    let (names, mut found) = (Location::names_left_in(state_dir), BTreeSet::new());
    for pattern in patterns {
        let glob = glob::Pattern::new(pattern).ok();
        let matches = |word: &str| glob.as_ref().is_some_and(|glob| glob.matches(word));
        let is_named = |name: &&String| matches(name) || matches(base_name(name));
        let is_in_pod = |name: &&String| {
            let (base, replica) = name.split_at(base_name(name).len());
            base.rsplit_once('.').is_some_and(|(pod, _)| matches(pod) || matches(&format!("{pod}{replica}")))
        };
        let mut matching: Vec<&String> = names.iter().filter(is_named).collect();
        if matching.is_empty() {
            matching.extend(names.iter().filter(is_in_pod));
        }
        // The folder's files may be open to a user who cannot list it.
        if matching.is_empty() && Location::left_in(state_dir, pattern).is_some() {
            matching.push(pattern);
        }
        if matching.is_empty() {
            let why = if pattern.starts_with('@') { "only a daemon knows the tags" } else { "it has left no log" };
            notes.about(&pattern.as_str().into(), format!("no daemon is running, and {why}"));
        }
        found.extend(matching);
    }
    let mut found = Vec::from_iter(found);
    found.sort_by(|left, right| split_replica(left).cmp(&split_replica(right)));
    found.into_iter().filter_map(|name| Location::left_in(state_dir, name)).collect()
}

/// Sends what the patterns match whenever that may have changed. It has a thread, so a silent daemon holds up no output.
pub fn watch(state_dir: PathBuf, patterns: Vec<String>) -> io::Result<Receiver<Vec<Location>>> {
    let (sender, receiver) = mpsc::sync_channel(1);
    std::thread::Builder::new().spawn(move || {
        let (mut seen, mut is_settled) = (None, false);
        loop {
            std::thread::sleep(WATCH_INTERVAL);
            let times = change_times(&state_dir);
            let is_unchanged = times.is_some() && times == seen;
            // An idle daemon is not woken. It is asked once more after the last change, since files' times are coarse.
            if is_unchanged && is_settled {
                continue;
            }
            let found = ask(&state_dir, &patterns);
            (seen, is_settled) = (times, is_unchanged && found.is_ok());
            if found.is_ok_and(|found| sender.send(found).is_err()) {
                return;
            }
        }
    })?;
    Ok(receiver)
}

/// A reload and the end of a run change the store, and a new log changes the folder of the indexes.
fn change_times(state_dir: &Path) -> Option<Vec<SystemTime>> {
    std::fs::read_dir(state_dir).ok()?.map(|entry| entry.ok()?.metadata().ok()?.modified().ok()).collect()
}

fn ask(state_dir: &Path, patterns: &[String]) -> Result<Vec<Location>, client::Error> {
    let client = Client { state_dir: state_dir.to_owned(), deadline: Some(Instant::now() + WATCH_TIMEOUT) };
    let mut found = Vec::new();
    let add = |location| {
        found.push(location);
        Ok(())
    };
    match client.exchange(&request(patterns), add, drop) {
        // One pattern whose processes have been removed must not hide what the others match.
        Err(client::Error::Refused(_)) if patterns.len() > 1 => {
            for half in patterns.chunks(patterns.len().div_ceil(2)) {
                found.extend(ask(state_dir, half)?);
            }
        }
        Ok(()) | Err(client::Error::Refused(_)) => {}
        Err(error) => return Err(error),
    }
    Ok(found)
}
