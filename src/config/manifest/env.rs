//! A container's variables, and `$(VAR)`.

use std::collections::BTreeMap;

use super::data::DataValue;
use super::template::Template;
use crate::config::syntax::budget;
use crate::config::syntax::manifest_field::ManifestField;
use crate::config::syntax::replica::escape_replica;
use crate::spec::Text;

#[derive(Default)]
pub struct Env {
    pub variables: BTreeMap<String, Text>,
    bytes: usize,
}

/// The kernel takes no more bytes of variables than this for one program.
const MAX_BYTES: usize = 8 << 20;

impl Env {
    pub fn read(container: &ManifestField<'_>, template: &Template<'_>) -> Self {
        let mut env = Self::default();
        for source in
            container.items("envFrom").into_iter().map(|source| source.with_fields("prefix configMapRef secretRef"))
        {
            for (kind, key) in [("ConfigMap", "configMapRef"), ("Secret", "secretRef")] {
                let Some(reference) = source.get(key).map(|it| it.with_fields("name optional")) else { continue };
                let prefix = source.text_at("prefix").unwrap_or_default();
                let values = template.context.data.find(kind, &reference, "name", template.owner.object);
                for (name, value) in values.into_iter().flatten().take_while(|_| !container.report.has_stopped()) {
                    let (name, value) = (format!("{prefix}{name}"), as_text(value, &reference, template));
                    env.set(&reference, &name, value);
                }
            }
        }
        if template.owner.is_indexed {
            let index = if template.replicas.is_some() { "{replica}" } else { "0" };
            env.variables.insert("JOB_COMPLETION_INDEX".to_owned(), index.into());
        }
        for variable in container.items("env").into_iter().map(|variable| variable.with_fields("name value valueFrom"))
        {
            let value =
                match (variable.get("value").filter(|value| value.text() != Some("")), variable.get("valueFrom")) {
                    (Some(_), Some(_)) => variable.fail("it has both value and valueFrom"),
                    (_, Some(from)) => value_from(from, container, template),
                    (Some(value), None) => env.expand(&value, template),
                    (None, None) => Some(Text::default()),
                };
            if let Some(name) = variable.require("name").and_then(|name| name.text()) {
                env.set(&variable, name, value);
            }
        }
        env
    }

    fn set(&mut self, at: &ManifestField<'_>, name: &str, value: Option<Text>) -> Option<()> {
        at.value().charge(budget::STRING + name.len())?;
        self.bytes += value.as_ref()?.expose().len();
        if name.is_empty() || name.contains('=') {
            return at.fail(format_args!("{name:?} cannot be the name of a variable"));
        } else if self.bytes > MAX_BYTES {
            return at.fail("the variables come to more than the limit of 8 MiB");
        }
        self.variables.insert(name.to_owned(), value?);
        Some(())
    }

    pub fn expand(&self, field: &ManifestField<'_>, template: &Template<'_>) -> Option<Text> {
        expand_field(field, &self.variables, template)
    }
}

fn as_text(value: &DataValue, at: &ManifestField<'_>, template: &Template<'_>) -> Option<Text> {
    let mut text = value.text.clone().or_else(|| at.fail("a value in it is not text"))?;
    if template.replicas.is_some() && !(value.expands && template.expands) {
        at.value().charge(text.size())?;
        text.edit(escape_replica);
    }
    Some(text)
}

fn value_from(from: ManifestField<'_>, container: &ManifestField<'_>, template: &Template<'_>) -> Option<Text> {
    let from = from.with_fields("configMapKeyRef secretKeyRef fieldRef resourceFieldRef");
    let [(source, reference)] = &from.entries()[..] else { return from.fail("it must have one source") };
    let kind = match *source {
        "fieldRef" => {
            return field_ref(&reference.clone().with_fields("apiVersion fieldPath").require("fieldPath")?, template);
        }
        "resourceFieldRef" => {
            return resource_field_ref(
                reference.clone().with_fields("containerName resource divisor"),
                container,
                template,
            )
            .map(Text::from);
        }
        "configMapKeyRef" => "ConfigMap",
        "secretKeyRef" => "Secret",
        _ => return None,
    };
    let reference = reference.clone().with_fields("name key optional");
    let key = reference.require("key")?.text()?;
    match template.context.data.find(kind, &reference, "name", template.owner.object)?.get(key) {
        Some(value) => as_text(value, &reference, template),
        None if reference.flag("optional") == Some(true) => None,
        None => reference.fail(format_args!("that {kind} has no key {key:?}")),
    }
}

