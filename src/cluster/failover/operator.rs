//! An operator's word that a node is off, and taking a word back.

use std::time::Duration;

use jiff::Timestamp;

use super::event::TaintChange;
use super::lease_reading::LeaseReading;
use super::marks::MarkedNode;
use super::snapshot::{DeclareError, NodeSnapshot, patch, read_node, retry_conflicts};
use crate::cluster::api::{Api, Error};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// What a command found, and what it could not report.
pub struct Outcome {
    pub before: MarkedNode,
    pub event_failure: Option<Error>,
}

/// Puts a node out of service once its Lease has stood still for its duration, which `on_wait` is told.
///
/// Nothing is written until then, so a command that is refused or interrupted leaves no word for an agent to act on.
pub async fn confirm_down(api: &Api, name: &str, on_wait: impl FnOnce(Duration)) -> Result<Outcome, DeclareError> {
    let first = NodeSnapshot::read(api, name).await?;
    if first.node.boot_id().is_empty() {
        return Err(DeclareError::NoBootId { node: name.to_owned() });
    }
    on_wait(first.lease.duration);
    let before = retry_conflicts(async || {
        await_lapse(api, name, &first.lease).await?;
        let node = read_node(api, name).await?;
        if node.boot_id() != first.node.boot_id() {
            return Err(DeclareError::Booted { node: name.to_owned() });
        }
        patch(api, &node, &node.confirm_down(Timestamp::now())).await?;
        Ok(node)
    })
    .await?;
    let change = (!before.is_tainted()).then_some(TaintChange::Confirmed);
    Ok(report(api, before, change).await)
}

async fn await_lapse(api: &Api, name: &str, first: &LeaseReading) -> Result<(), DeclareError> {
    loop {
        let reading = LeaseReading::take(api, name).await?;
        if reading.is_renewed_since(first) {
            return Err(DeclareError::Renewed { node: name.to_owned() });
        }
        if reading.has_lapsed_since(first) {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Removes the word that a node is off, whoever gave it, together with any taint that dacapo has added.
///
/// An agent's patch names the version of the Node that it judged. So it either fails after this one, or comes first
/// and has its taint removed by the next try.
pub async fn undo(api: &Api, name: &str) -> Result<Outcome, DeclareError> {
    let before = retry_conflicts(async || {
        let node = read_node(api, name).await?;
        if node.declaration().is_some() || node.has_own_taint() {
            patch(api, &node, &node.clear()).await?;
        }
        Ok(node)
    })
    .await?;
    let change = TaintChange::of_clearing(&before, TaintChange::Undone);
    Ok(report(api, before, change).await)
}

async fn report(api: &Api, before: MarkedNode, change: Option<TaintChange>) -> Outcome {
    let event_failure = match change {
        Some(change) => change.report(api, &before, "confirm-down").await.err(),
        None => None,
    };
    Outcome { before, event_failure }
}
