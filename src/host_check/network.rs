//! Whether this machine can have a private network.

use super::level::CheckLevel;
use crate::config::{ConfigBuilder, Report};
use crate::network::host::obstacles;

pub fn check_network(config: &ConfigBuilder, level: CheckLevel, report: &Report) -> Option<()> {
    if level == CheckLevel::Text {
        return None;
    }
    let process = config.processes.values().find(|process| process.is_private() && process.replicas != Some(0))?;
    let at = config.daemon_given.get("network").filter(|_| !process.given.contains_key("network"));
    let at = at.or(process.place("network"));
    for obstacle in obstacles(config.daemon.subnet, config.daemon.cni_plugins.as_deref()) {
        let message = format!("cannot have a private network here: {obstacle}");
        // A daemon that is starting must still run the processes that need no such network.
        if level == CheckLevel::Daemon {
            report.warning(at, message, None);
        } else {
            report.error(at, message, None);
        }
    }
    Some(())
}
