//! Tainting the nodes that are known to be off, and clearing that when they are back.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Notify;

use super::api::{Api, Error, Query, Watched, if_there};
use super::failover::{LABEL, Node, Step};
pub use super::fit::is_ready;
use super::lease::LeaseTimer;
use super::pod::{parse, text};
use crate::sys::clock::monotonic;

/// The kubelet's.
const USUAL_LEASE: Duration = Duration::from_secs(40);
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// A Node, and its kubelet's Lease.
pub struct Look {
    pub node: Value,
    pub lease: Option<Value>,
}

impl Look {
    pub async fn take(api: &Api, name: &str) -> Result<Self, Error> {
        let lease =
            if_there(api.get(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}")).await)?;
        Ok(Self { node: api.get(&format!("/api/v1/nodes/{name}")).await?, lease })
    }

    pub fn renewed(&self) -> Option<Timestamp> {
        parse(&self.lease.as_ref()?["spec"]["renewTime"])
    }

    /// By our wall clock, which may be wrong. Agents never go by this.
    pub fn seems_lapsed(&self) -> bool {
        let lasts = self.lease.as_ref().and_then(|lease| lease["spec"]["leaseDurationSeconds"].as_i64());
        self.renewed().is_none_or(|at| {
            Timestamp::now().duration_since(at).as_secs() > lasts.unwrap_or(USUAL_LEASE.as_secs() as i64)
        })
    }

    pub async fn patch(&self, api: &Api, patch: Value) -> Result<(), Error> {
        api.call("PATCH", &format!("/api/v1/nodes/{}", text(&self.node["metadata"]["name"])), Some(&patch))
            .await
            .map(drop)
    }
}

/// Records that a node is off for this boot; with none, for the one that its Node has.
pub async fn declare_off(api: &Api, name: &str, boot_id: Option<&str>, by: &str) -> Result<Look, Error> {
    let mut attempts = 0..10;
    loop {
        let look = Look::take(api, name).await?;
        let node = Node(&look.node);
        let boot_id = boot_id.map_or_else(|| node.boot_id(), str::to_owned);
        if boot_id.is_empty() {
            return Err(Error::new(format!("{name} has never reported a boot id")));
        }
        match look.patch(api, node.declare_off(&boot_id, by, Timestamp::now())).await {
            Err(error) if error.is_conflict() && attempts.next().is_some() => {}
            Err(error) => return Err(error),
            Ok(()) => return Look::take(api, name).await,
        }
    }
}

pub async fn tend(api: Api) {
    let (due, woken) = (RefCell::new(std::collections::BTreeSet::new()), Notify::new());
    let (query, mut trouble) = (Query { kind: "Node", fields: None, labels: Some(LABEL.to_owned()) }, None);
    let watch = api.watch(&query, async |news| match news {
        Watched::Changed(node) => {
            due.borrow_mut().insert(text(&node["metadata"]["name"]));
            woken.notify_one();
        }
        Watched::Failed(error) if trouble.replace(error.message.clone()).as_ref() != Some(&error.message) => {
            tracing::warn!("cannot watch for nodes that are shut down: {error}")
        }
        Watched::Listing | Watched::Listed | Watched::Deleted(_) | Watched::Failed(_) => {}
    });
    let act = async {
        let mut vigils: BTreeMap<String, LeaseTimer> = BTreeMap::new();
        loop {
            if vigils.is_empty() {
                woken.notified().await
            } else {
                tokio::time::sleep(LOOK_AGAIN).await
            }
            for name in due.take() {
                vigils.entry(name).or_default();
            }
            for (name, mut vigil) in std::mem::take(&mut vigils) {
                let must_wait = step(&api, &name, &mut vigil).await.unwrap_or_else(|error| {
                    if !matches!(error.code, Some(404 | 409)) {
                        tracing::warn!(node = name, "cannot see to a node that is shut down: {error}");
                    }
                    error.code != Some(404)
                });
                vigils.extend(must_wait.then_some((name, vigil)));
            }
        }
    };
    tokio::join!(watch, act);
}

/// Returns whether to look again, even if the Node does not change.
async fn step(api: &Api, name: &str, vigil: &mut LeaseTimer) -> Result<bool, Error> {
    let look = Look::take(api, name).await?;
    let node = Node(&look.node);
    match node.step(look.renewed(), vigil.has_lapsed(look.lease.as_ref(), USUAL_LEASE, monotonic())) {
        Step::Wait => return Ok(true),
        Step::Silent | Step::Tainted => {}
        Step::Taint => {
            look.patch(api, node.taint(Timestamp::now())).await?;
            tracing::info!(node = name, "It is known to be off, and is now out of service");
        }
        Step::Clear => {
            look.patch(api, node.clear()).await?;
            tracing::info!(node = name, "It is no longer off");
        }
    }
    Ok(false)
}
