//! The keys of a probe and of a hook.

use std::collections::BTreeMap;

use hyper::header::{HeaderName, HeaderValue};

use super::command;
use super::draft::expand;
use super::field::Field;
use super::node::Value;
use super::table::{self, Key, keys};
use crate::spec::{Cadence, Handler, Hook, HookKind, Probe};

/// A probe while it is being read. `[defaults]` may give its cadence, and a process what to try.
#[derive(Clone, Default)]
pub struct ProbeDraft {
    handler: Option<Handler>,
    /// It has been told what to try, if not in a way that could be read.
    pub has_kind: bool,
    headers: BTreeMap<String, String>,
    service: String,
    pub cadence: Cadence,
}

const KINDS: [&str; 5] = ["exec", "shell", "http", "tcp", "grpc"];

pub const PROBE_KEYS: &[Key<ProbeDraft>] = keys! { |probe, field|
    "exec" => probe.handler = Some(Handler::Exec { exec: command::read(field)? }),
    "shell" => probe.handler = Some(Handler::Exec { exec: command::through_shell(field.text()?) }),
    "http" => probe.handler = Some(Handler::Http { http: url(field)?, headers: BTreeMap::new() }),
    "headers" => probe.headers.extend(headers(field)?),
    "tcp" => probe.handler = Some(Handler::Tcp { tcp: address(field)? }),
    "grpc" => probe.handler = Some(Handler::Grpc { grpc: address(field)?, service: String::new() }),
    "service" => probe.service = field.literal("text")?.trim().to_owned(),
    "delay" => probe.cadence.delay = field.duration()?,
    "period" => probe.cadence.period = field.positive_duration()?,
    "timeout" => probe.cadence.timeout = field.positive_duration()?,
    "failures" => probe.cadence.failures = field.integer(1..=u32::MAX)?,
    "successes" => probe.cadence.successes = field.integer(1..=u32::MAX)?,
    "grace" => probe.cadence.grace = Some(field.duration()?),
};

impl ProbeDraft {
    pub fn read(&mut self, field: &Field<'_>) -> Option<()> {
        let subject = format!("{}: {}", field.subject, field.key);
        field.entries()?;
        let given = table::read(&Field { subject: &subject, ..*field }, PROBE_KEYS, self);
        let kinds: Vec<_> = KINDS.into_iter().filter(|kind| given.contains_key(kind)).collect();
        self.has_kind |= !kinds.is_empty();
        match (&kinds[..], &self.handler) {
            ([first, second, ..], _) => field.fail(format_args!("it has both `{first}` and `{second}`"), None),
            (_, Some(handler)) if given.contains_key("headers") && !matches!(handler, Handler::Http { .. }) => {
                field.fail("`headers` goes with `http`", None)
            }
            (_, Some(handler)) if given.contains_key("service") && !matches!(handler, Handler::Grpc { .. }) => {
                field.fail("`service` goes with `grpc`", None)
            }
            _ => Some(()),
        }
    }

    pub fn finish(self) -> Option<Probe> {
        let handler = match self.handler? {
            Handler::Http { http, .. } => Handler::Http { http, headers: self.headers },
            Handler::Grpc { grpc, .. } => Handler::Grpc { grpc, service: self.service },
            other => other,
        };
        Some(Probe { handler, cadence: self.cadence })
    }
}

fn url(field: &Field<'_>) -> Option<String> {
    let text = field.text()?;
    let is_valid = url::Url::parse(&expand(text, 0)).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    is_valid.then(|| text.to_owned()).or_else(|| field.expected(r#"a URL, such as "http://127.0.0.1:8080/healthz""#))
}

/// `HOST:PORT`, or a port on loopback.
fn address(field: &Field<'_>) -> Option<String> {
    let text = field.text()?;
    let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
    match expand(port, 0).parse::<u16>().is_ok() && !host.contains(['/', ' ']) {
        true => Some(format!("{}:{port}", if host.is_empty() { "127.0.0.1" } else { host })),
        false => field.expected(r#"a port, or an address such as "127.0.0.1:6379""#),
    }
}

fn headers(field: &Field<'_>) -> Option<Vec<(String, String)>> {
    let header = |entry: &super::node::Entry| {
        let value = field.at(&entry.node).literal("text")?;
        match HeaderName::try_from(&entry.key).is_ok() && HeaderValue::from_bytes(value.as_bytes()).is_ok() {
            true => Some((entry.key.clone(), value.to_owned())),
            false => field.at(&entry.node).fail(format_args!("{:?} cannot be sent as a header", entry.key), None),
        }
    };
    Some(field.entries()?.iter().filter_map(header).collect())
}

pub const HOOK_KEYS: &[Key<Hook>] = keys! { |hook, field|
    "command" => hook.handler = Handler::Exec { exec: command::read(field)? },
    "shell" => hook.handler = Handler::Exec { exec: command::through_shell(field.text()?) },
    "timeout" => hook.timeout = field.positive_duration()?,
};

/// A command, or a table of [`HOOK_KEYS`]. Its time limit is zero unless it has one of its own.
pub fn read_hook(hooks: &mut BTreeMap<HookKind, Box<Hook>>, kind: HookKind, field: &Field<'_>) -> Option<()> {
    let nothing = Handler::Exec { exec: Vec::new() };
    let hook =
        hooks.entry(kind).or_insert_with(|| Box::new(Hook { handler: nothing.clone(), timeout: Default::default() }));
    if !matches!(field.node.value, Value::Table(_)) {
        hook.handler = Handler::Exec { exec: command::read(field)? };
        return Some(());
    }
    let subject = format!("{}: {}", field.subject, field.key);
    let given = table::read(&Field { subject: &subject, ..*field }, HOOK_KEYS, hook);
    match (given.contains_key("command"), given.contains_key("shell")) {
        (true, true) => field.fail("it has both `command` and `shell`", None),
        (false, false) if hook.handler == nothing => {
            field.fail("it has nothing to run", Some("add `command` or `shell`".to_owned()))
        }
        _ => Some(()),
    }
}
