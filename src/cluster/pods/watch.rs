//! Keeping the table of pods up to date with the API server.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::event_watches::{self, EventWatches};
use super::events::KubeletEvent;
use super::pod::{Container, Exit, Pod};
use super::pod_table::{PodCounts, PodTable};
use crate::cluster::api::{Api, Error, Query, WatchEvent, path};
use crate::policy::node_pods::PodRow;
use crate::spec::Restart;

/// This many changes may wait while an earlier one waits for its Events, so that their waits overlap.
const QUEUE_LENGTH: usize = 64;

/// Follows a node's pods for ever.
pub async fn watch(api: Api, node: String, table: Arc<PodTable>) {
    let query = Query { fields: Some(on_node(&node)), ..Query::default() };
    let (queue, changes) = mpsc::channel(QUEUE_LENGTH);
    table.mark_behind();
    let fill_queue = api.watch::<v1::Pod>(&query, async |event| {
        let _ = queue.send((event, Instant::now())).await;
    });
    tokio::join!(fill_queue, drain_queue(&api, &node, &table, changes));
}

async fn drain_queue(api: &Api, node: &str, table: &PodTable, mut changes: mpsc::Receiver<(WatchEvent, Instant)>) {
    // While a list is under way, this set has the keys of the pods that it has shown so far.
    let mut listed: Option<BTreeSet<String>> = None;
    let mut last_warning = None;
    let mut event_watches = EventWatches::new(api.clone());
    while let Some((event, arrived)) = changes.recv().await {
        match event {
            WatchEvent::ListStarted => {
                listed = Some(BTreeSet::new());
                // Whatever broke this watch may have silenced those.
                event_watches.keep_only(|_| false);
            }
            WatchEvent::Changed(json) => {
                let pod = Pod::new(&json);
                if let Some(keys) = &mut listed {
                    keys.insert(pod.key());
                    // An exit in a list may be weeks old, so it is no reason for a watch.
                    observe(pod, table, async |pod, _| event_watches::list(api, pod).await).await;
                } else {
                    observe(pod, table, async |pod, exits| event_watches.follow(pod, exits, arrived).await).await;
                }
            }
            WatchEvent::Deleted(json) => {
                let gone = Pod::new(&json).key();
                table.keep_only(|key| key != gone);
                event_watches.keep_only(|key| key != gone);
            }
            WatchEvent::ListFinished => {
                let keys = listed.take().unwrap_or_default();
                table.keep_only(|key| keys.contains(key));
                crate::sys::process::memory::trim();
            }
            WatchEvent::Failed(error) => {
                let warning = Some(error.to_string());
                if warning != last_warning {
                    tracing::warn!("cannot watch the pods of {node}: {error}");
                    last_warning = warning;
                }
                table.mark_behind();
                continue;
            }
        }
        if listed.is_none() {
            let was_synced = table.mark_synced();
            if !was_synced {
                last_warning = None;
                tracing::info!("Watching the pods of {node}");
            }
        }
    }
}

/// Counts what one list shows, for when no daemon has been counting.
pub async fn count_once(api: &Api, node: &str) -> Result<Vec<PodRow>, Error> {
    let table = PodTable::default();
    for pod in list_on_node(api, node).await? {
        observe(pod, &table, async |pod, _| event_watches::list(api, pod).await).await;
    }
    Ok(table.summary().rows)
}

pub async fn list_on_node(api: &Api, node: &str) -> Result<Vec<Pod>, Error> {
    api.list(&path::all::<v1::Pod>(), &on_node(node), |json: Value| Some(Pod::new(&json))).await
}

fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

async fn observe(
    pod: Pod,
    table: &PodTable,
    events_of: impl AsyncFnOnce(&Pod, &[&Exit]) -> Result<Vec<KubeletEvent>, Error>,
) {
    let exits = exits_in_doubt(&pod, &table.counts(&pod));
    let events = if exits.is_empty() { Some(Vec::new()) } else { events_of(&pod, &exits).await.ok() };

    let mut counts = table.counts(&pod);
    for container in &pod.containers {
        let events = if container.can_be_killed { events.as_deref() } else { Some(&[][..]) };
        counts.containers.entry(container.name.clone()).or_default().observe(container, events);
    }
    table.put(pod, counts);
}

/// Only an Event tells a kill for a failed probe from an exit 0. A kill that led to another code matters too, because
/// its Event may have expired by the next exit 0.
fn exits_in_doubt<'a>(pod: &'a Pod, counts: &PodCounts) -> Vec<&'a Exit> {
    let of_container = |container: &'a Container| {
        // Each pod of a rollout ends so, and no restart follows.
        let is_last_run = (pod.is_deleted || pod.is_finished()) && container.exit().is_some();
        let exits = counts.containers.get(&container.name).cloned().unwrap_or_default().uncounted_exits(container);
        exits.into_iter().filter(move |(instance, _)| !is_last_run || *instance < container.restart_count)
    };
    let killable = pod.containers.iter().filter(|it| it.can_be_killed && it.policy != Restart::Never);
    killable.flat_map(of_container).map(|(_, exit)| exit).collect()
}
