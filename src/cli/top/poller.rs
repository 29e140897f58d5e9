//! The thread that asks the daemon for what `top` shows.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use serde::de::{DeserializeOwned, IgnoredAny};

use super::usage::{Usage, measure};
use crate::cli::inspect::last_output;
use crate::control::client::Client;
use crate::control::{Request, Targets, TopRow};
use crate::logs::reader::Runs;
use crate::policy::Command;
use crate::spec::Name;
use crate::sys::{Pid, clock};

const INTERVAL: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const NOTICE_LASTS: Duration = Duration::from_secs(4);
const LOG_LINES: usize = 40;

/// What the user has asked for with a key.
pub enum Action {
    Select(Name),
    Operate(Command, Name),
}

#[derive(Default)]
pub struct Snapshot {
    pub rows: Vec<TopRow>,
    pub usage: BTreeMap<Pid, Usage>,
    pub log: LogTail,
    pub notice: Option<String>,
}

/// The last lines of one process's output.
#[derive(Default)]
pub struct LogTail {
    pub process: Name,
    pub text: String,
}

/// A message that the footer shows for a while.
struct Notice {
    since: Instant,
    text: String,
}

impl Notice {
    fn new(text: String) -> Self {
        Self { since: Instant::now(), text }
    }
}

pub fn run(mut client: Client, actions: &Receiver<Action>, snapshots: &Sender<Snapshot>) {
    let mut selected: Option<Name> = None;
    let mut notice: Option<Notice> = None;
    let mut usage = BTreeMap::new();
    let mut measured_at = 0;
    let only = |name: &Name| Targets { patterns: vec![name.to_string()], state: None };
    loop {
        let rows: Vec<TopRow> = ask(&mut client, &Request::Top, &mut notice).unwrap_or_default();
        let now = clock::ticks();
        if now - measured_at >= rustix::param::clock_ticks_per_second() {
            usage = measure(&rows, &usage, now - measured_at);
            measured_at = now;
        }
        let shown = rows.iter().find(|row| Some(&row.status.name) == selected.as_ref()).or(rows.first());
        let log = shown.map(|row| {
            let location = ask(&mut client, &Request::Logs { targets: only(&row.status.name) }, &mut None);
            let output = location.and_then(|location| last_output(&client, location, Runs::All, LOG_LINES).ok());
            let text = output.unwrap_or_else(|| "(its output does not go to a file)".to_owned());
            LogTail { process: row.status.name.clone(), text }
        });
        notice.take_if(|notice| notice.since.elapsed() > NOTICE_LASTS);
        let snapshot = Snapshot {
            rows,
            usage: usage.clone(),
            log: log.unwrap_or_default(),
            notice: notice.as_ref().map(|notice| notice.text.clone()),
        };
        if snapshots.send(snapshot).is_err() {
            return;
        }
        let first = actions.recv_timeout(INTERVAL);
        if matches!(first, Err(RecvTimeoutError::Disconnected)) {
            return;
        }
        for action in first.into_iter().chain(actions.try_iter()) {
            match action {
                Action::Select(name) => selected = Some(name),
                Action::Operate(command, name) => {
                    notice = Some(Notice::new(format!("asked to {command} {name}")));
                    ask::<IgnoredAny>(
                        &mut client,
                        &Request::Operate {
                            command,
                            targets: only(&name),
                            wait: false,
                            rolling: None,
                            progress: false,
                        },
                        &mut notice,
                    );
                }
            }
        }
    }
}

/// Any error or warning goes in `notice`.
fn ask<T: DeserializeOwned>(client: &mut Client, request: &Request, notice: &mut Option<Notice>) -> Option<T> {
    let (mut answer, mut warning) = (None, None);
    client.deadline = Some(Instant::now() + REQUEST_TIMEOUT);
    let keep = |item| {
        answer = Some(item);
        Ok(())
    };
    let result = client.exchange(request, keep, |text| warning = Some(text));
    if let Some(trouble) = result.err().map(|error| error.to_string()).or(warning) {
        *notice = Some(Notice::new(trouble));
    }
    answer
}
