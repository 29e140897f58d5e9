//! The controller's side of the cluster agent: starting it, and passing on what it counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::cluster::Agent;
use crate::cluster::lease::LeaseApi;
use crate::cluster::pod_table::PodTable;
use crate::policy::failover::FailoverSummary;
use crate::policy::node_pods::PodSummary;
use crate::spec::{Kubernetes, Name};
use crate::sys::describe;

pub struct ClusterAgent {
    agent: Option<Agent>,
    pods: Arc<PodTable>,
    watches_pods: bool,
}

impl ClusterAgent {
    pub fn new(stored: BTreeMap<Name, Value>) -> Self {
        let pods = if cfg!(run_only) { PodTable::default() } else { PodTable::restore(stored) };
        Self { agent: None, pods: Arc::new(pods), watches_pods: false }
    }

    /// Ends any agent that runs, and starts one with these settings. Returns its way to Leases.
    pub fn restart(&mut self, settings: Option<Kubernetes>) -> Option<LeaseApi> {
        self.agent = None;
        self.watches_pods = settings.as_ref().is_some_and(|it| it.watch_pods || it.eviction.policy.is_some());
        let Some(settings) = settings else {
            self.pods.keep_only(|_| false);
            return None;
        };
        crate::probe::install_ciphers();
        match Agent::start(settings, self.pods.clone()) {
            Ok(agent) => Some(self.agent.insert(agent).leases()),
            Err(error) => {
                tracing::error!("cannot start the cluster agent: {}", describe(&error));
                None
            }
        }
    }

    pub fn failover_summary(&self) -> Option<FailoverSummary> {
        self.agent.as_ref()?.failover_summary()
    }

    /// Waits until [`Self::take_unsaved`] may have something.
    pub async fn changed(&self) {
        self.pods.changed.notified().await;
    }

    pub fn take_unsaved(&self) -> Vec<(Name, Option<Value>)> {
        self.pods.take_unsaved()
    }

    pub fn summary(&self) -> PodSummary {
        if self.watches_pods { self.pods.summary() } else { PodSummary::default() }
    }
}
