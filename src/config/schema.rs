//! The config's JSON Schema. Its keys are the readers' own, and their descriptions are the manual's.

use serde_json::{Value, json};

use super::table::Key;
use super::{check_keys, cluster_keys, container_keys, daemon_keys, pod, process_keys};
use crate::spec::words::Word;
use crate::spec::*;

const MANUAL: [&str; 4] = [
    include_str!("../../docs/config.md"),
    include_str!("../../docs/services.md"),
    include_str!("../../docs/containers.md"),
    include_str!("../../docs/cluster.md"),
];

pub fn schema() -> Value {
    let (process, named) = (
        json!({ "$ref": "#/definitions/process" }),
        |each: Value| json!({ "type": "object", "additionalProperties": each }),
    );
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "dacapo's config",
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "include": list(json!({ "type": "string" })),
            "daemon": table(daemon_keys::KEYS),
            "kubernetes": table(cluster_keys::KEYS),
            "defaults": process,
            "process": named(process.clone()),
            "pod": named(table(pod::KEYS)),
        },
        "definitions": { "process": table(process_keys::KEYS), "probe": table(check_keys::PROBE_KEYS), "hook": table(check_keys::HOOK_KEYS) },
    })
}

fn table<T>(keys: &[Key<T>]) -> Value {
    let empty = json!({ "type": "object", "additionalProperties": false, "properties": {} });
    let mut table = empty.clone();
    for Key { path, .. } in keys {
        let leaf = path.split('.').fold(&mut table, |table, name| {
            let inner = &mut table["properties"][name];
            if inner.is_null() {
                *inner = empty.clone();
            }
            inner
        });
        *leaf = shape(path);
        if let Some(description) = description(path) {
            leaf["description"] = json!(description);
        }
    }
    table
}

/// The last cell of the first row that has this key in its first.
fn description(path: &str) -> Option<&'static str> {
    let rows =
        MANUAL.iter().flat_map(|page| page.lines()).filter_map(|line| line.strip_prefix("| ")?.split_once(" | "));
    let mut cells =
        rows.filter(|(keys, _)| keys.contains(&format!("`{path}`"))).filter_map(|(_, rest)| rest.rsplit('|').nth(1));
    cells.next().map(str::trim).filter(|text| !text.is_empty())
}

fn list(item: Value) -> Value {
    json!({ "anyOf": [{ "type": "array", "items": item }, item] })
}

/// The spellings are for completion, and the pattern takes the others that dacapo does.
fn word<W: Word>() -> Value {
    let letters = |word: &str| -> String {
        word.chars()
            .filter(char::is_ascii_alphanumeric)
            .map(|c| format!("[{}{}][-_ ]*", c.to_ascii_lowercase(), c.to_ascii_uppercase()))
            .collect()
    };
    let pattern = W::spellings().into_iter().map(letters).collect::<Vec<_>>().join("|");
    json!({ "anyOf": [{ "enum": W::spellings() }, { "type": "string", "pattern": format!("^({pattern})$") }] })
}

fn shape(path: &str) -> Value {
    let (text, scalar) = (json!({ "type": "string" }), json!({ "type": ["string", "number"] }));
    let any_of = |shapes: &[Value]| json!({ "anyOf": shapes });
    let values = |each: Value| json!({ "type": "object", "additionalProperties": each });
    match (path, path.rsplit('.').next().unwrap_or(path)) {
        ("restart", _) => word::<Restart>(),
        ("profile", _) => word::<Profile>(),
        ("pull", _) => word::<Pull>(),
        ("cgroups", _) => word::<Cgroups>(),
        ("log_level", _) => word::<LogLevel>(),
        ("log_format", _) => word::<OwnLogFormat>(),
        ("log.to", _) => word::<LogTo>(),
        ("log.format", _) => word::<LogFormat>(),
        ("flap.action", _) => word::<FlapAction>(),
        ("action", _) => word::<RuleAction>(),
        ("stop.target", _) => word::<StopTarget>(),
        ("schedule.overlap", _) => word::<Overlap>(),
        ("rules", _) => list(table(process_keys::RULE_KEYS)),
        ("mounts", _) => list(any_of(&[text, table(container_keys::MOUNT_KEYS)])),
        ("after", _) => any_of(&[values(word::<Condition>()), list(text)]),
        ("env" | "headers", _) => values(json!({ "type": ["string", "number", "boolean"] })),
        ("rlimits", _) => json!({ "type": "object", "propertyNames": word::<Rlimit>() }),
        (_, "startup" | "liveness" | "readiness") => json!({ "allOf": [{ "$ref": "#/definitions/probe" }] }),
        (_, kind) if HookKind::parse(kind).is_some() => {
            any_of(&[list(scalar), json!({ "$ref": "#/definitions/hook" })])
        }
        (_, "success_codes" | "codes" | "not_codes") => {
            list(json!({ "type": "integer", "minimum": 0, "maximum": 255 }))
        }
        (_, "command" | "exec" | "args" | "signals") => list(scalar),
        (
            _,
            "tags" | "env_file" | "runtime" | "insecure_registries" | "add" | "drop" | "init" | "sidecars" | "main",
        ) => list(text),
        (
            _,
            "run_once" | "essential" | "autostart" | "inherit_env" | "notify" | "read_only" | "watch_pods" | "failover"
            | "dry_run" | "count_clean",
        ) => json!({ "type": "boolean" }),
        (
            _,
            "history" | "burst" | "crashes" | "max_restarts" | "backoff_limit" | "strikes" | "replicas" | "pids"
            | "failures" | "successes" | "max_files" | "relaunch_after" | "parallelism" | "limit",
        ) => json!({ "type": "integer", "minimum": 0 }),
        (_, "nice" | "factor" | "jitter" | "per_second") => json!({ "type": "number" }),
        // Durations, sizes, signals, paths and names.
        _ => scalar,
    }
}
