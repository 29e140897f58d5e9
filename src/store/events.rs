//! The events that are kept, and which of them make way for new ones.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use rusqlite::{Connection, params};

use crate::policy::{Change, ChangeKind, NumberedChange, Outcome, Reason, State, StateReason};
use crate::spec::Name;

/// Each process keeps this many events of each class.
const MOST_OF_A_CLASS: usize = 100;
/// All the names that have left the config keep this many between them.
const MOST_OF_REMOVED: i64 = 10_000;
/// Events are read this many at a time, so that neither memory nor a commit has to wait for them all.
pub const EVENTS_IN_A_PAGE: usize = 1000;

/// An event pushes out only those of its own process and class. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    CleanLoop = 0,
    Command = 1,
    Other = 2,
    Missed = 3,
}

impl Class {
    fn of(change: &Change) -> Self {
        // A pod that loops stops its sidecars each time round.
        let exit = change.last_exit.as_ref();
        let has_ended_well = exit.is_some_and(|it| it.outcome == Outcome::Clean || it.reason == Reason::PodRestart);
        let is_usual = match change.event {
            ChangeKind::Starting | ChangeKind::Started | ChangeKind::Ready | ChangeKind::Exited => true,
            ChangeKind::Stopping => [StateReason::PostStop, StateReason::Exit(Reason::PodRestart)]
                .into_iter()
                .any(|reason| change.has_reason(reason)),
            ChangeKind::Changed => {
                let has_lost_readiness = change.state == State::Running && !change.ready;
                let has_halted = matches!(change.state, State::Failed | State::Quarantined | State::Stopped);
                !has_lost_readiness && !has_halted && !change.has_reason(StateReason::DependencyFailed)
            }
            ChangeKind::Removed => false,
        };
        match change.by {
            _ if change.missed.is_some() => Class::Missed,
            Some(_) => Class::Command,
            None if has_ended_well && is_usual => Class::CleanLoop,
            None => Class::Other,
        }
    }
}

/// The events of one commit, less those that it would trim at once.
#[derive(Clone, Debug, Default)]
pub struct NewEvents(BTreeMap<Name, BTreeMap<Class, VecDeque<Arc<NumberedChange>>>>);

/// Which events are to be read.
#[derive(Clone)]
pub struct EventQuery {
    /// The numbers are above `after`, and at most `up_to`.
    pub after: i64,
    pub up_to: i64,
    pub since: Option<Timestamp>,
    /// With none, the events of every process are read.
    pub names: Option<Arc<BTreeSet<Name>>>,
}

impl EventQuery {
    fn wants(&self, name: &str) -> bool {
        self.names.as_ref().is_none_or(|names| names.contains(name))
    }

    fn matches(&self, NumberedChange { id, change }: &NumberedChange) -> bool {
        (self.after + 1..=self.up_to).contains(id) && self.wants(&change.process) && change.is_since(self.since)
    }
}

/// Each name that has events, with the number below which some may have been pushed out, or 0.
pub type EventNames = BTreeMap<Name, i64>;

impl NewEvents {
    pub fn add(&mut self, event: Arc<NumberedChange>) {
        let classes = self.0.entry(event.change.process.clone()).or_default();
        let events = classes.entry(Class::of(&event.change)).or_default();
        if events.len() == MOST_OF_A_CLASS {
            events.pop_front();
        }
        events.push_back(event);
    }

    pub(super) fn merge(&mut self, later: NewEvents) {
        for event in later.0.into_values().flat_map(BTreeMap::into_values).flatten() {
            self.add(event);
        }
    }

    pub(super) fn forget(&mut self, name: &Name) {
        self.0.remove(name);
    }

    fn all(&self) -> impl Iterator<Item = &Arc<NumberedChange>> {
        self.0.values().flat_map(BTreeMap::values).flatten()
    }

    /// The records of the same commit must have been written, since they say which names have been removed.
    pub(super) fn write(&self, db: &Connection) -> rusqlite::Result<()> {
        let mut insert = db.prepare_cached("INSERT OR REPLACE INTO event VALUES (?, ?, ?, ?, ?)")?;
        let mut trim = db.prepare_cached(
            "DELETE FROM event WHERE process = ?1 AND class = ?2 AND id <=
                (SELECT id FROM event WHERE process = ?1 AND class = ?2 ORDER BY id DESC LIMIT 1 OFFSET ?3)",
        )?;
        for (name, classes) in &self.0 {
            for (class, events) in classes {
                // Trimming first lets the new rows take the pages of the old.
                trim.execute(params![name, *class as i64, (MOST_OF_A_CLASS - events.len()) as i64])?;
                for NumberedChange { id, change } in events.iter().map(Arc::as_ref) {
                    let json = serde_json::to_string(change)
                        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
                    insert.execute(params![id, name, *class as i64, change.time.as_microsecond(), json])?;
                }
            }
        }
        if self.all().any(|event| event.change.event == ChangeKind::Removed) {
            db.execute(
                "DELETE FROM event WHERE id IN (
                    SELECT id FROM event
                    WHERE process NOT IN (SELECT name FROM process WHERE record ->> 'removed' IS NULL)
                    ORDER BY id DESC LIMIT -1 OFFSET ?)",
                [MOST_OF_REMOVED],
            )?;
        }
        Ok(())
    }

    /// Adds these events, which are later than any in the file, to a page that was read from it.
    pub(super) fn fill(&self, page: &mut Vec<NumberedChange>, query: &EventQuery) {
        let last = page.last().map_or(0, |event| event.id);
        let mut wanted: Vec<_> = self.all().filter(|event| event.id > last && query.matches(event)).collect();
        wanted.sort_by_key(|event| event.id);
        let room = EVENTS_IN_A_PAGE - page.len();
        page.extend(wanted.into_iter().take(room).map(|event| NumberedChange::clone(event)));
    }

    pub(super) fn add_names(&self, names: &mut EventNames) {
        for (name, classes) in &self.0 {
            let full = classes.values().filter(|events| events.len() == MOST_OF_A_CLASS);
            let kept_from = names.entry(name.clone()).or_default();
            *kept_from = full.map(|events| events[0].id).fold(*kept_from, i64::max);
        }
    }
}

/// Returns the oldest page of the events that are asked for.
pub(super) fn read_page(db: &Connection, query: &EventQuery) -> rusqlite::Result<Vec<NumberedChange>> {
    let mut select =
        db.prepare_cached("SELECT id, process, change FROM event WHERE id > ? AND id <= ? AND time >= ? ORDER BY id")?;
    let since = query.since.map_or(i64::MIN, Timestamp::as_microsecond);
    let (mut rows, mut page) = (select.query([query.after, query.up_to, since])?, Vec::new());
    while page.len() < EVENTS_IN_A_PAGE
        && let Some(row) = rows.next()?
    {
        // An event that only a later release can read is passed over.
        if query.wants(row.get_ref(1)?.as_str()?)
            && let Ok(change) = serde_json::from_str(row.get_ref(2)?.as_str()?)
        {
            page.extend(Some(NumberedChange { id: row.get(0)?, change }).filter(|event| query.matches(event)));
        }
    }
    Ok(page)
}

pub(super) fn read_names(db: &Connection) -> rusqlite::Result<EventNames> {
    let mut select = db.prepare_cached(
        "SELECT process, max(kept_from) FROM
            (SELECT process, iif(count(*) >= ?, min(id), 0) AS kept_from FROM event GROUP BY process, class)
         GROUP BY process",
    )?;
    select.query_map([MOST_OF_A_CLASS as i64], |row| Ok((row.get::<_, String>(0)?.into(), row.get(1)?)))?.collect()
}
