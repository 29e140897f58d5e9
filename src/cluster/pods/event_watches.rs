//! Getting the Events of pods that restart.
//!
//! The API server has no cache of Events, and none can be selected by node. Each list makes it read all of a
//! namespace's Events from etcd, and each watch all new ones. So a pod's Events are listed at its first exit, and
//! watched only for as long as it goes on exiting. A watch whose connection is dead looks like one with nothing to
//! tell, so its silence is no proof that an exit 0 followed no kill.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::events::KubeletEvent;
use super::pod::{Exit, Pod};
use crate::cluster::api::{Api, Error, Query, REQUEST_TIMEOUT, Watch, WatchEvent, path};
use crate::cluster::json::text;

/// A watch ends this long after it was last of use. That outlasts the kubelet's longest back-off and a run that does not
/// reset it.
const KEPT_FOR: Duration = Duration::from_secs(15 * 60);
/// Two watches keep no order between them, so an Event has this long to catch up with a status that was written after it.
const CATCH_UP: Duration = Duration::from_secs(1);
/// A pod's Events are listed no more often than this while it has a watch, however fast the kubelet restarts it.
const BETWEEN_LISTS: Duration = Duration::from_secs(10);

pub struct EventWatches {
    api: Api,
    /// The keys are those of [`Pod::key`].
    watches: BTreeMap<String, EventWatch>,
    /// The role of an earlier release allows only lists.
    forbidden_at: Rc<Cell<Option<Instant>>>,
}

/// The watch ends when this is dropped.
struct EventWatch {
    uid: String,
    listed_at: Instant,
    seen: Rc<Seen>,
    task: JoinSet<()>,
}

struct Seen {
    by_name: RefCell<BTreeMap<String, KubeletEvent>>,
    last_used: Cell<Instant>,
    /// No Event from before this time of the kubelet's clock has been missed.
    complete_until: Cell<Option<Timestamp>>,
}

impl EventWatches {
    pub fn new(api: Api) -> Self {
        Self { api, watches: BTreeMap::new(), forbidden_at: Rc::default() }
    }

    /// Returns a pod's Events, for a status with these exits that arrived at `arrived`, and goes on watching them.
    pub async fn follow(&mut self, pod: &Pod, exits: &[&Exit], arrived: Instant) -> Result<Vec<KubeletEvent>, Error> {
        if self.current(pod).is_some() {
            sleep_until(arrived + CATCH_UP).await;
        }
        if let Some(watch) = self.current(pod)
            && (exits.iter().all(|exit| watch.seen.is_enough_for(exit)) || watch.listed_at.elapsed() < BETWEEN_LISTS)
        {
            return Ok(watch.seen.use_events());
        }
        if self.forbidden_at.get().is_some_and(|at| at.elapsed() < KEPT_FOR) {
            return list(&self.api, pod).await;
        }
        let watch = timeout(REQUEST_TIMEOUT, self.start(pod)).await.map_err(|_| Error::TimedOut)??;
        exits.iter().for_each(|exit| watch.seen.mark_complete(exit.finished_at));
        let events = watch.seen.use_events();
        self.watches.insert(pod.key(), watch);
        Ok(events)
    }

    pub fn keep_only(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.watches.retain(|key, _| is_wanted(key));
    }

    /// Returns a pod's watch, unless it has ended.
    fn current(&mut self, pod: &Pod) -> Option<&EventWatch> {
        let watch = self.watches.get_mut(&pod.key())?;
        watch.task.try_join_next();
        (watch.uid == pod.uid && !watch.task.is_empty()).then_some(watch)
    }

    /// Returns once the Events have been listed.
    async fn start(&self, pod: &Pod) -> Result<EventWatch, Error> {
        let query = Query { namespace: Some(pod.namespace.clone()), fields: Some(about(pod)), ..Query::default() };
        let mut watch = self.api.start_watch::<Event>(&query).await?;
        let seen = Rc::new(Seen {
            by_name: RefCell::default(),
            last_used: Cell::new(Instant::now()),
            complete_until: Cell::default(),
        });
        loop {
            match watch.next().await {
                WatchEvent::ListStarted | WatchEvent::Deleted(_) => {}
                WatchEvent::Changed(json) => seen.put(json),
                WatchEvent::ListFinished => break,
                WatchEvent::Failed(error) => return Err(error),
            }
        }
        let mut task = JoinSet::new();
        task.spawn_local(keep_up(watch, seen.clone(), self.forbidden_at.clone()));
        Ok(EventWatch { uid: pod.uid.clone(), listed_at: Instant::now(), seen, task })
    }
}

/// Ends at the first gap in the watch, since another list is of use only if the pod exits again.
async fn keep_up(mut watch: Watch, seen: Rc<Seen>, forbidden_at: Rc<Cell<Option<Instant>>>) {
    while seen.last_used.get().elapsed() < KEPT_FOR {
        match timeout_at(seen.last_used.get() + KEPT_FOR, watch.next()).await {
            Ok(WatchEvent::Changed(json)) => seen.put(json),
            Ok(WatchEvent::Deleted(json)) => seen.remove(&json),
            Ok(WatchEvent::Failed(error)) if error.is_forbidden() => {
                if forbidden_at.replace(Some(Instant::now())).is_none() {
                    tracing::warn!("cannot watch Events, so they are listed at each restart: {error}");
                }
                return;
            }
            Ok(WatchEvent::Failed(_) | WatchEvent::ListStarted | WatchEvent::ListFinished) => return,
            Err(_elapsed) => {}
        }
    }
}

impl Seen {
    fn put(&self, json: Value) {
        let name = text(&json["metadata"]["name"]);
        if let Some(event) = serde_json::from_value(json).ok().and_then(KubeletEvent::new) {
            // The kubelet writes its Events in order, and a watch keeps that order.
            self.mark_complete(Some(event.last));
            self.by_name.borrow_mut().insert(name, event);
        }
    }

    fn mark_complete(&self, until: Option<Timestamp>) {
        self.complete_until.set(self.complete_until.get().max(until));
    }

    fn is_enough_for(&self, exit: &Exit) -> bool {
        !exit.looks_clean() || exit.finished_at.is_some_and(|finish| Some(finish) <= self.complete_until.get())
    }

    fn remove(&self, json: &Value) {
        self.by_name.borrow_mut().remove(&text(&json["metadata"]["name"]));
    }

    fn use_events(&self) -> Vec<KubeletEvent> {
        self.last_used.set(Instant::now());
        self.by_name.borrow().values().cloned().collect()
    }
}

pub async fn list(api: &Api, pod: &Pod) -> Result<Vec<KubeletEvent>, Error> {
    api.list(&path::all_in::<Event>(&pod.namespace), &about(pod), KubeletEvent::new).await
}

fn about(pod: &Pod) -> String {
    format!("involvedObject.uid={}", pod.uid)
}
