//! Putting the tables of all the files together into one spec.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::daemon_keys;
use super::draft::{Draft, MOST_PROCESSES};
use super::field::{Field, shortened};
use super::node::{Entry, Node, Value};
use super::pod::{self, PodDraft};
use super::process_keys;
use super::report::{Report, suggest};
use super::table::{self, Given};
use crate::spec::{DaemonSpec, Kubernetes, Name, Spec};

const TOP_LEVEL: [&str; 6] = ["include", "daemon", "defaults", "process", "pod", "kubernetes"];
/// Replicas multiply commands and environments, so a small file could otherwise ask for any amount of memory.
const MOST_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Assembly {
    pub daemon: DaemonSpec,
    pub daemon_given: Given,
    pub kubernetes: Option<Kubernetes>,
    pub kubernetes_given: Given,
    pub drafts: BTreeMap<String, Draft>,
    pub pods: BTreeMap<String, PodDraft>,
    pub has_secrets: bool,
}

impl Assembly {
    /// `[daemon]` and `[defaults]` hold for all the files, whichever has them.
    pub fn from_documents(documents: &[Node], mut defaults: Draft, report: &Report) -> Self {
        let entries = || {
            documents
                .iter()
                .flat_map(|document| if let Value::Table(entries) = &document.value { &entries[..] } else { &[] })
        };
        let mut assembly = Self::default();
        for Entry { key, key_at, node } in entries() {
            let field = |subject| Field { node, report, subject, key };
            match key.as_str() {
                "daemon" => {
                    let given = table::read(&field("[daemon]"), daemon_keys::KEYS, &mut assembly.daemon);
                    refuse_repeats(&assembly.daemon_given, &given, report);
                    assembly.daemon_given.extend(given);
                }
                "defaults" => refuse_repeats(&defaults.given.clone(), &defaults.read(&field("[defaults]")), report),
                "pod" => {
                    let pods = field("the config");
                    pods.entries().unwrap_or_default().iter().for_each(|entry| assembly.read_pod(entry, &pods));
                }
                "kubernetes" => {
                    let given = table::read(
                        &field("[kubernetes]"),
                        super::cluster_keys::KEYS,
                        assembly.kubernetes.get_or_insert_default(),
                    );
                    refuse_repeats(&assembly.kubernetes_given, &given, report);
                    assembly.kubernetes_given.extend(given);
                }
                "include" | "process" => {}
                _ => report.error(
                    Some(key_at),
                    format!("cannot load the config: unknown key {:?}", shortened(key)),
                    top_level_help(key),
                ),
            }
        }
        for Entry { key, node, .. } in entries().filter(|entry| entry.key == "process") {
            let processes = Field { node, report, subject: "the config", key };
            for entry in processes.entries().unwrap_or_default() {
                if assembly.drafts.len() > MOST_PROCESSES {
                    break;
                }
                assembly.read_process(entry, &defaults, &processes);
            }
        }
        super::manifest::read(documents, &defaults, &mut assembly, report);
        assembly
    }

    fn read_process(&mut self, Entry { key: name, key_at, node }: &Entry, defaults: &Draft, processes: &Field<'_>) {
        let report = processes.report;
        processes.at(&Node { value: Value::Text(name.clone()), at: key_at.clone() }).name(name);
        if !matches!(node.value, Value::Table(_)) {
            let help = "each process has a table of its own, such as [process.web]".to_owned();
            processes.at(node).fail::<()>(format_args!("{:?} is not a table", shortened(name)), Some(help));
            return;
        }
        let mut draft = Draft { name: name.clone(), at: Some(key_at.clone()), ..defaults.clone() };
        draft.own = draft.read(&Field { node, report, subject: &format!("process {:?}", shortened(name)), key: name });
        if !draft.is_container() {
            draft.spec.exec.dir.get_or_insert_with(|| report.folder(key_at).to_owned());
        }
        self.add(draft, report);
    }

    fn read_pod(&mut self, Entry { key: name, key_at, node }: &Entry, pods: &Field<'_>) {
        pods.at(&Node { value: Value::Text(name.clone()), at: key_at.clone() }).name(name);
        let mut draft = PodDraft { name: name.clone(), at: Some(key_at.clone()), ..PodDraft::default() };
        let subject = format!("pod {:?}", shortened(name));
        draft.given = table::read(&Field { node, subject: &subject, key: name, ..*pods }, pod::KEYS, &mut draft);
        draft.place_sidecars();
        self.add_pod(draft, pods.report);
    }

    pub fn add_pod(&mut self, draft: PodDraft, report: &Report) {
        match self.pods.get(&draft.name).and_then(|earlier| earlier.at.as_ref()) {
            Some(earlier) => {
                draft.error(report, "", &format!("it is already defined at {}", report.locate(earlier)), None)
            }
            None => drop(self.pods.insert(draft.name.clone(), draft)),
        }
    }

    pub fn add(&mut self, mut draft: Draft, report: &Report) {
        draft.complete(report);
        match self.drafts.get(&draft.name).and_then(|earlier| earlier.at.as_ref()) {
            Some(earlier) => {
                draft.error(report, "", &format!("it is already defined at {}", report.locate(earlier)), None)
            }
            None => drop(self.drafts.insert(draft.name.clone(), draft)),
        }
    }

    pub fn spec(&self, report: &Report) -> Spec {
        let mut spec = Spec {
            daemon: self.daemon.clone(),
            kubernetes: self.kubernetes.clone(),
            order: Arc::new(self.order(report)),
            has_secrets: self.has_secrets,
            ..Spec::default()
        };
        let mut bytes = 0;
        let mut log_writers: BTreeMap<Box<Path>, Name> = BTreeMap::new();
        for draft in self.drafts.values() {
            let count = draft.replicas.unwrap_or(1) as usize;
            bytes += count * draft.bytes();
            if spec.processes.len() + count > MOST_PROCESSES {
                draft.error(report, "replicas", "the config has more than the limit of 10,000 processes", None);
                break;
            }
            if bytes > MOST_BYTES {
                draft.error(
                    report,
                    "replicas",
                    "the commands and environments come to more than the limit of 256 MiB",
                    None,
                );
                break;
            }
            for (name, process) in draft.instances() {
                let log_file = process
                    .log
                    .path
                    .as_deref()
                    .filter(|path| process.log.to.has_file() && !crate::spec::is_device(path));
                if let Some(other) = log_file.and_then(|path| log_writers.insert(path.into(), name.clone())) {
                    let cause = format!("its log.path is also that of {:?}", crate::spec::split_replica(&other).0);
                    draft.error(
                        report,
                        "log.path",
                        &cause,
                        Some("each process rotates a file of its own; replicas can use {replica}"),
                    );
                }
                spec.processes.insert(name, Arc::new(process));
            }
        }
        if !report.has_errors() {
            spec.pods =
                self.pods.values().flat_map(PodDraft::instances).map(|(name, pod)| (name, Arc::new(pod))).collect();
        }
        spec
    }
}

fn refuse_repeats(earlier: &Given, given: &Given, report: &Report) {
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
    Some(if process_keys::KEYS.iter().any(|known| begins(known.path)) {
        "this key belongs under [process.NAME] or [defaults]".to_owned()
    } else if daemon_keys::KEYS.iter().any(|known| begins(known.path)) {
        "this key belongs under [daemon]".to_owned()
    } else {
        suggest(key, TOP_LEVEL).unwrap_or_else(|| format!("the keys here are {}", TOP_LEVEL.join(", ")))
    })
}
