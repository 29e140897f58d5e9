//! `dacapo events`: those that the store has, and then each new one once it is stored.
//!
//! An event is stored with the record that it tells of. So one that a follower has seen is never made again by the next
//! controller, and the follower asks that one for the events after it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::event_patterns::Patterns;
use crate::control::server::Replies;
use crate::control::{EventsRequest, Failure};
use crate::controller::calls::{Caller, EventStream, Query};
use crate::controller::sender::EventSender;
use crate::controller::storage::STALLED;
use crate::policy::NumberedChange;
use crate::store::{EVENTS_IN_A_PAGE, EventQuery, ReadError};

/// A follower that falls further behind than this misses some events.
const BACKLOG: usize = 8192;
/// The followers of the last controller have this long to come back for events that the store has not kept.
const TIME_TO_RETURN: Duration = Duration::from_secs(10);
const STORE_PATIENCE: Duration = Duration::from_secs(10);

pub struct RecentEvents {
    began: Instant,
    /// These are all the events whose numbers are above `recent_after`.
    recent: Vec<Arc<NumberedChange>>,
    recent_after: i64,
    /// The channel exists only while someone follows.
    live: Option<broadcast::Sender<Arc<NumberedChange>>>,
    is_closed: bool,
}

impl RecentEvents {
    pub fn new(last_stored: i64) -> Self {
        Self { began: Instant::now(), recent: Vec::new(), recent_after: last_stored, live: None, is_closed: false }
    }

    pub fn publish(&mut self, event: Arc<NumberedChange>) {
        let has_followers = self.live.as_ref().is_some_and(|live| live.send(event.clone()).is_ok());
        if !has_followers {
            self.live = None;
        }
        self.recent.push(event);
        self.forget_if_due();
    }

    pub fn forget_if_due(&mut self) {
        if let Some(last) = self.recent.last()
            && (self.recent.len() > BACKLOG || self.began.elapsed() >= TIME_TO_RETURN)
        {
            (self.recent_after, self.recent) = (last.id, Vec::new());
        }
    }

    pub fn subscribe(&mut self) -> EventStream {
        let live = self.live.get_or_insert_with(|| broadcast::Sender::new(BACKLOG)).subscribe();
        self.live.take_if(|_| self.is_closed);
        EventStream { recent: self.recent.clone(), recent_after: self.recent_after, live }
    }

    /// Lets followers finish.
    pub fn close(&mut self) {
        (self.live, self.is_closed) = (None, true);
    }
}

pub async fn answer(
    EventsRequest { follow, patterns, since, after }: EventsRequest,
    caller: &Caller,
    events: &EventSender,
    replies: &mut Replies,
) -> Result<(), Failure> {
    let mut stream = if follow {
        Some(caller.query(Query::FollowEvents).await)
    } else {
        events.committed().await;
        None
    };
    let mut query = EventQuery { after: after.unwrap_or(0), up_to: i64::MAX, since, names: None };
    if let Some(stream) = &mut stream {
        // Only a follower that has come back is owed more than the store has kept.
        if after.is_none() {
            stream.recent_after = stream.recent.drain(..).next_back().map_or(stream.recent_after, |event| event.id);
        }
        query.up_to = stream.recent_after;
    }

    let is_behind = after.is_some_and(|after| (1..query.up_to).contains(&after));
    let names = if is_behind || !patterns.is_empty() {
        stored(caller.query(Query::EventNames).await, follow, replies).await?
    } else {
        Default::default()
    };
    let mut patterns = if patterns.is_empty() {
        None
    } else {
        Some(Patterns::resolve(patterns, names.keys(), after.is_none(), caller).await?)
    };
    query.names = patterns.as_ref().map(|patterns| Arc::new(patterns.selected().clone()));
    let is_wanted = |name| query.names.as_ref().is_none_or(|names| names.contains(name));
    if is_behind && let Some((name, _)) = names.iter().find(|(name, from)| **from > query.after && is_wanted(*name)) {
        replies.warn(format!("warning: some events of {name} may have come too fast to be shown")).await?;
    }
    send_stored(query, follow, caller, replies).await?;

    let Some(EventStream { recent: mut next, mut live, .. }) = stream else { return Ok(()) };
    next.retain(|event| after.is_none_or(|after| event.id > after));
    loop {
        // A reload may have added a process, or a tag.
        let spec = caller.query(Query::Spec).await;
        for event in next.drain(..).filter(|event| event.change.is_since(since)) {
            if patterns.as_mut().is_none_or(|patterns| patterns.select(&event.change.process, &spec)) {
                replies.item(&event).await?;
            }
        }
        while next.is_empty() || (!live.is_empty() && next.len() < EVENTS_IN_A_PAGE) {
            match live.recv().await {
                Ok(event) => next.push(event),
                Err(RecvError::Lagged(missed)) => {
                    replies.warn(format!("warning: {missed} events came too fast to be shown")).await?
                }
                Err(RecvError::Closed) => return Ok(()),
            }
        }
    }
}

async fn send_stored(
    mut query: EventQuery,
    follow: bool,
    caller: &Caller,
    replies: &mut Replies,
) -> Result<(), Failure> {
    while query.after < query.up_to {
        let answer = caller.query(|reply| Query::StoredEvents(query.clone(), reply)).await;
        let page = stored(answer, follow, replies).await?;
        for event in &page {
            replies.item(event).await?;
        }
        let Some(last) = page.get(EVENTS_IN_A_PAGE - 1) else { break };
        query.after = last.id;
    }
    Ok(())
}

/// Waits for the store's answer. What it cannot read is warned of, and the rest is shown.
async fn stored<T: Default>(
    answer: Option<oneshot::Receiver<(T, Option<ReadError>)>>,
    follow: bool,
    replies: &mut Replies,
) -> Result<T, Failure> {
    let Some(answer) = answer else { return Ok(T::default()) };
    let Ok(Ok((found, error))) = timeout(STORE_PATIENCE, answer).await else {
        if !follow {
            return Err(Failure::new(format!(
                "cannot read the events: {STALLED}\nhelp: `dacapo events -f` shows new ones"
            )));
        }
        replies.warn(format!("warning: {STALLED}; earlier events are left out")).await?;
        return Ok(T::default());
    };
    if let Some(error) = error {
        replies.warn(format!("warning: {error}; earlier events are left out")).await?;
    }
    Ok(found)
}
