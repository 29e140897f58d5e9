//! Tainting the nodes that are known to be off, and clearing that when they are back.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::sync::Notify;

use super::marks::{FailoverStep, KubeletLease, LABEL};
use super::snapshot::{KUBELET_LEASE_DURATION, NodeSnapshot};
use crate::cluster::api::{Api, Error, Query, WatchEvent};
use crate::cluster::json::parse;
use crate::cluster::lease::LeaseTimer;
use crate::sys::clock::monotonic;

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// The Nodes that the watch has reported, and that have yet to be reconciled.
#[derive(Default)]
struct Queue {
    names: RefCell<BTreeSet<String>>,
    added: Notify,
}

/// Follows the Nodes that are declared off, for ever.
pub async fn watch_nodes(api: Api) {
    let queue = Queue::default();
    tokio::join!(fill_queue(&api, &queue), drain_queue(&api, &queue));
}

async fn fill_queue(api: &Api, queue: &Queue) {
    let query = Query { labels: Some(LABEL.to_owned()), ..Query::default() };
    let mut last_warning = None;
    api.watch::<Node>(&query, async |event| match event {
        WatchEvent::Changed(node) => {
            let metadata: ObjectMeta = parse(&node["metadata"]);
            queue.names.borrow_mut().insert(metadata.name.unwrap_or_default());
            queue.added.notify_one();
        }
        WatchEvent::Failed(error) => {
            let warning = Some(error.to_string());
            if warning != last_warning {
                tracing::warn!("cannot watch for nodes that are shut down: {error}");
                last_warning = warning;
            }
        }
        WatchEvent::ListStarted | WatchEvent::ListFinished | WatchEvent::Deleted(_) => {}
    })
    .await;
}

async fn drain_queue(api: &Api, queue: &Queue) {
    let mut timers: BTreeMap<String, LeaseTimer> = BTreeMap::new();
    loop {
        if timers.is_empty() {
            queue.added.notified().await;
        } else {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        for name in queue.names.take() {
            timers.entry(name).or_default();
        }
        for (name, mut timer) in std::mem::take(&mut timers) {
            let must_poll = match reconcile(api, &name, &mut timer).await {
                Ok(step) => step == FailoverStep::Wait,
                Err(error) if error.is_not_found() => false,
                Err(error) if error.is_conflict() => true,
                Err(error) => {
                    tracing::warn!(node = name, "cannot see to a node that is shut down: {error}");
                    true
                }
            };
            if must_poll {
                timers.insert(name, timer);
            }
        }
    }
}

/// Takes the next step for one node, and returns it.
async fn reconcile(api: &Api, name: &str, timer: &mut LeaseTimer) -> Result<FailoverStep, Error> {
    let snapshot = NodeSnapshot::read(api, name).await?;
    let now = monotonic();
    timer.observe(snapshot.lease.as_ref(), now);
    let has_lapsed = timer.has_lapsed(KUBELET_LEASE_DURATION, now);
    let step = snapshot.node.step(KubeletLease { renewed: snapshot.renewed(), has_lapsed });
    match step {
        FailoverStep::Silent | FailoverStep::Wait | FailoverStep::Tainted => {}
        FailoverStep::Taint => {
            snapshot.patch(api, snapshot.node.taint(Timestamp::now())).await?;
            tracing::info!(node = name, "It is known to be off, and is now out of service");
        }
        FailoverStep::Clear => {
            snapshot.patch(api, snapshot.node.clear()).await?;
            tracing::info!(node = name, "It is no longer off");
        }
    }
    Ok(step)
}
