//! The controller's side of the cluster agent: starting it, and storing what it counts.

use super::Controller;
use crate::cluster::Agent;
use crate::cluster::board::Summary;
use crate::spec::Kubernetes;
use crate::sys::describe;

impl Controller {
    pub(super) fn start_agent(&mut self, settings: Option<Kubernetes>) {
        self.agent = None;
        let Some(settings) = settings else { return self.board.keep_only(|_| false) };
        crate::probe::install_ciphers();
        let started = Agent::start(settings, self.board.clone());
        self.agent =
            started.inspect_err(|error| tracing::error!("cannot start the cluster agent: {}", describe(error))).ok();
    }

    pub(super) fn store_board(&mut self) {
        for (key, value) in self.board.take_unsaved() {
            self.journal.note_cluster(key, value, self.clock.now().time);
        }
    }

    pub(super) fn cluster_summary(&self) -> Summary {
        let watches = |cluster: &Kubernetes| cluster.watch_pods || cluster.eviction.policy.is_some();
        if self.core.spec().kubernetes.as_ref().is_some_and(watches) {
            self.board.summary()
        } else {
            Summary::default()
        }
    }
}
