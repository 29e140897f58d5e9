//! The top-level tables of the TOML files.

use super::builder::config::ConfigBuilder;
use super::builder::pod::PodBuilder;
use super::builder::process::{MAX_PROCESSES, ProcessBuilder};
use super::keys::cluster::CLUSTER_KEYS;
use super::keys::daemon::DAEMON_KEYS;
use super::keys::pod::POD_KEYS;
use super::keys::process::{PROCESS_KEYS, read_process_keys};
use super::syntax::expansion;
use super::syntax::field::{Field, shortened};
use super::syntax::node::{Entry, Node, Value};
use super::syntax::report::{Report, suggest};
use super::syntax::table::{self, GivenKeys};

const TOP_LEVEL: [&str; 7] = ["include", expansion::KEY, "daemon", "defaults", "process", "pod", "kubernetes"];
/// Reads the tables of the TOML files into `config`. Each process starts from `defaults`, with `[defaults]` added.
pub fn read(documents: &[Node], defaults: &mut ProcessBuilder, config: &mut ConfigBuilder, report: &Report) {
    let entries = || {
        documents
            .iter()
            .flat_map(|document| if let Value::Table(entries) = &document.value { &entries[..] } else { &[] })
    };
    for Entry { key, key_at, node } in entries().take_while(|_| !report.has_stopped()) {
        let field = |subject| Field { node, report, subject, key };
        match key.as_str() {
            "daemon" => {
                let given = table::read(&field("[daemon]"), DAEMON_KEYS, &mut config.daemon);
                refuse_repeats(&config.daemon_given, &given, report);
                config.daemon_given.extend(given);
            }
            "defaults" => {
                let earlier = defaults.given.clone();
                let given = read_process_keys(defaults, &field("[defaults]"));
                refuse_repeats(&earlier, &given, report);
            }
            "pod" => {
                let pods = field("the config");
                for entry in pods.entries().unwrap_or_default().iter().take_while(|_| !report.has_stopped()) {
                    config.add_pod(read_pod(entry, &pods), report);
                }
            }
            "kubernetes" => {
                let given =
                    table::read(&field("[kubernetes]"), CLUSTER_KEYS, config.kubernetes.get_or_insert_default());
                refuse_repeats(&config.kubernetes_given, &given, report);
                config.kubernetes_given.extend(given);
            }
            "include" | expansion::KEY | "process" => {}
            _ => report.error(
                Some(key_at),
                format!("cannot load the config: unknown key {:?}", shortened(key)),
                top_level_help(key),
            ),
        }
    }
    // Processes come last, because `[defaults]` holds for all the files, whichever has it.
    for Entry { key, node, .. } in entries().filter(|entry| entry.key == "process") {
        let processes = Field { node, report, subject: "the config", key };
        for entry in processes.entries().unwrap_or_default() {
            if config.processes.len() > MAX_PROCESSES || report.has_stopped() {
                break;
            }
            if let Some(process) = read_process(entry, defaults, &processes) {
                config.add_process(process, report);
            }
        }
    }
}

fn read_process(entry: &Entry, defaults: &ProcessBuilder, processes: &Field<'_>) -> Option<ProcessBuilder> {
    let Entry { key: name, key_at, node } = entry;
    check_name(entry, processes);
    if !matches!(node.value, Value::Table(_)) {
        let help = "each process has a table of its own, such as [process.web]".to_owned();
        return processes.at(node).fail(format_args!("{:?} is not a table", shortened(name)), Some(help));
    }
    let mut process = ProcessBuilder { name: name.clone(), at: Some(key_at.clone()), ..defaults.clone() };
    let subject = format!("process {:?}", shortened(name));
    process.own = read_process_keys(&mut process, &Field { node, subject: &subject, key: name, ..*processes });
    if !process.is_container() {
        process.spec.exec.dir.get_or_insert_with(|| processes.report.folder(key_at).to_owned());
    }
    Some(process)
}

fn read_pod(entry: &Entry, pods: &Field<'_>) -> PodBuilder {
    let Entry { key: name, key_at, node } = entry;
    check_name(entry, pods);
    let _ = pods.report.charge(2 * size_of::<PodBuilder>(), Some(key_at));
    let mut pod = PodBuilder { name: name.clone(), at: Some(key_at.clone()), ..PodBuilder::default() };
    let subject = format!("pod {:?}", shortened(name));
    pod.given = table::read(&Field { node, subject: &subject, key: name, ..*pods }, POD_KEYS, &mut pod);
    pod.place_sidecars();
    pod
}

/// Reports an entry whose key is not a valid name.
fn check_name(entry: &Entry, parent: &Field<'_>) {
    let key = Node { value: Value::Text(entry.key.clone()), at: entry.key_at.clone() };
    parent.at(&key).name(&entry.key);
}

fn refuse_repeats(earlier: &GivenKeys, given: &GivenKeys, report: &Report) {
    for (key, place) in given {
        if let Some(first) = earlier.get(key) {
            report.error(
                Some(place),
                format!("cannot load the config: {key} is already set at {}", report.locate(first)),
                None,
            );
        }
    }
}

fn top_level_help(key: &str) -> Option<String> {
    let begins = |path: &str| path.split('.').next() == Some(key);
    Some(if PROCESS_KEYS.iter().any(|known| begins(known.path)) {
        "this key belongs under [process.NAME] or [defaults]".to_owned()
    } else if DAEMON_KEYS.iter().any(|known| begins(known.path)) {
        "this key belongs under [daemon]".to_owned()
    } else {
        suggest(key, TOP_LEVEL).unwrap_or_else(|| format!("the keys here are {}", TOP_LEVEL.join(", ")))
    })
}
