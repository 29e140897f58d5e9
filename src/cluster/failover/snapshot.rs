//! Reading a Node with its kubelet's Lease, and changing it as it was read.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use super::lease_reading::LeaseReading;
use super::marks::{MarkedNode, Source};
use crate::cluster::api::{Api, Error, path};

const MOST_RETRIES: usize = 10;

/// A Node and its kubelet's Lease, as they were read.
pub struct NodeSnapshot {
    pub node: MarkedNode,
    pub lease: LeaseReading,
}

impl NodeSnapshot {
    pub async fn read(api: &Api, name: &str) -> Result<Self, Error> {
        Ok(Self { lease: LeaseReading::take(api, name).await?, node: read_node(api, name).await? })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DeclareError {
    #[error("{node} has never reported a boot id")]
    NoBootId { node: String },
    #[error("cannot confirm that {node} is off: its kubelet has just renewed its Lease\nhelp: check the node's name")]
    Renewed { node: String },
    #[error("cannot confirm that {node} is off: it has just booted again")]
    Booted { node: String },
    #[error(transparent)]
    Api(#[from] Error),
}

pub async fn read_node(api: &Api, name: &str) -> Result<MarkedNode, Error> {
    api.get(&path::object::<Node>(name)).await
}

pub async fn patch(api: &Api, node: &MarkedNode, patch: &Value) -> Result<(), Error> {
    api.merge_patch(&path::object::<Node>(node.name()), patch).await
}

/// Repeats `change`, which reads a Node and patches it, for as long as someone else changes the Node in between.
pub async fn retry_conflicts<T>(change: impl AsyncFn() -> Result<T, DeclareError>) -> Result<T, DeclareError> {
    let mut retries = 0;
    loop {
        match change().await {
            Err(DeclareError::Api(error)) if error.is_conflict() && retries < MOST_RETRIES => retries += 1,
            result => return result,
        }
    }
}

/// Records the host's word that it is off for this boot, and returns its Node as it was before.
pub async fn announce_shutdown(api: &Api, name: &str, boot_id: &str) -> Result<MarkedNode, DeclareError> {
    if boot_id.is_empty() {
        return Err(DeclareError::NoBootId { node: name.to_owned() });
    }
    retry_conflicts(async || {
        let node = read_node(api, name).await?;
        patch(api, &node, &node.declare_off(boot_id, Source::Host, Timestamp::now())).await?;
        Ok(node)
    })
    .await
}
