//! Settings that are given on the command line. They go through the same keys as a file's, and fail as clearly.

use serde::{Deserialize, Serialize};

use super::builder::config::ConfigBuilder;
use super::builder::process::ProcessBuilder;
use super::keys::daemon::DAEMON_KEYS;
use super::keys::process::read_process_keys;
use super::syntax::field::Field;
use super::syntax::node::{Entry, Node, Value};
use super::syntax::report::{Place, Report, Source};
use super::syntax::table;
use crate::spec::LogTo;

/// The name of `dacapo run`'s one process.
pub const MAIN: &str = "main";

/// A flag, as the `KEY=VALUE` that it stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub flag: String,
    pub assignment: String,
}

impl Setting {
    pub fn new(flag: &str, key: &str, value: &str) -> Self {
        Self { flag: flag.to_owned(), assignment: format!("{key}={value}") }
    }

    /// The value is text, even if it looks like a list or has quotes around it.
    pub fn text(flag: &str, key: &str, value: &str) -> Self {
        // A string in JSON is one in TOML too, but for this character.
        Self::new(flag, key, &serde_json::Value::from(value).to_string().replace('\x7f', "\\u007f"))
    }

    /// Returns a table that holds this one key.
    fn parse(&self, report: &mut Report) -> Option<Node> {
        let source = report.sources.len();
        report.sources.push(Source { path: self.flag.clone().into(), text: self.assignment.clone() });
        let Some((key, _)) = self.assignment.split_once('=') else {
            let place = Place { source, span: 0..self.assignment.len() };
            report.error(Some(&place), format!("cannot read {}: expected KEY=VALUE", self.flag), None);
            return None;
        };
        let at = Place { source, span: 0..key.len() };
        let wrap = |node, key: &str| Node {
            value: Value::Table(vec![Entry { key: key.trim().to_owned(), key_at: at.clone(), node }]),
            at: at.clone(),
        };
        // A variable's name may have dots, and its value is text whatever it looks like.
        if let Some(variable) = key.strip_prefix("env.") {
            let text = Node { value: Value::Text(self.assignment[key.len() + 1..].to_owned()), at: at.clone() };
            return Some(wrap(wrap(text, variable), "env"));
        }
        Some(key.rsplitn(8, '.').fold(Node::from_flag(report, source, key.len() + 1), wrap))
    }
}

/// Builds the one process of `dacapo run`.
pub fn main_process(command: &[String], settings: &[Setting], report: &mut Report) -> ProcessBuilder {
    let mut process = ProcessBuilder { name: MAIN.to_owned(), ..ProcessBuilder::default() };
    process.spec.exec.command = command.iter().map(|word| word.as_str().into()).collect();
    process.spec.essential = true;
    process.spec.log.to = LogTo::Inherit;
    for setting in settings {
        if let Some(node) = setting.parse(report) {
            // Each flag adds to the folders of those before it.
            let earlier = std::mem::take(&mut process.spec.clean);
            let given = read_process_keys(
                &mut process,
                &Field { node: &node, report, subject: "the command line", key: &setting.flag },
            );
            process.own.extend(given);
            process.spec.clean.splice(..0, earlier);
        }
    }
    if let Some(directory) = report.machine.linked_directory.as_ref().filter(|_| !process.is_container()) {
        process.spec.exec.dir.get_or_insert_with(|| directory.clone());
    }
    for key in ["command", "shell"].into_iter().filter(|key| process.given.contains_key(key)) {
        process.error(report, key, "the command is what follows `--`", None);
    }
    if !process.spec.essential || !process.spec.autostart || process.replicas.is_some() {
        let key = ["essential", "autostart", "replicas"]
            .into_iter()
            .find(|key| process.given.contains_key(key))
            .unwrap_or_default();
        process.error(
            report,
            key,
            "`dacapo run` starts exactly one essential command",
            Some("for more, use `dacapo daemon`"),
        );
    }
    process
}

/// Refuses a log file that has no path of its own, for a daemon with no state directory to put it in.
pub fn require_log_path(process: &ProcessBuilder, report: &Report) {
    if process.spec.log.to.has_file() && process.spec.log.path.is_none() {
        process.error(
            report,
            "log.to",
            "there is nowhere to put its log file",
            Some(if cfg!(run_only) {
                "add --set log.path=FILE"
            } else {
                "add --state-dir DIR, or --set log.path=FILE"
            }),
        );
    }
}

pub fn set_on_daemon(settings: &[Setting], config: &mut ConfigBuilder, report: &mut Report) {
    for setting in settings {
        if let Some(node) = setting.parse(report) {
            let field = Field { node: &node, report, subject: "the command line", key: &setting.flag };
            config.daemon_given.extend(table::read(&field, DAEMON_KEYS, &mut config.daemon));
        }
    }
}
