//! A container's probes and lifecycle hooks.

use super::env::Env;
use super::template::Template;
use crate::config::syntax::manifest_field::ManifestField;
use crate::config::syntax::replica::expand_replica;
use crate::spec::{Cadence, Handler, Hook, HookKind, HookList, Probe, ProbeKind, ProcessSpec, Text, duration};

const PROBE: &str = "exec httpGet tcpSocket grpc initialDelaySeconds periodSeconds timeoutSeconds failureThreshold \
    successThreshold terminationGracePeriodSeconds";

pub fn read(container: &ManifestField<'_>, env: &Env, template: &Template<'_>, spec: &mut ProcessSpec) {
    for (kind, key) in [
        (ProbeKind::Startup, "startupProbe"),
        (ProbeKind::Liveness, "livenessProbe"),
        (ProbeKind::Readiness, "readinessProbe"),
    ] {
        let Some(probe) = container.get(key).map(|probe| probe.with_fields(PROBE)) else { continue };
        // A zero means the default.
        let (usual, count) = (Cadence::default(), |key| probe.count(key).filter(|count| *count > 0));
        let seconds = |key| probe.seconds(key).filter(|time| !time.is_zero());
        let cadence = Cadence {
            delay: seconds("initialDelaySeconds").unwrap_or(usual.delay),
            period: seconds("periodSeconds").unwrap_or(usual.period),
            timeout: seconds("timeoutSeconds").unwrap_or(usual.timeout),
            failures: count("failureThreshold").unwrap_or(usual.failures),
            successes: count("successThreshold").unwrap_or(usual.successes),
            grace: seconds("terminationGracePeriodSeconds"),
        };
        let check = handler(&probe, container, template, |word| env.expand(word, template));
        spec.probes.extend(check.map(|check| (kind, Box::new(Probe { handler: check, cadence }))));
    }

    let Some(lifecycle) = container.get("lifecycle").map(|it| it.with_fields("postStart preStop stopSignal")) else {
        return;
    };
    for (kind, key) in [(HookKind::PostStart, "postStart"), (HookKind::PreStop, "preStop")] {
        let check = lifecycle.get(key).and_then(|hook| {
            handler(&hook.with_fields("exec httpGet sleep"), container, template, |word| {
                Some(template.written(word.text()?).into())
            })
        });
        spec.hooks.extend(check.map(|check| (kind, HookList(vec![Hook::new(check, duration::LONGEST)]))));
    }
    if let Some(signal) = lifecycle.get("stopSignal").and_then(|signal| signal.value().signal()) {
        (spec.stop.signal, spec.stop.defers_to_image) = (signal, false);
    }
}

fn handler(
    parent: &ManifestField<'_>,
    container: &ManifestField<'_>,
    template: &Template<'_>,
    expand: impl Fn(&ManifestField<'_>) -> Option<Text>,
) -> Option<Handler> {
    let given = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"].map(|key| parent.get(key).map(|field| (key, field)));
    let Ok([(key, field)]) = <[_; 1]>::try_from(given.into_iter().flatten().collect::<Vec<_>>()) else {
        return parent.fail("it must have one thing to do, such as exec or httpGet");
    };
    Some(match key {
        "exec" => {
            let words = field.clone().with_fields("command").items("command");
            let exec: Vec<Text> = words.iter().filter_map(expand).collect();
            if exec.is_empty() {
                return field.fail("it has no command");
            }
            Handler::Exec { exec }
        }
        "httpGet" => {
            let get = field.with_fields("scheme host port path httpHeaders");
            let scheme = get.choice("scheme", &[("HTTP", "http"), ("HTTPS", "https")]).unwrap_or("http");
            let path = &template.written(get.text_at("path").unwrap_or_default());
            let header = |header: ManifestField<'_>| {
                let header = header.with_fields("name value");
                Some((
                    header.require("name")?.text()?.to_owned(),
                    template.written(header.text_at("value").unwrap_or_default()),
                ))
            };
            let http = format!(
                "{scheme}://{}/{}",
                address(&get, container, template)?,
                path.strip_prefix('/').unwrap_or(path)
            );
            get.value().or_fail(url::Url::parse(&expand_replica(&http, 0)))?;
            Handler::Http { http, headers: get.items("httpHeaders").into_iter().filter_map(header).collect() }
        }
        "tcpSocket" => Handler::Tcp { tcp: address(&field.with_fields("host port"), container, template)? },
        "grpc" => Handler::Grpc {
            service: template.written(field.text_at("service").unwrap_or_default()),
            grpc: address(&field.with_fields("port service"), container, template)?,
        },
        _ => Handler::Sleep { sleep: field.require("seconds").and(field.with_fields("seconds").seconds("seconds"))? },
    })
}

fn address(handler: &ManifestField<'_>, container: &ManifestField<'_>, template: &Template<'_>) -> Option<String> {
    let port = handler.require("port")?;
    let named =
        || container.items("ports").into_iter().find(|it| it.text_at("name") == port.text())?.count("containerPort");
    let number = port.text()?.parse::<u16>().ok().map(u32::from).or_else(named);
    let number = match number {
        Some(number) => number.to_string(),
        None if port.text()?.contains("{replica") => port_of_each_replica(&port, template)?,
        None => return port.fail("it is neither a port nor the name of one of the container's"),
    };
    Some(match handler.text_at("host").filter(|host| !host.is_empty()).unwrap_or("127.0.0.1") {
        host if host.contains(':') => format!("[{host}]:{number}"),
        host => format!("{host}:{number}"),
    })
}

fn port_of_each_replica(port: &ManifestField<'_>, template: &Template<'_>) -> Option<String> {
    let Some(replicas) = template.replicas.filter(|_| template.expands) else {
        return port.fail(r#"{replica} expands only with replicas, and without dacapo/expand: "false""#);
    };
    let text = port.text()?;
    let is_port = |index| expand_replica(text, index).parse::<std::num::NonZeroU16>().is_ok();
    if is_port(0) && is_port(replicas.saturating_sub(1)) {
        Some(text.to_owned())
    } else {
        port.fail("it is not a port from 1 to 65535 for every replica")
    }
}
