//! Following this node's pods.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::api::{Api, Error, Query, Watched};
use super::events::Event;
use super::pod::{Container, Pod};
use super::pod_table::PodTable;
use crate::policy::node_pods::PodRow;

pub async fn follow(api: Api, node: String, board: Arc<PodTable>) {
    let (mut listed, mut trouble) = (None, None);
    let query = Query { kind: "Pod", fields: Some(format!("spec.nodeName={node}")), labels: None };
    board.set_synced(false);
    api.watch(&query, async |news| {
        match news {
            Watched::Listing => listed = Some(BTreeSet::new()),
            Watched::Changed(json) => {
                let pod = Pod::new(&json);
                listed.iter_mut().for_each(|keys| _ = keys.insert(pod.key()));
                observe(&api, pod, &board).await;
            }
            Watched::Deleted(json) => {
                let gone = Pod::new(&json).key();
                board.keep_only(|key| key != gone);
            }
            Watched::Listed => {
                let keys = listed.take().unwrap_or_default();
                board.keep_only(|key| keys.contains(key));
                crate::sys::memory::trim();
            }
            Watched::Failed(Error { message, .. }) => {
                if trouble.replace(message.clone()).as_ref() != Some(&message) {
                    tracing::warn!("cannot watch the pods of {node}: {message}");
                }
                board.set_synced(false);
                return;
            }
        }
        if listed.is_none() && !board.set_synced(true) {
            trouble = None;
            tracing::info!("Watching the pods of {node}");
        }
    })
    .await;
}

/// One look, for when no daemon has been counting.
pub async fn look(api: &Api, node: &str) -> Result<Vec<PodRow>, Error> {
    let board = PodTable::default();
    for pod in api.list("/api/v1/pods", &format!("spec.nodeName={node}"), |json| Some(Pod::new(&json))).await? {
        observe(api, pod, &board).await;
    }
    Ok(board.summary().rows)
}

async fn observe(api: &Api, pod: Pod, board: &PodTable) {
    let before = board.counts(&pod);
    // Only an Event tells a kill for a failed probe from an exit 0. A kill that led to another code matters too,
    // because its Event may have expired by the next exit 0.
    let is_in_doubt = |container: &Container| {
        let news = before.containers.get(&container.name).cloned().unwrap_or_default().news(container);
        container.can_be_killed && container.policy != crate::spec::Restart::Never && !news.is_empty()
    };
    let events = if pod.containers.iter().any(is_in_doubt) { events(api, &pod).await.ok() } else { Some(Vec::new()) };

    let mut counts = board.counts(&pod);
    for container in &pod.containers {
        let events = if container.can_be_killed { events.as_deref() } else { Some(&[][..]) };
        counts.containers.entry(container.name.clone()).or_default().observe(container, events);
    }
    board.put(pod, counts);
}

async fn events(api: &Api, pod: &Pod) -> Result<Vec<Event>, Error> {
    let path = format!("/api/v1/namespaces/{}/events", pod.namespace);
    api.list(&path, &format!("involvedObject.uid={}", pod.uid), |json| Event::new(&json)).await
}