pub fn expand_field(
    field: &ManifestField<'_>,
    variables: &BTreeMap<String, Text>,
    template: &Template<'_>,
) -> Option<Text> {
    let text = &template.written(field.text()?);
    field.value().charge(budget::LOOKUP * text.matches('$').count())?;
    let mut expanded =
        expand_variables(text, variables, |bytes| field.report.require_room(bytes, Some(&field.node.at)))?;
    expanded.shrink_to_fit();
    field.value().charge(expanded.size())?;
    Some(expanded)
}

/// Expands `$(NAME)` in one pass. `$$` is `$`, and a name that is not known stays as it is.
fn expand_variables(
    text: &str,
    variables: &BTreeMap<String, Text>,
    require_room: impl Fn(usize) -> Option<()>,
) -> Option<Text> {
    let (mut expanded, mut rest) = (Text::default(), text);
    // Without this bound, each `$(` that is never closed would search all the rest.
    let unclosed = text.len() - text.rfind(')').unwrap_or_default();
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        rest = match after
            .strip_prefix('(')
            .filter(|inner| inner.len() >= unclosed)
            .and_then(|inner| inner.split_once(')'))
        {
            Some((name, after)) => {
                match variables.get(name) {
                    Some(value) => {
                        // A string that grows has room for twice its text, and one with a secret is kept twice.
                        require_room(4 * (expanded.size() + value.size()))?;
                        expanded.push(value);
                    }
                    None => expanded.push_str(&format!("$({name})")),
                }
                after
            }
            None => {
                expanded.push_str("$");
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    expanded.push_str(rest);
    Some(expanded)
}

pub fn field_ref(path: &ManifestField<'_>, template: &Template<'_>) -> Option<Text> {
    let (text, object) = (path.text()?, template.owner.object);
    if let Some((table @ ("metadata.labels" | "metadata.annotations"), key)) =
        text.strip_suffix("']").and_then(|it| it.split_once("['"))
    {
        let written = template.root.get(table).and_then(|table| table.key(key)?.text());
        let added = template.added_to(table).into_iter().find(|(added, _)| *added == key);
        return Some(match (written, added) {
            (None, Some((_, value))) => Text::unhashed(value),
            (written, _) => template.written(written.unwrap_or_default()).into(),
        });
    }
    Some(Text::from(match text {
        "metadata.name" => template.pod_name.clone(),
        "metadata.uid" => template.root.text_at(text).unwrap_or(&template.pod_name).to_owned(),
        "metadata.namespace" => object.root.text_at(text).unwrap_or("default").to_owned(),
        "spec.serviceAccountName" => template.root.text_at(text).unwrap_or("default").to_owned(),
        "spec.nodeName" => path.report.machine.host_name.clone(),
        "status.podIP" | "status.podIPs" | "status.hostIP" | "status.hostIPs" => {
            super::network::address(path, template)
        }
        _ => return path.fail(format_args!("{text:?} is not a field that a variable can have")),
    }))
}

pub fn resource_field_ref(
    reference: ManifestField<'_>,
    own: &ManifestField<'_>,
    template: &Template<'_>,
) -> Option<String> {
    let all = template.spec.items("containers").into_iter().chain(template.spec.items("initContainers"));
    let name = reference.text_at("containerName").filter(|name| !name.is_empty()).or(own.text_at("name"));
    let container = all
        .into_iter()
        .find(|it| it.text_at("name") == name)
        .or_else(|| reference.fail("there is no such container"))?;
    let resource = reference.require("resource")?.text()?;
    let given = |path: &str| container.get("resources")?.get(path)?.quantity();
    let amount = match (given(resource).or_else(|| given(&resource.replace("requests.", "limits."))), resource) {
        (Some(amount), _) => amount,
        (None, "requests.cpu" | "requests.memory" | "requests.ephemeral-storage") => 0.0,
        // With no limit, the container may have all of the node.
        (None, "limits.cpu") => own.report.machine.cpu_count as f64,
        (None, "limits.memory") => own.report.machine.memory_bytes as f64,
        (None, _) => return reference.fail(format_args!("it has no {resource}")),
    };
    let divisor =
        reference.get("divisor").and_then(|divisor| divisor.quantity()).filter(|divisor| *divisor > 0.0).unwrap_or(1.0);
    // A tiny amount is taken off before rounding up, so that 0.3 cores in thousandths is 300.
    Some((amount / divisor - 1e-6).ceil().abs().to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn expansion_is_the_kubelets() {
        let variables = [("A", "$(B)"), ("B", "b")].map(|(name, value)| (name.to_owned(), value.into())).into();
        assert_eq!(
            super::expand_variables("$(A) $(B)$(C) $$(B) $$$$ $B ${B} $(B $", &variables, |_| Some(()))
                .unwrap()
                .expose(),
            "$(B) b$(C) $(B) $$ $B ${B} $(B $"
        );
    }
}
