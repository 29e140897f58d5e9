//! Following a Lease that another daemon holds.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1;
use tokio::runtime::Handle;
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::task::JoinSet;

use super::object::Lease;
use crate::cluster::api::{Api, Error, Query, WatchEvent, sleep_with_jitter};
use crate::sys::clock::boottime;

/// A standby polls while it has no watch, so there is no hurry.
const RETRY: Duration = Duration::from_secs(20);
const RETRY_IF_FORBIDDEN: Duration = Duration::from_secs(300);

/// The watch runs on the agent's thread, and ends when this is dropped.
pub struct LeaseWatch {
    latest: Receiver<Option<Sighting>>,
    _task: JoinSet<()>,
}

/// A Lease as a watch has reported it. It may have changed since.
#[derive(Clone)]
pub struct Sighting {
    pub lease: Lease,
    /// The report came at this reading of `CLOCK_BOOTTIME`.
    pub at: Duration,
}

impl LeaseWatch {
    pub(super) fn start(api: Api, name: String, runtime: &Handle) -> Self {
        let ((sender, latest), mut task) = (channel(None), JoinSet::new());
        task.spawn_on(follow(api, name, sender), runtime);
        Self { latest, _task: task }
    }

    /// Returns `None` while the watch is down or the Lease is missing.
    pub fn latest(&self) -> Option<Sighting> {
        self.latest.borrow().clone()
    }
}

async fn follow(api: Api, name: String, latest: Sender<Option<Sighting>>) {
    let mut last_warning = None;
    loop {
        let Err(error) = follow_until_failure(&api, &name, &latest).await;
        latest.send_replace(None);
        let warning = Some(error.to_string());
        if warning != last_warning {
            tracing::warn!("cannot watch the Lease {name}, so it is polled: {error}");
            last_warning = warning;
        }
        sleep_with_jitter(if error.is_forbidden() { RETRY_IF_FORBIDDEN } else { RETRY }).await;
    }
}

async fn follow_until_failure(api: &Api, name: &str, latest: &Sender<Option<Sighting>>) -> Result<Infallible, Error> {
    let namespace = Some(api.own_namespace().await?);
    let query = Query { namespace, fields: Some(format!("metadata.name={name}")), ..Query::default() };
    let mut watch = api.start_watch::<v1::Lease>(&query).await?;
    loop {
        let sighting = match watch.next().await {
            WatchEvent::Changed(json) => Some(Sighting { lease: serde_json::from_value(json)?, at: boottime() }),
            WatchEvent::ListStarted | WatchEvent::Deleted(_) => None,
            WatchEvent::ListFinished => continue,
            WatchEvent::Failed(error) => return Err(error),
        };
        latest.send_replace(sighting);
    }
}
