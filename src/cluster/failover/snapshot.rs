//! Reading a Node with its kubelet's Lease, and patching it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination;
use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use super::marks::{MarkedNode, Source};
use crate::cluster::api::time::from_micro_time;
use crate::cluster::api::{Api, Error, path};
use crate::cluster::lease::Lease;

/// A kubelet's Lease lasts this long unless it says otherwise.
pub const KUBELET_LEASE_DURATION: Duration = Duration::from_secs(40);
const KUBELET_LEASE_NAMESPACE: &str = "kube-node-lease";
const MOST_RETRIES: usize = 10;

/// A Node and its kubelet's Lease, as they were read.
pub struct NodeSnapshot {
    pub node: MarkedNode,
    pub lease: Option<Lease>,
}

impl NodeSnapshot {
    pub async fn read(api: &Api, name: &str) -> Result<Self, Error> {
        let lease =
            api.get_optional(&path::object_in::<coordination::v1::Lease>(KUBELET_LEASE_NAMESPACE, name)).await?;
        Ok(Self { node: api.get(&path::object::<Node>(name)).await?, lease })
    }

    pub fn renewed(&self) -> Option<Timestamp> {
        self.lease.as_ref()?.spec()?.renew_time.as_ref().map(from_micro_time)
    }

    /// The answer goes by our wall clock, which may be wrong, so agents never use it.
    pub fn seems_lapsed(&self) -> bool {
        let seconds = self.lease.as_ref().and_then(|lease| lease.spec()?.lease_duration_seconds);
        let seconds = seconds.map_or(KUBELET_LEASE_DURATION.as_secs() as i64, i64::from);
        self.renewed().is_none_or(|at| Timestamp::now().duration_since(at).as_secs() > seconds)
    }

    pub async fn patch(&self, api: &Api, patch: Value) -> Result<(), Error> {
        api.merge_patch(&path::object::<Node>(self.node.name()), &patch).await
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DeclareError {
    #[error("{node} has never reported a boot id")]
    NoBootId { node: String },
    #[error(transparent)]
    Api(#[from] Error),
}

/// Records that a node is off for one boot, which by default is the one that its Node reports.
pub async fn declare_off(
    api: &Api,
    name: &str,
    boot_id: Option<&str>,
    source: Source,
) -> Result<NodeSnapshot, DeclareError> {
    let mut retries = 0;
    loop {
        let snapshot = NodeSnapshot::read(api, name).await?;
        let boot_id = boot_id.unwrap_or(snapshot.node.boot_id());
        if boot_id.is_empty() {
            return Err(DeclareError::NoBootId { node: name.to_owned() });
        }
        match snapshot.patch(api, snapshot.node.declare_off(boot_id, source, Timestamp::now())).await {
            Err(error) if error.is_conflict() && retries < MOST_RETRIES => retries += 1,
            Err(error) => return Err(error.into()),
            Ok(()) => return Ok(NodeSnapshot::read(api, name).await?),
        }
    }
}
