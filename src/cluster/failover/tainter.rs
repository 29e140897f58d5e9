//! Tainting the nodes that are known to be off, and clearing that when they are back.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;

use super::event::TaintChange;
use super::lease_reading::LeaseReading;
use super::marks::{FailoverStep, KubeletLease, LABEL, MarkedNode};
use super::node_table::{Entry, NodeTable, Progress};
use super::snapshot::patch;
use crate::cluster::api::{Api, Error, Query, WatchEvent};
use crate::cluster::json::text;

/// Every agent hears of a node at the same moment, so each pauses for a random part of this before a step. The first
/// to wake takes the step, and the others learn from their watches that there is nothing left to do.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Follows the Nodes that are declared off, for ever. `reporter` is this agent's name in Events.
pub async fn watch_nodes(api: Api, reporter: String, table: Arc<NodeTable>) {
    tokio::join!(fill_table(&api, &table), take_steps(&api, &reporter, &table));
}

async fn fill_table(api: &Api, table: &NodeTable) {
    let query = Query { labels: Some(LABEL.to_owned()), ..Query::default() };
    let mut last_warning = None;
    api.watch::<Node>(&query, async |event| match event {
        WatchEvent::ListStarted => table.begin_list(),
        WatchEvent::ListFinished => table.end_list(),
        WatchEvent::Changed(json) => match serde_json::from_value(json) {
            Ok(node) => table.put(node),
            Err(error) => tracing::warn!("cannot read a node that is shut down: {error}"),
        },
        WatchEvent::Deleted(json) => table.remove(&text(&json["metadata"]["name"])),
        WatchEvent::Failed(error) => {
            table.mark_behind();
            let warning = Some(error.to_string());
            if warning != last_warning {
                tracing::warn!("cannot watch for nodes that are shut down: {error}");
                last_warning = warning;
            }
        }
    })
    .await;
}

async fn take_steps(api: &Api, reporter: &str, table: &NodeTable) {
    loop {
        await_due(table).await;
        let random = RandomState::new().hash_one(0) as f64 / u64::MAX as f64;
        tokio::time::sleep(LONGEST_PAUSE.mul_f64(random)).await;
        let Some(Entry { node, mut progress }) = table.pick_due() else { continue };
        match take_step(api, reporter, &node, &mut progress).await {
            Ok(()) => {}
            // The watch is about to bring the Node's news.
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => {
                tracing::warn!(node = node.name(), "cannot see to a node that is shut down: {error}");
                progress.not_before = Instant::now() + WAIT_AFTER_FAILURE;
            }
        }
        table.set_progress(node.name(), progress);
    }
}

async fn await_due(table: &NodeTable) {
    loop {
        match table.next_due() {
            None => table.changed.notified().await,
            Some(due) if due <= Instant::now() => return,
            Some(due) => _ = tokio::time::timeout_at(due.into(), table.changed.notified()).await,
        }
    }
}

/// The watch may be behind, but then the patch fails, since it names the version of `node`.
async fn take_step(api: &Api, reporter: &str, node: &MarkedNode, progress: &mut Progress) -> Result<(), Error> {
    let mut step = node.step(KubeletLease::default());
    if step == FailoverStep::Wait {
        step = node.step(read_lease(api, node, progress).await?);
    }
    let change = match step {
        FailoverStep::Silent | FailoverStep::Wait | FailoverStep::Tainted => None,
        FailoverStep::Taint => {
            patch(api, node, &node.taint(Timestamp::now())).await?;
            tracing::info!(node = node.name(), "It is known to be off, and is now out of service");
            Some(TaintChange::Lapsed)
        }
        FailoverStep::Clear => {
            patch(api, node, &node.clear()).await?;
            tracing::info!(node = node.name(), "It is no longer off");
            TaintChange::of_clearing(node, TaintChange::Booted)
        }
    };
    if let Some(change) = change
        && let Err(error) = change.report(api, node, reporter).await
    {
        tracing::warn!(node = node.name(), "cannot make an Event: {error}");
    }
    Ok(())
}

async fn read_lease(api: &Api, node: &MarkedNode, progress: &mut Progress) -> Result<KubeletLease, Error> {
    let reading = LeaseReading::take(api, node.name()).await?;
    let first = progress.first_reading.get_or_insert(reading);
    let (has_lapsed, is_seen_renewed) = (reading.has_lapsed_since(first), reading.is_renewed_since(first));
    if is_seen_renewed {
        *first = reading;
    }
    Ok(KubeletLease { renewed: reading.renewed, has_lapsed, is_seen_renewed })
}
