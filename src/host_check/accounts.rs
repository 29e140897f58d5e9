//! Checking that the users and groups of a config exist.

use std::collections::BTreeMap;

use crate::config::{ConfigBuilder, Report};
use crate::spec::split_owner;
use crate::sys::user;

pub fn check_accounts(config: &ConfigBuilder, report: &Report) {
    if let Some(Err(cause)) = config.daemon.control_group.as_deref().map(user::find_group) {
        report.error(config.daemon_given.get("control_group"), format!("cannot load [daemon]: {cause}"), None);
    }
    let mut owners = BTreeMap::new();
    for process in config.processes.values() {
        if let Some((user, group)) = process.spec.log.owner.as_deref().map(split_owner)
            && let Some(cause) = owners.entry((user, group)).or_insert_with(|| user::owner(user, group).err())
        {
            process.error(report, "log.owner", &format!("log.owner: {cause}"), None);
        }
        for (user, group) in process.sockets.iter().filter_map(|socket| socket.owner.as_deref().map(split_owner)) {
            if let Some(cause) = owners.entry((user, group)).or_insert_with(|| user::owner(user, group).err()) {
                process.error(report, "sockets", &format!("sockets: {cause}"), None);
            }
        }
    }
    let mut looked_up = BTreeMap::new();
    for process in config.processes.values().filter(|process| !process.is_container()) {
        let exec = &process.spec.exec;
        for (key, user, group) in [("user", exec.user.as_deref(), None), ("group", None, exec.group.as_deref())] {
            if let Some(cause) = looked_up.entry((user, group)).or_insert_with(|| user::account(user, group).err()) {
                process.error(report, key, &cause.to_string(), None);
            }
        }
    }
}
