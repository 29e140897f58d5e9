//! What one scrape shows.

use super::cluster;
use super::encode::{Kind, family, series};
use super::failover;
use super::sample::Sample;
use super::text::Text;
use crate::policy::failover::FailoverSummary;
use crate::policy::node_pods::PodSummary;

/// A copy of what a scrape needs, so that the text can be made away from the controller's thread.
pub struct Snapshot {
    pub processes: Vec<Sample>,
    pub store_healthy: bool,
    /// It is unset if no container is on the private network.
    pub network_healthy: Option<bool>,
    /// It is unset without `failover`.
    pub failover: Option<FailoverSummary>,
    pub controller_restarts: u64,
    pub last_reload_ok: bool,
    pub rollout_halted: bool,
    pub cluster: PodSummary,
    pub compact_metrics: bool,
}

impl Snapshot {
    pub fn into_text(self) -> Text {
        let rest = self.render_all_but_processes();
        Text::new(self.processes, rest)
    }

    fn render_all_but_processes(&self) -> String {
        let mut text = String::new();
        let of_daemon = |value: f64| vec![series(&[], value)];
        let mut add = |name, kind, help, series| family(&mut text, name, kind, help, series);
        add(
            "dacapo_rollout_halted",
            Kind::Gauge,
            "1 while a rollout is halted.",
            of_daemon(self.rollout_halted.into()),
        );
        add(
            "dacapo_store_healthy",
            Kind::Gauge,
            "0 while the state cannot be written.",
            of_daemon(self.store_healthy.into()),
        );
        add(
            "dacapo_network_healthy",
            Kind::Gauge,
            "0 while the private network's rules cannot be set, or a Service's port cannot be published.",
            Vec::from_iter(self.network_healthy.map(|is_healthy| series(&[], is_healthy.into()))),
        );
        add(
            "dacapo_controller_restarts_total",
            Kind::Counter,
            "Controllers that died or hung, and were replaced.",
            of_daemon(self.controller_restarts as f64),
        );
        add(
            "dacapo_config_last_reload_successful",
            Kind::Gauge,
            "0 if the last reload was refused, or the daemon runs on a fallback.",
            of_daemon(self.last_reload_ok.into()),
        );
        add(
            "dacapo_build_info",
            Kind::Gauge,
            "Always 1, with the version as a label.",
            vec![series(&[("version", crate::VERSION)], 1.0)],
        );
        if let Some(summary) = &self.failover {
            failover::render(summary, &mut text);
        }
        cluster::render(&self.cluster, self.compact_metrics, &mut text);
        text
    }
}
