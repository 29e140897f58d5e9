//! A container's probes and lifecycle hooks.

use super::env::Env;
use super::part::Part;
use crate::spec::{Cadence, Handler, Hook, HookKind, Probe, ProbeKind, ProcessSpec, duration};

const PROBE: &str = "exec httpGet tcpSocket grpc initialDelaySeconds periodSeconds timeoutSeconds failureThreshold \
    successThreshold terminationGracePeriodSeconds";

pub fn read(container: &Part<'_>, env: &Env, spec: &mut ProcessSpec) {
    for (kind, key) in [
        (ProbeKind::Startup, "startupProbe"),
        (ProbeKind::Liveness, "livenessProbe"),
        (ProbeKind::Readiness, "readinessProbe"),
    ] {
        let Some(probe) = container.get(key).map(|probe| probe.with(PROBE)) else { continue };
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
        let check = handler(&probe, container, |word| env.expand(word));
        spec.probes.extend(check.map(|check| (kind, Box::new(Probe { handler: check, cadence }))));
    }

    let Some(lifecycle) = container.get("lifecycle").map(|it| it.with("postStart preStop stopSignal")) else { return };
    for (kind, key) in [(HookKind::PostStart, "postStart"), (HookKind::PreStop, "preStop")] {
        let check =
            lifecycle.get(key).and_then(|hook| handler(&hook.with("exec httpGet sleep"), container, str::to_owned));
        spec.hooks.extend(check.map(|check| (kind, Box::new(Hook { handler: check, timeout: duration::LONGEST }))));
    }
    if let Some(signal) = lifecycle.get("stopSignal").and_then(|signal| signal.field().signal()) {
        (spec.stop.signal, spec.stop.defers_to_image) = (signal, false);
    }
}

fn handler(parent: &Part<'_>, container: &Part<'_>, expand: impl Fn(&str) -> String) -> Option<Handler> {
    let given = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"].map(|key| parent.get(key).map(|part| (key, part)));
    let Ok([(key, part)]) = <[_; 1]>::try_from(given.into_iter().flatten().collect::<Vec<_>>()) else {
        return parent.fail("it must have one thing to do, such as exec or httpGet");
    };
    Some(match key {
        "exec" => {
            let words = part.clone().with("command").items("command");
            let exec: Vec<String> = words.iter().filter_map(|word| word.text().map(&expand)).collect();
            if exec.is_empty() {
                return part.fail("it has no command");
            }
            Handler::Exec { exec }
        }
        "httpGet" => {
            let get = part.with("scheme host port path httpHeaders");
            let scheme = get.choice("scheme", &[("HTTP", "http"), ("HTTPS", "https")]).unwrap_or("http");
            let path = get.text_at("path").unwrap_or_default();
            let header = |header: Part<'_>| {
                let header = header.with("name value");
                Some((
                    header.require("name")?.text()?.to_owned(),
                    header.text_at("value").unwrap_or_default().to_owned(),
                ))
            };
            let http = format!("{scheme}://{}/{}", address(&get, container)?, path.strip_prefix('/').unwrap_or(path));
            get.field().or_fail(url::Url::parse(&http))?;
            Handler::Http { http, headers: get.items("httpHeaders").into_iter().filter_map(header).collect() }
        }
        "tcpSocket" => Handler::Tcp { tcp: address(&part.with("host port"), container)? },
        "grpc" => Handler::Grpc {
            service: part.text_at("service").unwrap_or_default().to_owned(),
            grpc: address(&part.with("port service"), container)?,
        },
        _ => Handler::Sleep { sleep: part.require("seconds").and(part.with("seconds").seconds("seconds"))? },
    })
}

fn address(handler: &Part<'_>, container: &Part<'_>) -> Option<String> {
    let port = handler.require("port")?;
    let named =
        || container.items("ports").into_iter().find(|it| it.text_at("name") == port.text())?.count("containerPort");
    let number = port.text()?.parse::<u16>().ok().map(u32::from).or_else(named);
    let number = number.or_else(|| port.fail("it is neither a port nor the name of one of the container's"))?;
    Some(match handler.text_at("host").filter(|host| !host.is_empty()).unwrap_or("127.0.0.1") {
        host if host.contains(':') => format!("[{host}]:{number}"),
        host => format!("{host}:{number}"),
    })
}
