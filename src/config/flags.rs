//! Settings that are given on the command line. They go through the same keys as a file's, and fail as clearly.

use serde::{Deserialize, Serialize};

use super::assemble::Assembly;
use super::draft::Draft;
use super::field::Field;
use super::node::{Entry, Node, Value};
use super::report::{Place, Report, Source};
use super::{daemon_keys, table};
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

    /// A table that holds this one key.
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

/// The one process of `dacapo run`.
pub fn main_process(command: &[String], settings: &[Setting], has_state_dir: bool, report: &mut Report) -> Draft {
    let mut draft = Draft { name: MAIN.to_owned(), ..Draft::default() };
    draft.spec.exec.command = command.to_vec();
    draft.spec.essential = true;
    draft.spec.log.to = LogTo::Inherit;
    for setting in settings {
        if let Some(node) = setting.parse(report) {
            let given = draft.read(&Field { node: &node, report, subject: "the command line", key: &setting.flag });
            draft.own.extend(given);
        }
    }
    for key in ["command", "shell"].into_iter().filter(|key| draft.given.contains_key(key)) {
        draft.error(report, key, "the command is what follows `--`", None);
    }
    if !draft.spec.essential || !draft.spec.autostart || draft.replicas.is_some() {
        let key = ["essential", "autostart", "replicas"]
            .into_iter()
            .find(|key| draft.given.contains_key(key))
            .unwrap_or_default();
        draft.error(
            report,
            key,
            "`dacapo run` starts exactly one essential command",
            Some("for more, use `dacapo daemon`"),
        );
    }
    if draft.spec.log.to.has_file() && draft.spec.log.path.is_none() && !has_state_dir {
        draft.error(
            report,
            "log.to",
            "there is nowhere to put its log file",
            Some("add --state-dir DIR, or --set log.path=FILE"),
        );
    }
    draft
}

pub fn set_on_daemon(settings: &[Setting], assembly: &mut Assembly, report: &mut Report) {
    for setting in settings {
        if let Some(node) = setting.parse(report) {
            let field = Field { node: &node, report, subject: "the command line", key: &setting.flag };
            table::read(&field, daemon_keys::KEYS, &mut assembly.daemon);
        }
    }
}
