//! `logs`: printing the output of processes.

mod find;
mod notes;

use std::collections::BTreeSet;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::args;
use super::error::Error;
use crate::control::Failure;
use crate::control::client::Client;
use crate::logs::reader::{Kept, Location, Merger, Reader, Runs, Window};
use crate::spec::{LogFormat, Name};
use crate::sys::{describe, descriptors};
use notes::Notes;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);
/// Each log adds this to the interval, so that looking at thousands takes a small part of a core.
const INTERVAL_PER_LOG: Duration = Duration::from_micros(200);
/// A line gets its time just before it is written, so `-f` goes on for this long after `--until`.
const WRITE_DELAY: Duration = Duration::from_millis(250);

/// The logs that one command prints.
struct Printer<'a> {
    args: &'a args::Logs,
    state_dir: &'a Path,
    merger: Merger,
    known: BTreeSet<Name>,
    notes: Notes,
    /// The first log that could not be read fails the command, once the rest have been printed.
    unreadable: Option<Name>,
}

/// Why a log is left out.
enum Refusal {
    /// It does not have what was asked for. The text is for a note, and the failure for when no other log has it either.
    Lacks(String, Failure),
    Unreadable(Failure),
}

pub fn logs(client: &Client, args: &args::Logs) -> Result<(), Error> {
    let (window, began) = (Window { since: args.since, until: args.until }, Timestamp::now());
    if let Some((since, until)) = args.since.zip(args.until).filter(|(since, until)| since > until) {
        return Err(Failure::usage(format!("cannot show logs: --since {since:.0} is after --until {until:.0}")).into());
    }
    let mut notes = Notes::default();
    let locations = find::locations(client, &args.names, &mut notes)?;
    if args.timestamps && locations.iter().all(|location| location.format == LogFormat::Raw) {
        return Err(has_no_times("show timestamps", &locations[0].name).into());
    }
    descriptors::raise_limit();
    let (state_dir, merger) = (&*client.state_dir, Merger::new(args.timestamps));
    let mut printer = Printer { args, state_dir, merger, known: BTreeSet::new(), notes, unreadable: None };
    let is_over = printer.has_run_ended(&locations) || args.until.is_some_and(|until| until <= began);
    if let Some(failure) = printer.add(locations, window, args.tail).filter(|_| printer.merger.count() == 0) {
        if printer.are_many() {
            printer.notes.print();
        }
        return Err(failure.into());
    }
    let mut out = BufWriter::new(io::stdout().lock());
    printer.print(&mut out)?;
    if args.follow && !is_over {
        // A replica that comes back has the log of its earlier life, which is not news.
        printer.follow(Window { since: args.since.or(Some(began)), ..window }, &mut out)?;
    }
    printer.merger.finish(&mut out)?;
    out.flush()?;
    match printer.unreadable {
        Some(name) => Err(Failure::new(format!("cannot show all the output: the log of {name} was not read")).into()),
        None => Ok(()),
    }
}

