//! Gathering what `top` shows.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::cli::inspect::last_output;
use crate::control::client::Client;
use crate::control::{Request, Targets, TopRow};
use crate::policy::Command;
use crate::spec::Name;
use crate::sys::{Pid, clock, procfs};

const INTERVAL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(3);
const NOTICE_LASTS: Duration = Duration::from_secs(4);
const LOG_LINES: usize = 40;

pub enum Order {
    Select(Name),
    Operate(Command, Name),
}

#[derive(Default)]
pub struct Survey {
    pub rows: Vec<TopRow>,
    pub usage: BTreeMap<Pid, Usage>,
    /// Whose it is, and its last lines.
    pub log: (Name, String),
    pub notice: Option<String>,
}

/// Of a run's whole tree.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cores: f64,
    pub bytes: u64,
    ticks: u64,
}

pub fn serve(mut client: Client, orders: &Receiver<Order>, surveys: &Sender<Survey>) {
    let (mut selected, mut notice) = (None::<Name>, None);
    let (mut usage, mut measured) = (BTreeMap::new(), 0);
    let only = |name: &Name| Targets { patterns: vec![name.to_string()], state: None };
    loop {
        let rows: Vec<TopRow> = ask(&mut client, &Request::Top, &mut notice).unwrap_or_default();
        if clock::ticks() - measured >= rustix::param::clock_ticks_per_second() {
            usage = measure(&rows, &usage, clock::ticks() - std::mem::replace(&mut measured, clock::ticks()));
        }
        let shown = rows.iter().find(|row| Some(&row.status.name) == selected.as_ref()).or(rows.first());
        let log = shown.map(|row| {
            let location = ask(&mut client, &Request::Logs { targets: only(&row.status.name) }, &mut None);
            let output = location.and_then(|location| last_output(&client, location, LOG_LINES).ok());
            (row.status.name.clone(), output.unwrap_or_else(|| "(its output does not go to a file)".to_owned()))
        });
        notice.take_if(|(at, _)| at.elapsed() > NOTICE_LASTS);
        let survey = Survey {
            rows,
            usage: usage.clone(),
            log: log.unwrap_or_default(),
            notice: notice.clone().map(|(_, text)| text),
        };
        if surveys.send(survey).is_err() {
            return;
        }
        let first = orders.recv_timeout(INTERVAL);
        if matches!(first, Err(RecvTimeoutError::Disconnected)) {
            return;
        }
        for order in first.into_iter().chain(orders.try_iter()) {
            match order {
                Order::Select(name) => selected = Some(name),
                Order::Operate(command, name) => {
                    notice = Some((Instant::now(), format!("asked to {command} {name}")));
                    ask::<IgnoredAny>(
                        &mut client,
                        &Request::Operate { command, targets: only(&name), wait: false, rolling: None },
                        &mut notice,
                    );
                }
            }
        }
    }
}

/// Any error or warning goes in `notice`.
fn ask<T: DeserializeOwned>(
    client: &mut Client,
    request: &Request,
    notice: &mut Option<(Instant, String)>,
) -> Option<T> {
    let (mut answer, mut warning) = (None, None);
    client.deadline = Some(Instant::now() + PATIENCE);
    let keep = |item| {
        answer = Some(item);
        Ok(())
    };
    let result = client.exchange(request, keep, |text| warning = Some(text));
    if let Some(trouble) = result.err().map(|error| error.to_string()).or(warning) {
        *notice = Some((Instant::now(), trouble));
    }
    answer
}

/// `elapsed` is in ticks, since `before`.
fn measure(rows: &[TopRow], before: &BTreeMap<Pid, Usage>, elapsed: u64) -> BTreeMap<Pid, Usage> {
    let mut usage: BTreeMap<Pid, Usage> =
        rows.iter().filter_map(|row| Some((row.status.pid?, Usage::default()))).collect();
    let processes = procfs::all();
    let parents: BTreeMap<Pid, Pid> = processes.iter().map(|process| (process.pid, process.parent)).collect();
    for process in &processes {
        let ancestors = std::iter::successors(Some(process.pid), |pid| parents.get(pid).copied()).take(64);
        let main = ancestors.chain([process.session]).find(|pid| usage.contains_key(pid));
        if let Some(total) = main.and_then(|main| usage.get_mut(&main)) {
            total.ticks += process.ticks;
            total.bytes += process.resident_pages * rustix::param::page_size() as u64;
        }
    }
    for (pid, now) in &mut usage {
        now.cores =
            before.get(pid).map_or(0.0, |before| now.ticks.saturating_sub(before.ticks) as f64 / elapsed.max(1) as f64);
    }
    usage
}
