//! A container's variables, and `$(VAR)`.

use std::collections::BTreeMap;

use super::template::Template;
use crate::config::machine;
use crate::config::syntax::manifest_field::ManifestField;

#[derive(Default)]
pub struct Env {
    pub variables: BTreeMap<String, String>,
    /// The values that came from Secrets.
    pub secrets: Vec<String>,
    bytes: usize,
}

/// `$(VAR)` multiplies, and the kernel takes no more than this anyway.
const MAX_BYTES: usize = 8 << 20;

impl Env {
    pub fn read(container: &ManifestField<'_>, template: &Template<'_>) -> Self {
        let mut env = Self::default();
        for source in
            container.items("envFrom").into_iter().map(|source| source.with_fields("prefix configMapRef secretRef"))
        {
            for (kind, key) in [("ConfigMap", "configMapRef"), ("Secret", "secretRef")] {
                let Some(reference) = source.get(key).map(|it| it.with_fields("name optional")) else { continue };
                for (name, bytes) in
                    template.context.data.find(kind, &reference, "name", template.owner.object).into_iter().flatten()
                {
                    let (name, value) = (
                        format!("{}{name}", source.text_at("prefix").unwrap_or_default()),
                        env.decode(kind, bytes, &reference),
                    );
                    env.set(&reference, &name, value);
                }
            }
        }
        if template.owner.is_indexed {
            let index = if template.replicas.is_some() { "{replica}" } else { "0" };
            env.variables.insert("JOB_COMPLETION_INDEX".to_owned(), index.to_owned());
        }
        for variable in container.items("env").into_iter().map(|variable| variable.with_fields("name value valueFrom"))
        {
            let value =
                match (variable.get("value").filter(|value| value.text() != Some("")), variable.get("valueFrom")) {
                    (Some(_), Some(_)) => variable.fail("it has both value and valueFrom"),
                    (_, Some(from)) => env.value_from(from, container, template),
                    (value, None) => Some(env.expand(value.and_then(|value| value.text()).unwrap_or_default())),
                };
            if let Some(name) = variable.require("name").and_then(|name| name.text()) {
                env.set(&variable, name, value);
            }
        }
        env
    }

    fn set(&mut self, at: &ManifestField<'_>, name: &str, value: Option<String>) -> Option<()> {
        self.bytes += value.as_ref()?.len();
        if name.is_empty() || name.contains('=') {
            return at.fail(format_args!("{name:?} cannot be the name of a variable"));
        } else if self.bytes > MAX_BYTES {
            return at.fail("the variables come to more than the limit of 8 MiB");
        }
        self.variables.insert(name.to_owned(), value?);
        Some(())
    }

    fn decode(&mut self, kind: &str, bytes: &[u8], at: &ManifestField<'_>) -> Option<String> {
        let text = str::from_utf8(bytes)
            .ok()
            .filter(|text| !text.contains('\0'))
            .or_else(|| at.fail("a value in it is not text"))?;
        self.secrets.extend((kind == "Secret" && !text.is_empty()).then(|| text.to_owned()));
        Some(text.to_owned())
    }

    fn value_from(
        &mut self,
        from: ManifestField<'_>,
        container: &ManifestField<'_>,
        template: &Template<'_>,
    ) -> Option<String> {
        let from = from.with_fields("configMapKeyRef secretKeyRef fieldRef resourceFieldRef");
        let [(source, reference)] = &from.entries()[..] else { return from.fail("it must have one source") };
        let kind = match *source {
            "fieldRef" => {
                return field_ref(
                    &reference.clone().with_fields("apiVersion fieldPath").require("fieldPath")?,
                    template,
                );
            }
            "resourceFieldRef" => {
                return resource_field_ref(
                    reference.clone().with_fields("containerName resource divisor"),
                    container,
                    template,
                );
            }
            "configMapKeyRef" => "ConfigMap",
            "secretKeyRef" => "Secret",
            _ => return None,
        };
        let reference = reference.clone().with_fields("name key optional");
        let key = reference.require("key")?.text()?;
        match template.context.data.find(kind, &reference, "name", template.owner.object)?.get(key) {
            Some(bytes) => self.decode(kind, bytes, &reference),
            None if reference.flag("optional") == Some(true) => None,
            None => reference.fail(format_args!("that {kind} has no key {key:?}")),
        }
    }

    pub fn expand(&self, text: &str) -> String {
        expand_variables(text, &self.variables)
    }
}

/// Expands `$(NAME)` in one pass. `$$` is `$`, and a name that is not known stays as it is.
pub fn expand_variables(text: &str, variables: &BTreeMap<String, String>) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$').filter(|_| expanded.len() <= MAX_BYTES) {
        expanded += before;
        rest = match after.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
            Some((name, after)) => {
                expanded += &variables.get(name).cloned().unwrap_or_else(|| format!("$({name})"));
                after
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    expanded + rest
}

fn field_ref(path: &ManifestField<'_>, template: &Template<'_>) -> Option<String> {
    let (text, object) = (path.text()?, template.owner.object);
    if let Some((table @ ("metadata.labels" | "metadata.annotations"), key)) =
        text.strip_suffix("']").and_then(|it| it.split_once("['"))
    {
        return Some(template.root.get(table).and_then(|table| table.key(key)?.text()).unwrap_or_default().to_owned());
    }
    Some(match text {
        "metadata.name" => template.pod_name.clone(),
        "metadata.uid" => template.root.text_at(text).unwrap_or(&template.pod_name).to_owned(),
        "metadata.namespace" => object.namespace.unwrap_or("default").to_owned(),
        "spec.serviceAccountName" => template.root.text_at(text).unwrap_or("default").to_owned(),
        "spec.nodeName" => machine::host_name(),
        "status.podIP" | "status.podIPs" | "status.hostIP" | "status.hostIPs" => {
            path.warn("it is 127.0.0.1 here; give a value if others are to reach it");
            "127.0.0.1".to_owned()
        }
        _ => return path.fail(format_args!("{text:?} is not a field that a variable can have")),
    })
}

fn resource_field_ref(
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
        // With no limit it may have all of the node.
        (None, "limits.cpu") => machine::cpu_count() as f64,
        (None, "limits.memory") => machine::memory_bytes(),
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
        let variables = [("A", "$(B)"), ("B", "b")].map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        assert_eq!(
            super::expand_variables("$(A) $(B)$(C) $$(B) $$$$ $B ${B} $(B $", &variables),
            "$(B) b$(C) $(B) $$ $B ${B} $(B $"
        );
    }
}