impl Printer<'_> {
    /// Opens the logs that are new. Returns why the first that was left out was.
    fn add(&mut self, mut locations: Vec<Location>, window: Window, tail: Option<usize>) -> Option<Failure> {
        locations.retain(|location| self.known.insert(location.name.clone()));
        if self.are_many() {
            self.merger.show_names();
        }
        let mut first = None;
        for location in locations {
            let name = location.name.clone();
            match self.open(location, window, tail) {
                Ok(reader) => self.merger.add(reader),
                Err(Refusal::Lacks(note, failure)) => {
                    self.notes.about(&name, note);
                    first.get_or_insert(failure);
                }
                Err(Refusal::Unreadable(failure)) => {
                    self.notes.say(format!("warning: {failure}"));
                    self.unreadable.get_or_insert(name);
                    first.get_or_insert(failure);
                }
            }
        }
        first
    }

    fn are_many(&self) -> bool {
        self.known.len() > 1 || self.args.names.iter().any(|name| *name != self.args.names[0])
    }

    fn open(&mut self, location: Location, window: Window, tail: Option<usize>) -> Result<Reader, Refusal> {
        let (name, is_raw) = (location.name.clone(), location.format == LogFormat::Raw);
        if is_raw && (self.args.since.is_some() || self.args.until.is_some()) {
            let note = "a raw log has no times, and is left out by --since and --until";
            return Err(Refusal::Lacks(note.to_owned(), has_no_times("use --since or --until", &name)));
        }
        let runs = self.runs_of(&location)?;
        let is_past_the_index = |run| location.runs.is_none() && location.last_run < Some(run);
        let is_run_unknown = self.args.run.is_some_and(is_past_the_index);
        let mut reader = Reader::open(location, self.state_dir, runs)
            .map_err(|error| Refusal::Unreadable(Failure::new(format!("cannot read {error}"))))?;
        match (self.args.run, reader.kept()) {
            (Some(run), Kept::Nothing) => return Err(lacks_run(run, &name, "is no longer kept")),
            (Some(run), Kept::End) => self.notes.about(&name, format!("a part of run {run} is no longer kept")),
            (Some(run), Kept::NothingWritten) if is_run_unknown => {
                return Err(lacks_run(run, &name, "has not begun, or wrote nothing"));
            }
            (Some(run), Kept::NothingWritten) if !self.args.follow => {
                self.notes.about(&name, format!("run {run} has written nothing"));
            }
            (None, Kept::NothingWritten) if self.are_many() => {
                self.notes.about(&name, "the log is missing, or nothing has been written yet".to_owned());
            }
            _ if is_raw && self.are_many() => {
                self.notes.about(&name, "a raw log has no times, so its lines are not merged by time".to_owned());
            }
            _ => {}
        }
        let cannot = |error| Refusal::Unreadable(Failure::new(cannot_read(&name, &error)));
        if !is_raw {
            reader.keep_window(window).map_err(cannot)?;
        }
        if let Some(lines) = tail {
            reader.keep_tail(lines).map_err(cannot)?;
        }
        Ok(reader)
    }

    fn runs_of(&self, Location { name, last_run, runs, .. }: &Location) -> Result<Runs, Refusal> {
        match self.args.run {
            Some(run) if !self.args.follow && runs.is_some_and(|runs| runs < run) => {
                Err(lacks_run(run, name, "has not begun"))
            }
            Some(run) => Ok(Runs::Only(run)),
            None if !self.args.previous => Ok(Runs::All),
            None if last_run.is_some() => Ok(Runs::Previous),
            None => Err(Refusal::Lacks(
                "no run has ended yet".to_owned(),
                Failure::new(format!("cannot show the previous run: no run of {name} has ended yet")),
            )),
        }
    }

    fn has_run_ended(&self, locations: &[Location]) -> bool {
        let has_ended = |run, location: &Location| location.last_run >= Some(run);
        self.args.run.is_some_and(|run| !locations.is_empty() && locations.iter().all(|it| has_ended(run, it)))
    }

    fn print(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.notes.print();
        self.merger.print(out)?;
        out.flush()?;
        for (name, error) in self.merger.take_errors() {
            self.notes.say(format!("warning: {}", cannot_read(&name, &error)));
            self.unreadable.get_or_insert(name);
        }
        self.notes.print();
        Ok(())
    }

    /// Returns when `--until` has passed, or the run of `--run` has ended.
    fn follow(&mut self, window_of_new: Window, out: &mut impl Write) -> Result<(), Error> {
        let news = find::watch(self.state_dir.to_owned(), self.args.names.clone())
            .map_err(|error| Failure::new(format!("cannot start a thread: {}", describe(&error))))?;
        loop {
            wait_unless_unread(FOLLOW_INTERVAL + INTERVAL_PER_LOG * self.merger.count() as u32)?;
            let mut is_over = self.args.until.is_some_and(|until| until < Timestamp::now() - WRITE_DELAY);
            let found = news.try_iter().last();
            self.merger.look_again();
            if let Some(locations) = found {
                is_over |= self.has_run_ended(&locations);
                self.add(locations, window_of_new, None);
            }
            self.print(out)?;
            if is_over {
                return Ok(());
            }
        }
    }
}

fn has_no_times(action: &str, name: &str) -> Failure {
    Failure::usage(format!("cannot {action}: {name} has log.format = \"raw\", which keeps no times"))
}

fn lacks_run(run: u64, name: &str, why: &str) -> Refusal {
    let failure = Failure::new(format!("cannot show run {run} of {name}: it {why}"));
    Refusal::Lacks(format!("run {run} {why}"), failure)
}

fn cannot_read(name: &str, error: &io::Error) -> String {
    format!("cannot read the log of {name}: {}", describe(error))
}

/// Sleeps, unless stdout has lost its reader: `logs -f | grep -m1 ready` must end without a further line.
fn wait_unless_unread(interval: Duration) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, poll};
    match poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], interval.try_into().ok().as_ref()) {
        Ok(1..) => Err(ErrorKind::BrokenPipe.into()),
        Ok(0) | Err(_) => Ok(()),
    }
}
