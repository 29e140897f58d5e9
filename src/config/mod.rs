//! Turning files and flags into a validated [`Spec`], or into a report of everything that is wrong with them.

mod assemble;
mod check_keys;
mod cluster_keys;
mod command;
mod container_keys;
mod daemon_keys;
mod descheduler;
mod draft;
pub mod env_file;
mod field;
mod files;
mod flags;
mod host;
mod links;
mod manifest;
mod node;
mod pod;
mod process_keys;
mod report;
mod schema;
pub mod supervisord;
mod table;
mod text;
mod yaml;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::spec::{LogTo, Spec};
use crate::sys::scope::Scope;
use assemble::Assembly;
use draft::Draft;
pub use flags::{MAIN, Setting};
pub use report::{Report, Source};
pub use schema::schema;

/// All that a spec is made from. It is kept as it was read, so that a later controller, even of a later release,
/// makes the same spec whatever has been saved to the files since.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub origin: Origin,
    /// Flags that override `[daemon]`.
    pub daemon_flags: Vec<Setting>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    Files {
        /// Absolute.
        path: PathBuf,
        /// Filled in by [`Input::read`].
        sources: Vec<Source>,
        is_pid_one: bool,
    },
    Command {
        command: Vec<String>,
        settings: Vec<Setting>,
        has_state_dir: bool,
    },
}

/// What a config is read for, which decides how far it is checked against this machine.
#[derive(Clone, Copy, PartialEq)]
pub enum CheckLevel {
    /// Nothing but the text is checked.
    Text,
    /// A daemon is starting. Users and groups are not looked up, because one that is late must not keep the rest down.
    Daemon,
    Run,
    Reload,
    /// Only `check` looks at workloads' paths, because one dead mount would hang a daemon.
    Check,
}

/// There is a spec unless the report has errors.
pub struct Loaded {
    pub spec: Option<Spec>,
    pub report: Report,
    /// The spec has limits that can be enforced only from this scope.
    pub scope: Option<Scope>,
}

impl Input {
    pub fn files(path: PathBuf, is_pid_one: bool) -> Self {
        let path = std::path::absolute(&path).unwrap_or(path);
        Self { origin: Origin::Files { path, sources: Vec::new(), is_pid_one }, daemon_flags: Vec::new() }
    }

    /// Reads the files afresh.
    pub fn read(&mut self) -> Loaded {
        self.read_for(CheckLevel::Text)
    }

    pub fn read_for(&mut self, scrutiny: CheckLevel) -> Loaded {
        let mut report = Report::default();
        let mut documents = Vec::new();
        if let Origin::Files { path, sources, .. } = &mut self.origin {
            documents = files::gather(path, &mut report);
            sources.clone_from(&report.sources);
        }
        self.assemble(&documents, scrutiny, report)
    }

    /// Makes the spec again from what was read before.
    pub fn replay(&self) -> Loaded {
        self.replay_for(CheckLevel::Text)
    }

    pub fn replay_for(&self, scrutiny: CheckLevel) -> Loaded {
        let mut report = Report::default();
        if let Origin::Files { sources, .. } = &self.origin {
            report.sources.clone_from(sources);
        }
        let mut documents = Vec::new();
        for source in 0..report.sources.len() {
            documents.push(files::parse(&report, source, &documents));
        }
        self.assemble(&documents, scrutiny, report)
    }

    fn assemble(&self, documents: &[node::Node], scrutiny: CheckLevel, mut report: Report) -> Loaded {
        let mut defaults = Draft::default();
        if matches!(self.origin, Origin::Files { is_pid_one: true, .. }) {
            // Whoever runs a container looks for its output on stdout.
            defaults.spec.log.to = LogTo::Both;
        }
        let mut assembly = Assembly::from_documents(documents, defaults, &report);
        if let Origin::Command { command, settings, has_state_dir } = &self.origin {
            let main = flags::main_process(command, settings, *has_state_dir, &mut report);
            assembly.kubernetes = main.lease.as_ref().map(|_| Default::default());
            assembly.add(main, &report);
        }
        flags::set_on_daemon(&self.daemon_flags, &mut assembly, &mut report);
        assembly.form_pods(&report);
        assembly.check_cluster(scrutiny, &report);
        let spec = assembly.spec(&report);
        if matches!(scrutiny, CheckLevel::Run | CheckLevel::Reload | CheckLevel::Check) {
            host::check_accounts(&assembly, &report);
        }
        let scope = host::check_resources(&assembly, scrutiny, &report);
        if scrutiny == CheckLevel::Check {
            assembly.drafts.values().for_each(|draft| host::check_paths(draft, &report));
            host::check_runtime(&assembly, &report);
        }
        Loaded { spec: (!report.has_errors()).then_some(spec), report, scope }
    }
}

/// The path of every key that a config can have, such as `daemon.listen` or `backoff.max`.
pub fn key_paths() -> Vec<String> {
    let daemon = daemon_keys::KEYS.iter().map(|key| format!("daemon.{}", key.path));
    let pod = pod::KEYS.iter().map(|key| format!("pod.{}", key.path));
    let inner = check_keys::PROBE_KEYS
        .iter()
        .map(|key| key.path)
        .chain(check_keys::HOOK_KEYS.iter().map(|key| key.path))
        .chain(container_keys::MOUNT_KEYS.iter().map(|key| key.path));
    let cluster = cluster_keys::KEYS.iter().map(|key| format!("kubernetes.{}", key.path));
    daemon
        .chain(cluster)
        .chain(pod)
        .chain(process_keys::KEYS.iter().map(|key| key.path).chain(inner).map(str::to_owned))
        .collect()
}
