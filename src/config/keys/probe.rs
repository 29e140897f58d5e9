//! The keys of a probe.

use std::collections::BTreeMap;

use hyper::header::{HeaderName, HeaderValue};

use crate::config::builder::probe::ProbeBuilder;
use crate::config::builder::process::ProcessBuilder;
use crate::config::syntax::command;
use crate::config::syntax::field::Field;
use crate::config::syntax::node::Entry;
use crate::config::syntax::replica::expand_replica;
use crate::config::syntax::shape::{count, list, literal, map_of, scalar};
use crate::config::syntax::table::{self, Key, keys};
use crate::spec::{Handler, ProbeKind};

/// Each of these keys says what a probe tries, so a probe has only one of them.
const HANDLER_KEYS: [&str; 5] = ["exec", "shell", "http", "tcp", "grpc"];

pub const PROBE_KEYS: &[Key<ProbeBuilder>] = keys! { |probe, field|
    /// A command, which passes with exit code 0.
    "exec": list(scalar()) => probe.handler = Some(Handler::Exec { exec: command::read(field)? }),
    /// A script for `/bin/sh -c`, which passes with exit code 0.
    "shell": scalar() => probe.handler = Some(Handler::Exec { exec: command::script(field)? }),
    /// A URL, which passes with a status from 200 to 399.
    "http": scalar() => probe.handler = Some(Handler::Http { http: url(field)?, headers: BTreeMap::new() }),
    /// The headers of the `http` request.
    "headers": map_of(literal()) => probe.headers.extend(headers(field)?),
    /// A port on loopback, or `HOST:PORT`, which passes if it connects.
    "tcp": scalar() => probe.handler = Some(Handler::Tcp { tcp: address(field)? }),
    /// A port on loopback, or `HOST:PORT`, which passes if its `grpc.health.v1` check answers `SERVING`.
    "grpc": scalar() => {
        probe.handler = Some(Handler::Grpc { grpc: address(field.not_in_run_only()?)?, service: String::new() });
    },
    /// The service that the `grpc` check asks about.
    "service": scalar() => probe.service = field.literal("text")?.trim().to_owned(),
    /// The time from the run's start to the first try.
    "delay": scalar() => probe.cadence.delay = field.duration()?,
    /// The time between tries.
    "period": scalar() => probe.cadence.period = field.positive_duration()?,
    /// A try that lasts this long has failed.
    "timeout": scalar() => probe.cadence.timeout = field.positive_duration()?,
    /// How many tries in a row must fail for the probe to fail.
    "failures": count() => probe.cadence.failures = field.integer(1..=u32::MAX)?,
    /// How many tries in a row must pass. Only a readiness probe may need more than one.
    "successes": count() => probe.cadence.successes = field.integer(1..=u32::MAX)?,
    /// The grace period of a run that this probe ends, in place of `stop.grace`.
    "grace": scalar() => probe.cadence.grace = Some(field.duration()?),
};

/// Lays a table of [`PROBE_KEYS`] over what the process has for this kind of probe.
pub fn read_probe(process: &mut ProcessBuilder, kind: ProbeKind, field: &Field<'_>) -> Option<()> {
    let probe = process.probes.entry(kind).or_default();
    let subject = format!("{}: {}", field.subject, field.key);
    field.entries()?;
    let given = table::read(&Field { subject: &subject, ..*field }, PROBE_KEYS, probe);
    let handlers: Vec<_> = HANDLER_KEYS.into_iter().filter(|key| given.contains_key(key)).collect();
    probe.has_handler_key |= !handlers.is_empty();
    if let [first, second, ..] = handlers[..] {
        return field.fail(format_args!("it has both `{first}` and `{second}`"), None);
    }
    let Some(handler) = &probe.handler else { return Some(()) };
    if given.contains_key("headers") && !matches!(handler, Handler::Http { .. }) {
        return field.fail("`headers` goes with `http`", None);
    }
    if given.contains_key("service") && !matches!(handler, Handler::Grpc { .. }) {
        return field.fail("`service` goes with `grpc`", None);
    }
    Some(())
}

fn url(field: &Field<'_>) -> Option<String> {
    let text = field.not_in_run_only()?.text()?;
    let is_valid = url::Url::parse(&expand_replica(text, 0)).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    is_valid.then(|| text.to_owned()).or_else(|| field.expected(r#"a URL, such as "http://127.0.0.1:8080/healthz""#))
}

/// Reads `HOST:PORT`, or a port on loopback.
fn address(field: &Field<'_>) -> Option<String> {
    let text = field.text()?;
    let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
    if expand_replica(port, 0).parse::<u16>().is_ok() && !host.contains(['/', ' ']) {
        Some(format!("{host}:{port}"))
    } else {
        field.expected(r#"a port, or an address such as "127.0.0.1:6379""#)
    }
}

fn headers(field: &Field<'_>) -> Option<Vec<(String, String)>> {
    let header = |entry: &Entry| {
        let value = field.at(&entry.node).literal("text")?;
        if HeaderName::try_from(&entry.key).is_ok() && HeaderValue::from_bytes(value.as_bytes()).is_ok() {
            Some((entry.key.clone(), value.to_owned()))
        } else {
            field.at(&entry.node).fail(format_args!("{:?} cannot be sent as a header", entry.key), None)
        }
    };
    Some(field.entries()?.iter().filter_map(header).collect())
}
