//! Following this node's pods.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::api::{Api, Error, Query, Watched};
use super::board::{Board, Row};
use super::pod::{Container, Pod, parse, text};

pub async fn follow(api: Api, node: String, board: Arc<Board>) {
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
pub async fn look(api: &Api, node: &str) -> Result<Vec<Row>, Error> {
    let board = Board::default();
    for pod in api.list("/api/v1/pods", &format!("spec.nodeName={node}"), |json| Some(Pod::new(&json))).await? {
        observe(api, pod, &board).await;
    }
    Ok(board.summary().rows)
}

async fn observe(api: &Api, pod: Pod, board: &Board) {
    let before = board.counts(&pod);
    // A kill for a failed probe can look like any exit 0. Only an Event tells them apart.
    let is_in_doubt = |container: &Container| {
        let news = before.containers.get(&container.name).cloned().unwrap_or_default().news(container);
        container.can_be_killed
            && container.policy != crate::spec::Restart::Never
            && news.iter().any(|(_, exit)| exit.looks_clean())
    };
    let kills = if pod.containers.iter().any(is_in_doubt) { kills(api, &pod).await.ok() } else { Some(Vec::new()) };

    let mut counts = board.counts(&pod);
    for container in &pod.containers {
        let own = |kills: &Vec<(String, Timestamp)>| -> Vec<Timestamp> {
            kills
                .iter()
                .filter(|(path, _)| path.ends_with(&format!("{{{}}}", container.name)))
                .map(|(_, time)| *time)
                .collect()
        };
        let kills = kills.as_ref().map(own).or((!container.can_be_killed).then(Vec::new));
        counts.containers.entry(container.name.clone()).or_default().observe(container, kills.as_deref());
    }
    board.put(pod, counts);
}

/// Each with the path of its container, such as `spec.containers{app}`.
async fn kills(api: &Api, pod: &Pod) -> Result<Vec<(String, Timestamp)>, Error> {
    let times = |event: Value| {
        let is_for_fault = ["will be restarted", "failed liveness", "failed startup", "FailedPostStartHook"]
            .iter()
            .any(|it| text(&event["message"]).contains(it));
        let times = [
            &event["firstTimestamp"],
            &event["lastTimestamp"],
            &event["eventTime"],
            &event["series"]["lastObservedTime"],
        ];
        let path = text(&event["involvedObject"]["fieldPath"]);
        is_for_fault.then(|| {
            times
                .into_iter()
                .filter_map(|time| Some((path.clone(), parse::<Option<Timestamp>>(time)?)))
                .collect::<Vec<_>>()
        })
    };
    let fields = format!("involvedObject.uid={},reason=Killing", pod.uid);
    Ok(api.list(&format!("/api/v1/namespaces/{}/events", pod.namespace), &fields, times).await?.concat())
}
