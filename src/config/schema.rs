//! The config's JSON Schema, which is made from the tables of keys.

use serde_json::{Value, json};

use super::keys::cluster::CLUSTER_KEYS;
use super::keys::container::MOUNT_KEYS;
use super::keys::daemon::DAEMON_KEYS;
use super::keys::hook::HOOK_KEYS;
use super::keys::pod::POD_KEYS;
use super::keys::probe::PROBE_KEYS;
use super::keys::process::PROCESS_KEYS;
use super::keys::socket::SOCKET_KEYS;
use super::syntax::shape::{definition, described, list, map_of, string, table_of};
use super::syntax::table::Key;

pub fn schema() -> Value {
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "dacapo's config",
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "include": described("Other config files and manifests to read, by path or by pattern.", list(string())),
            "expand_env": described(
                "Whether `${NAME}` and `${NAME:-default}` in this file's values expand from the daemon's environment.",
                json!({ "type": "boolean" }),
            ),
            "daemon": described("The daemon's own settings.", table_of(DAEMON_KEYS)),
            "kubernetes": described("What the daemon does on a cluster.", table_of(CLUSTER_KEYS)),
            "defaults": described("The settings that every process starts from.", definition("process")),
            "process": described("The processes, by name.", map_of(definition("process"))),
            "pod": described("Processes that are launched together, by the pod's name.", map_of(table_of(POD_KEYS))),
        },
        "definitions": {
            "process": table_of(PROCESS_KEYS),
            "probe": table_of(PROBE_KEYS),
            "hook": table_of(HOOK_KEYS),
        },
    })
}

/// Returns the path of each key that the manual must list, such as `daemon.listen` or `backoff.max`.
pub fn key_paths() -> Vec<String> {
    fn paths<T>(prefix: &str, keys: &[Key<T>]) -> Vec<String> {
        keys.iter().map(|key| format!("{prefix}{}", key.path)).collect()
    }
    [
        paths("daemon.", DAEMON_KEYS),
        paths("kubernetes.", CLUSTER_KEYS),
        paths("pod.", POD_KEYS),
        paths("", PROCESS_KEYS),
        paths("", PROBE_KEYS),
        paths("", HOOK_KEYS),
        paths("", MOUNT_KEYS),
        paths("", SOCKET_KEYS),
    ]
    .concat()
}
