//! The settings of a config as `check --json` shows them, where `expand_env` has put variables in.

use std::collections::BTreeMap;

use serde_json::Value;

use super::input::{Input, Parsed};
use super::syntax::node::{Entry, Node, Value as Toml};
use super::syntax::report::{Place, Report};
use super::syntax::table::GivenKeys;
use super::syntax::variables::Variables;
use crate::spec::{Spec, base_name};

/// These keys hold a `Text`, which shows its variables as they were written.
const ALREADY_CONCEALED: [&str; 4] = ["command", "args", "exec", "env"];

/// Returns the spec with its variables as they were written, or `None` if it has none.
pub fn without_variables(spec: &Spec, input: &Input) -> Option<Value> {
    let Parsed { config, report, .. } = input.parse_saved();
    if report.variables.is_empty() {
        return None;
    }
    // Parsing again has a report of its own, so that it does not run into what the first has spent of the budget.
    let mut again = Report::default();
    again.sources.clone_from(&report.sources);
    let documents: Vec<_> =
        report.variables.sources().into_iter().map(|source| Node::from_toml(&again, source)).collect();
    let mut written = Written { nodes: BTreeMap::new(), variables: &report.variables };
    documents.iter().for_each(|document| written.add_keys_of(document));

    let mut json = serde_json::to_value(spec).unwrap_or_default();
    conceal(&mut json, &report);
    written.show_keys(&mut json["daemon"], &config.daemon_given);
    written.show_keys(&mut json["kubernetes"], &config.kubernetes_given);
    for name in spec.processes.keys() {
        if let Some(process) = config.processes.get(base_name(name)) {
            written.show_keys(&mut json["processes"][&**name], &process.given);
        }
    }
    for name in spec.pods.keys() {
        if let Some(pod) = config.pods.get(base_name(name)).filter(|pod| pod.at.is_some()) {
            written.show_keys(&mut json["pods"][&**name], &pod.given);
        } else if let Some(process) = config.processes.get(base_name(name)) {
            // The schedule of a process is shown in the pod that is made for it.
            written.show_keys(&mut json["pods"][&**name], &process.given);
        }
    }
    Some(json)
}

fn conceal(json: &mut Value, report: &Report) {
    match json {
        Value::String(text) => *text = report.variables.conceal(text),
        Value::Array(items) => items.iter_mut().for_each(|item| conceal(item, report)),
        Value::Object(fields) => fields.values_mut().for_each(|field| conceal(field, report)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// The value of each key in the TOML files before expansion, by where it was written.
struct Written<'a> {
    nodes: BTreeMap<(usize, usize, usize), &'a Node>,
    variables: &'a Variables,
}

impl<'a> Written<'a> {
    fn add_keys_of(&mut self, table: &'a Node) {
        let Toml::Table(entries) = &table.value else { return };
        for Entry { node, .. } in entries {
            self.nodes.insert(position(&node.at), node);
            self.add_keys_of(node);
        }
    }

    /// A value has the same path in the JSON as its key has in the file.
    fn show_keys(&self, table: &mut Value, given: &GivenKeys) {
        for (key, place) in given.iter().filter(|(key, _)| !ALREADY_CONCEALED.contains(key)) {
            let json = table.pointer_mut(&format!("/{}", key.replace('.', "/")));
            if let Some((json, node)) = json.zip(self.nodes.get(&position(place))) {
                self.show(json, node);
            }
        }
    }

    fn show(&self, json: &mut Value, node: &Node) {
        match (&node.value, json) {
            (Toml::Table(entries), Value::Object(fields)) => {
                for entry in entries.iter().filter(|entry| !ALREADY_CONCEALED.contains(&&*entry.key)) {
                    if let Some(field) = fields.get_mut(&entry.key) {
                        self.show(field, &entry.node);
                    }
                }
            }
            // Such a list may have been sorted, so its items cannot be paired.
            (Toml::List(nodes), Value::Array(items))
                if items.iter().all(is_single) && nodes.iter().any(|node| self.variables.at(&node.at).is_some()) =>
            {
                *items = nodes.iter().map(as_written).collect();
            }
            (Toml::List(nodes), Value::Array(items)) => {
                items.iter_mut().zip(nodes).for_each(|(item, node)| self.show(item, node));
            }
            // A list of one may be written or shown without its brackets.
            (Toml::List(nodes), json) if nodes.len() == 1 => self.show(json, &nodes[0]),
            (_, Value::Array(items)) if items.len() == 1 => self.show(&mut items[0], node),
            // One value of `rlimits` sets both limits.
            (Toml::Text(_), Value::Object(limits)) if limits.contains_key("soft") => {
                limits.values_mut().for_each(|limit| self.show(limit, node));
            }
            (Toml::Text(_), json) if is_single(json) && self.variables.at(&node.at).is_some() => {
                *json = as_written(node);
            }
            _ => {}
        }
    }
}

fn position(place: &Place) -> (usize, usize, usize) {
    (place.source, place.span.start, place.span.end)
}

fn is_single(json: &Value) -> bool {
    matches!(json, Value::Bool(_) | Value::Number(_) | Value::String(_))
}

fn as_written(node: &Node) -> Value {
    match &node.value {
        Toml::Text(text) => text.as_str().into(),
        Toml::Bare(text) => text.parse().unwrap_or_else(|_| text.as_str().into()),
        Toml::List(_) | Toml::Table(_) => Value::Null,
    }
}
