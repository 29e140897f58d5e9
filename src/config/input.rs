//! What a spec is made from, and the steps that make it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::builder::config::ConfigBuilder;
use super::builder::process::ProcessBuilder;
use super::flags::{self, Setting};
use super::import::procfile;
use super::machine::Machine;
use super::syntax::node::Node;
use super::syntax::report::{Report, Source};
use super::{files, manifest, tables};
use crate::spec::{Kubernetes, LogTo, Spec, is_device};

/// All that a spec is made from. It is kept as it was read, so that a later controller, even of a later release,
/// makes the same spec whatever has been saved to the files since.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub origin: Origin,
    /// Flags that override `[daemon]`.
    pub daemon_flags: Vec<Setting>,
    /// The facts of the machine, which [`Input::read`] fills in. A setup from 0.1.0 has none, and is replayed with the
    /// facts of the moment.
    #[serde(default)]
    pub machine: Option<Machine>,
    /// The daemon is `dacapo up`, which shows all output and starts from no state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_up: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    Files {
        /// The main file's absolute path.
        path: PathBuf,
        /// The text of each file, which [`Input::read`] fills in.
        sources: Vec<Source>,
        is_pid_one: bool,
    },
    Command {
        command: Vec<String>,
        settings: Vec<Setting>,
        has_state_dir: bool,
    },
}

/// Whether the daemon is PID 1, where the default of `log.to` differs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DaemonPid {
    One,
    Other,
}

/// The result of loading a config. It has a spec unless the report has errors.
pub struct Loaded {
    pub spec: Option<Spec>,
    pub report: Report,
}

/// A config whose text has been checked. Further checks may add to its report before it is finished.
pub(crate) struct Parsed {
    /// The settings, with where each was written.
    pub config: ConfigBuilder,
    pub report: Report,
    pub spec: Spec,
}

impl Parsed {
    pub fn finish(self) -> Loaded {
        Loaded { spec: (!self.report.has_errors()).then_some(self.spec), report: self.report }
    }
}

impl Input {
    pub fn new(origin: Origin) -> Self {
        Self { origin, daemon_flags: Vec::new(), machine: None, is_up: false }
    }

    pub fn files(path: PathBuf, pid: DaemonPid) -> Self {
        let path = if files::is_stdin(&path) { path } else { crate::working_dir::absolute(&path).unwrap_or(path) };
        Self::new(Origin::Files { path, sources: Vec::new(), is_pid_one: pid == DaemonPid::One })
    }

    /// Reads the files afresh. Nothing but their text is checked.
    pub fn read(&mut self) -> Loaded {
        self.parse_files().finish()
    }

    /// Whether the two were read from the same files, with the same text in each.
    pub fn has_same_text(&self, other: &Self) -> bool {
        match (&self.origin, &other.origin) {
            (Origin::Files { sources, .. }, Origin::Files { sources: others, .. }) => sources == others,
            (Origin::Command { .. }, _) | (_, Origin::Command { .. }) => false,
        }
    }

    /// Makes the spec again from what was read before.
    pub fn replay(&self) -> Loaded {
        self.parse_saved().finish()
    }

    /// Does the work of [`Input::read`], for a caller that has checks of its own to add.
    pub(crate) fn parse_files(&mut self) -> Parsed {
        let machine = Machine::after(self.machine.as_ref());
        self.machine = Some(machine.clone());
        let mut report = Report::new(machine);
        let mut documents = Vec::new();
        if !cfg!(run_only)
            && let Origin::Files { path, sources, .. } = &mut self.origin
        {
            if !procfile::is_procfile(path) {
                documents = files::read_with_includes(path, &mut report);
            } else if procfile::read(path, &mut report).is_some() {
                documents = files::parse_all(&report);
            }
            sources.clone_from(&report.sources);
        }
        self.build(&documents, report)
    }

    /// Does the work of [`Input::replay`], for a caller that has checks of its own to add.
    pub(crate) fn parse_saved(&self) -> Parsed {
        let mut report = Report::new(self.machine.clone().unwrap_or_else(Machine::now));
        if let Origin::Files { sources, .. } = &self.origin {
            report.sources.clone_from(sources);
        }
        let documents = if cfg!(run_only) { Vec::new() } else { files::parse_all(&report) };
        self.build(&documents, report)
    }

    fn build(&self, documents: &[Node], mut report: Report) -> Parsed {
        let mut defaults = ProcessBuilder::default();
        if matches!(self.origin, Origin::Files { is_pid_one: true, .. }) {
            // Whoever runs a container looks for its output on stdout.
            defaults.spec.log.to = LogTo::Both;
        }
        let mut config = ConfigBuilder::default();
        if !cfg!(run_only) {
            tables::read(documents, &mut defaults, &mut config, &report);
        }
        if let Origin::Command { command, settings, has_state_dir } = &self.origin {
            let main = flags::main_process(command, settings, &mut report);
            if !has_state_dir {
                flags::require_log_path(&main, &report);
            }
            config.kubernetes = main.lease.is_some().then(Kubernetes::default);
            config.add_process(main, &report);
        }
        flags::set_on_daemon(&self.daemon_flags, &mut config, &mut report);
        // What a manifest means depends on the network, which a flag or a TOML file may choose.
        config.choose_networks(&report);
        if !cfg!(run_only) {
            manifest::read(documents, &defaults, &mut config, &report);
        }
        if self.is_up {
            config.processes.values_mut().for_each(show_output);
        }
        config.form_pods(&report);
        config.check_singletons(&report);
        if !cfg!(run_only) {
            config.complete_cluster(&report);
        }
        let spec = config.build(config.order(&report), &report);
        config.check_confinement(&spec, &report);
        config.check_clean(&spec, &report);
        Parsed { config, report, spec }
    }
}

/// Has a process's output shown under its name, as it is written.
fn show_output(process: &mut ProcessBuilder) {
    let log = &mut process.spec.log;
    if matches!(log.to, LogTo::None | LogTo::Inherit) {
        return;
    }
    // A device such as /dev/stdout would show each line again.
    let is_only_shown = log.to == LogTo::Stdout || log.path.take_if(|path| is_device(path)).is_some();
    log.to = if is_only_shown { LogTo::Stdout } else { LogTo::Both };
    process.spec.exec.tty |= !process.is_container() && !process.given.contains_key("tty");
}
