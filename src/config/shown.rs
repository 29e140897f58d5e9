//! The settings of a config as `check --json` shows them, where `expand_env` has put variables in.

use serde_json::Value;

use super::input::{Input, Parsed};
use super::syntax::report::Report;
use super::syntax::table::GivenKeys;
use crate::spec::{Spec, base_name};

/// Returns the spec with its variables as they were written, or `None` if it has none.
pub fn without_variables(spec: &Spec, input: &Input) -> Option<Value> {
    let Parsed { config, report, .. } = input.parse_saved();
    if report.variables.is_empty() {
        return None;
    }
    let mut json = serde_json::to_value(spec).unwrap_or_default();
    conceal(&mut json, &report);
    show_as_written(&mut json["daemon"], &config.daemon_given, &report);
    show_as_written(&mut json["kubernetes"], &config.kubernetes_given, &report);
    for name in spec.processes.keys() {
        if let Some(process) = config.processes.get(base_name(name)) {
            show_as_written(&mut json["processes"][&**name], &process.given, &report);
        }
    }
    for name in spec.pods.keys() {
        if let Some(pod) = config.pods.get(base_name(name)) {
            show_as_written(&mut json["pods"][&**name], &pod.given, &report);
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

/// A single value has the same path in the JSON as its key has in the file.
fn show_as_written(table: &mut Value, given: &GivenKeys, report: &Report) {
    for (key, expansion) in given.iter().filter_map(|(key, place)| Some((key, report.variables.at(place)?))) {
        let value = table.pointer_mut(&format!("/{}", key.replace('.', "/")));
        if let Some(value @ (Value::Bool(_) | Value::Number(_) | Value::String(_))) = value {
            *value = expansion.text().shown().into();
        }
    }
}
