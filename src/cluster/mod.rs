//! The Kubernetes side: this node's pods, their eviction, Leases and failover.
//!
//! `restarts`, `kills`, `spam_filter`, `strategy`, `ledger`, `lease` and `failover` decide, and are pure. What talks to
//! the API server does so on a thread of its own, so that nothing which that does can delay local supervision.

pub mod api;
#[cfg(feature = "kubernetes")]
mod client;
mod events;
mod evictor;
pub mod failover;
mod fit;
pub mod host;
mod kills;
#[cfg(feature = "kubernetes")]
mod kubeconfig;
pub mod lease;
mod ledger;
pub mod nodes;
pub mod pod;
pub mod pod_table;
#[cfg(feature = "kubernetes")]
mod proxy;
pub mod restarts;
pub mod shutdown;
mod spam_filter;
mod strategy;
pub mod watch;

use std::io;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::spec::Kubernetes;
use api::{Access, Api};
use lease::LeaseApi;
use pod_table::PodTable;

/// The thread's work ends when this is dropped.
pub struct Agent {
    api: Api,
    runtime: tokio::runtime::Handle,
    _leash: oneshot::Sender<()>,
}

impl Agent {
    pub fn start(settings: Kubernetes, board: Arc<PodTable>) -> io::Result<Self> {
        let api = Api::new(
            settings.kubeconfig.clone().map_or(Access::ServiceAccount, Access::File),
            settings.namespace.clone(),
        );
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (leash, released) = oneshot::channel();
        let agent = Self { api: api.clone(), runtime: runtime.handle().clone(), _leash: leash };
        std::thread::Builder::new().name("cluster".to_owned()).spawn(move || {
            let (tasks, policy) = (tokio::task::LocalSet::new(), settings.eviction.policy.clone());
            let node = settings.node.clone().unwrap_or_default();
            match settings.watch_pods || policy.is_some() {
                true => drop(tasks.spawn_local(watch::follow(api.clone(), node.clone(), board.clone()))),
                false => board.keep_only(|_| false),
            }
            if let Some(policy) = policy {
                tasks.spawn_local(evictor::Evictor::new(api.clone(), node, board, policy, settings.eviction).run());
            }
            if settings.failover {
                tasks.spawn_local(nodes::tend(api));
            }
            let _ = tasks.block_on(&runtime, released);
        })?;
        Ok(agent)
    }

    pub fn leases(&self) -> LeaseApi {
        LeaseApi::new(self.api.clone(), self.runtime.clone())
    }
}
