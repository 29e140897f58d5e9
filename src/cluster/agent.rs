//! The thread on which the daemon does its work on a cluster.

use std::io;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::task::LocalSet;

use super::api::{Access, Api};
use super::eviction::Evictor;
use super::failover::NodeTable;
use super::lease::LeaseApi;
use super::pods::pod_table::PodTable;
use super::{failover, pods};
use crate::policy::failover::FailoverSummary;
use crate::spec::Kubernetes;
use crate::sys::process::own::host_name;

/// The client looks names up on the runtime's blocking threads, where that can hang.
const MOST_BLOCKING_THREADS: usize = 4;

/// Makes a runtime for requests to a cluster.
pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(MOST_BLOCKING_THREADS).build()
}

/// A handle to the thread, whose work ends when the handle is dropped.
pub struct Agent {
    api: Api,
    runtime: tokio::runtime::Handle,
    /// There is a table only with `failover`.
    nodes: Option<Arc<NodeTable>>,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Agent {
    pub fn start(settings: Kubernetes, table: Arc<PodTable>) -> io::Result<Self> {
        let access = settings.kubeconfig.clone().map_or(Access::ServiceAccount, Access::File);
        let api = Api::new(access, settings.namespace.clone());
        let runtime = runtime()?;
        let (stop_on_drop, stopped) = oneshot::channel();
        let nodes = settings.failover.then(Arc::default);
        let agent = Self {
            api: api.clone(),
            runtime: runtime.handle().clone(),
            nodes: nodes.clone(),
            _stop_on_drop: stop_on_drop,
        };
        std::thread::Builder::new().name("cluster".to_owned()).spawn(move || {
            let tasks = spawn_tasks(api, settings, table, nodes);
            let _ = tasks.block_on(&runtime, stopped);
            // The tasks hold connections, which have to be closed while the runtime is there.
            drop(tasks);
            runtime.shutdown_background();
        })?;
        Ok(agent)
    }

    pub fn failover_summary(&self) -> Option<FailoverSummary> {
        self.nodes.as_deref().map(NodeTable::summary)
    }

    pub fn leases(&self) -> LeaseApi {
        LeaseApi::new(self.api.clone(), self.runtime.clone())
    }
}

/// Spawns a task for each job that the settings turn on.
fn spawn_tasks(api: Api, settings: Kubernetes, table: Arc<PodTable>, nodes: Option<Arc<NodeTable>>) -> LocalSet {
    let tasks = LocalSet::new();
    let node = settings.node.clone().unwrap_or_default();
    let policy = settings.eviction.policy.clone();
    if settings.watch_pods || policy.is_some() {
        tasks.spawn_local(pods::watch(api.clone(), node.clone(), table.clone()));
    } else {
        table.keep_only(|_| false);
    }
    if let Some(policy) = policy {
        tasks.spawn_local(Evictor::new(api.clone(), node, table, policy, settings.eviction).run());
    }
    if let Some(nodes) = nodes {
        tasks.spawn_local(failover::watch_nodes(api, settings.node.unwrap_or_else(host_name), nodes));
    }
    tasks
}
