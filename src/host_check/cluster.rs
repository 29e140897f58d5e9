//! Checking that this machine has what `[kubernetes]` needs.

use super::level::CheckLevel;
use crate::config::{ConfigBuilder, Report};

pub fn check_node_name(config: &ConfigBuilder, level: CheckLevel, report: &Report) {
    let Some(cluster) = config.kubernetes.as_ref().filter(|cluster| cluster.node.is_none()) else { return };
    let key = if cluster.watch_pods {
        "watch_pods"
    } else if cluster.eviction.policy.is_some() {
        "eviction.policy"
    } else {
        return;
    };
    let place = config.kubernetes_given.get(key);
    let message = format!("[kubernetes]: {key} needs this node's name");
    let help = Some("set `node`, or $NODE_NAME".to_owned());
    match level {
        CheckLevel::Text => {}
        CheckLevel::Daemon | CheckLevel::Run | CheckLevel::Reload => {
            report.error(place, format!("cannot load {message}"), help)
        }
        // A config may be checked away from its node.
        CheckLevel::Check => report.warning(place, message, help),
    }
}

pub fn check_kubeconfig(config: &ConfigBuilder, report: &Report) {
    let kubeconfig = config.kubernetes.as_ref().and_then(|cluster| cluster.kubeconfig.as_ref());
    if let Some(path) = kubeconfig.filter(|path| !path.exists()) {
        let message = format!("[kubernetes]: {} does not exist", path.display());
        report.warning(config.kubernetes_given.get("kubeconfig"), message, None);
    }
}
