//! The keys of `[process.NAME]` and `[defaults]`.

use super::check_keys::read_hook;
use super::draft::{Draft, MOST_PROCESSES};
use super::field::Field;
use super::node::{Node, Value};
use super::report::suggest;
use super::table::{self, Key, keys};
use super::{command, container_keys, pod};
use crate::spec::words::Word;
use crate::spec::{Condition, Exec, HookKind, Limit, Name, ProbeKind, Rlimit, Rule, RuleAction};

pub const KEYS: &[Key<Draft>] = keys! { |draft, field|
    "command" => (draft.spec.exec.command, draft.uses_shell) = (command::read(field)?, false),
    "shell" => (draft.spec.exec.command, draft.uses_shell) = (command::through_shell(field.text()?), true),

    "restart" => draft.spec.restart = field.word()?,
    "success_codes" => draft.spec.success_codes = codes(field)?,
    "rules" => draft.spec.rules = field.list(rule)?,
    "profile" => draft.spec.profile = field.word()?,
    "backoff.first" => draft.spec.backoff.first = field.duration()?,
    "backoff.initial" => draft.spec.backoff.initial = field.duration()?,
    "backoff.factor" => draft.spec.backoff.factor = field.number(1.0..=1e6)?,
    "backoff.max" => draft.spec.backoff.max = field.duration()?,
    "backoff.reset_after" => draft.spec.backoff.reset_after = field.duration()?,
    "backoff.jitter" => draft.spec.backoff.jitter = field.number(0.0..=1.0)?,
    "loop.min_period" => draft.spec.pace.min_period = field.duration()?,
    "loop.max_period" => draft.spec.pace.max_period = Some(field.duration()?),
    "loop.delay" => draft.spec.pace.delay = field.duration()?,
    "flap.crashes" => draft.spec.flap.crashes = field.integer(0..=1_000_000)?,
    "flap.window" => draft.spec.flap.window = field.duration()?,
    "flap.cooldown" => draft.spec.flap.cooldown = field.duration()?,
    "flap.action" => draft.spec.flap.action = field.word()?,
    "max_restarts" => draft.spec.max_restarts = Some(field.count()?),
    "backoff_limit" => draft.spec.backoff_limit = Some(field.count()?),
    "run_once" => draft.spec.run_once = field.boolean()?,
    "essential" => draft.spec.essential = field.boolean()?,
    "quarantine.strikes" => draft.spec.quarantine.strikes = field.count()?,
    "quarantine.window" => draft.spec.quarantine.window = field.positive_duration()?,
    "quarantine.retry" => draft.spec.quarantine.retry = field.duration()?,

    "autostart" => draft.spec.autostart = field.boolean()?,
    "ready_after" => draft.spec.ready_after = field.duration()?,
    "tags" => draft.spec.tags = field.list(|tag| tag.name(tag.text()?))?,
    "replicas" => draft.replicas = Some(field.integer(0..=MOST_PROCESSES as u32)?),

    "dir" => draft.spec.exec.dir = Some(field.path()?),
    "env" => env(&mut draft.spec.exec, field)?,
    "env_file" => draft.spec.exec.env_file = field.list(Field::path)?,
    "inherit_env" => draft.spec.exec.inherit_env = field.boolean()?,
    "user" => draft.spec.exec.user = Some(field.text()?.to_owned()),
    "group" => draft.spec.exec.group = Some(field.text()?.to_owned()),
    "umask" => draft.spec.exec.umask = Some(umask(field)?),
    "nice" => draft.spec.exec.nice = Some(field.integer(-20..=19)?),
    "rlimits" => rlimits(&mut draft.spec.exec, field)?,

    "resources.memory" => draft.spec.exec.resources.memory = Some(memory(field)?),
    "resources.cpu" => draft.spec.exec.resources.cpu = Some(cores(field)?),
    "resources.pids" => draft.spec.exec.resources.pids = Some(field.integer(1..=4_194_304)?),

    "startup_timeout" => draft.spec.startup_timeout = Some(field.positive_duration()?),
    "timeout" => draft.spec.timeout = Some(field.positive_duration()?),
    "max_lifetime" => draft.spec.max_lifetime = Some(field.positive_duration()?),
    "probe.startup" => draft.probes.entry(ProbeKind::Startup).or_default().read(field)?,
    "probe.liveness" => draft.probes.entry(ProbeKind::Liveness).or_default().read(field)?,
    "probe.readiness" => draft.probes.entry(ProbeKind::Readiness).or_default().read(field)?,
    "notify" => draft.spec.notify = field.boolean()?,
    "watchdog" => draft.spec.watchdog = Some(field.positive_duration()?),
    "hooks.post_start" => read_hook(&mut draft.spec.hooks, HookKind::PostStart, field)?,
    "hooks.pre_stop" => read_hook(&mut draft.spec.hooks, HookKind::PreStop, field)?,
    "hooks.on_crash" => read_hook(&mut draft.spec.hooks, HookKind::OnCrash, field)?,
    "hooks.on_flap" => read_hook(&mut draft.spec.hooks, HookKind::OnFlap, field)?,
    "hooks.on_fail" => read_hook(&mut draft.spec.hooks, HookKind::OnFail, field)?,
    "hooks.on_recover" => read_hook(&mut draft.spec.hooks, HookKind::OnRecover, field)?,
    "hooks.timeout" => draft.hook_timeout = Some(field.positive_duration()?),

    "after" => draft.spec.after.extend(after(field)?),
    "schedule.cron" => draft.schedule.cron = Some(pod::cron(field)?),
    "schedule.zone" => draft.schedule.zone = Some(pod::zone(field)?),
    "schedule.overlap" => draft.schedule.overlap = Some(field.word()?),
    "schedule.deadline" => draft.schedule.deadline = Some(field.positive_duration()?),

    "image" => (draft.container.image, draft.container.rootfs) = (Some(container_keys::image(field)?), None),
    "rootfs" => (draft.container.image, draft.container.rootfs) = (None, Some(field.path()?)),
    "args" => draft.container.args = field.list(|word| word.literal("text").map(str::to_owned))?,
    "pull" => draft.spec.pull = field.word()?,
    "mounts" => draft.container.mounts = field.list(container_keys::mount)?,
    "read_only" => draft.container.read_only = field.boolean()?,
    "capabilities.add" => draft.container.capabilities.add = container_keys::capabilities(field)?,
    "capabilities.drop" => draft.container.capabilities.drop = container_keys::capabilities(field)?,
    "stop.signal" => (draft.spec.stop.signal, draft.spec.stop.defers_to_image) = (field.signal()?, false),
    "singleton.lease" => draft.lease = Some(super::cluster_keys::object_name(field)?),
    "singleton.duration" => draft.lease_duration = Some(field.duration()?).filter(|it| it.as_secs() > 0).map(Some).or_else(|| field.expected("a second or more"))?,
    "stop.grace" => draft.spec.stop.grace = field.duration()?,
    "stop.target" => draft.spec.stop.target = field.word()?,

    "log.to" => draft.spec.log.to = field.word()?,
    "log.path" => draft.spec.log.path = Some(field.path()?),
    "log.format" => draft.spec.log.format = field.word()?,
    "log.max_size" => draft.spec.log.max_size = Some(field.size()?).filter(|size| *size > 0).or_else(|| field.expected("a size above zero"))?,
    "log.max_files" => draft.spec.log.max_files = field.integer(1..=1000)?,
    "log.max_rate" => draft.spec.log.max_rate = field.size()?,
};

pub const RULE_KEYS: &[Key<Rule>] = keys! { |rule, field|
    "codes" => rule.codes = some(field, codes(field)?)?,
    "not_codes" => rule.not_codes = codes(field)?,
    "signals" => rule.signals = some(field, field.list(Field::signal)?)?,
    "shorter_than" => rule.shorter_than = Some(field.duration()?),
    "action" => rule.action = field.word()?,
};

fn rule(field: &Field<'_>) -> Option<Rule> {
    field.entries()?;
    let mut rule = Rule::new(RuleAction::Crash);
    match table::read(field, RULE_KEYS, &mut rule).contains_key("action") {
        true => Some(rule),
        false => field
            .fail("a rule needs an action", Some(format!("the actions are {}", RuleAction::spellings().join(", ")))),
    }
}

fn codes(field: &Field<'_>) -> Option<Vec<i32>> {
    field.list(|code| code.integer(0..=255))
}

fn some<T>(field: &Field<'_>, items: Vec<T>) -> Option<Vec<T>> {
    if items.is_empty() { field.fail("an empty list would match no exit", None) } else { Some(items) }
}

fn env(exec: &mut Exec, field: &Field<'_>) -> Option<()> {
    for entry in field.entries()? {
        let variable = field.at(&entry.node);
        if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
            variable.fail::<()>(format_args!("{:?} cannot be the name of a variable", entry.key), None);
        } else if let Some(value) = variable.literal("text") {
            exec.env.insert(entry.key.clone(), value.to_owned());
        }
    }
    Some(())
}

/// A table of names and conditions; or names alone, to be ready.
fn after(field: &Field<'_>) -> Option<Vec<(Name, Condition)>> {
    let Value::Table(entries) = &field.node.value else {
        return field.list(|name| Some((name.text()?.into(), Condition::Ready)));
    };
    Some(entries.iter().filter_map(|entry| Some((entry.key.as_str().into(), field.at(&entry.node).word()?))).collect())
}

fn memory(field: &Field<'_>) -> Option<u64> {
    Some(field.size()?)
        .filter(|bytes| *bytes >= 4096)
        .or_else(|| field.expected(r#"a size with its unit, such as "256MiB""#))
}

/// Such as `1.5`, `"500m"` or `"50%"`.
fn cores(field: &Field<'_>) -> Option<f64> {
    let text = field.text()?;
    let scaled = [("m", 1000.0), ("%", 100.0), ("", 1.0)]
        .into_iter()
        .find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? / scale));
    scaled
        .filter(|cores| (0.001..=65_536.0).contains(cores))
        .or_else(|| field.expected(r#"a number of cores, such as 1.5 or "500m""#))
}

fn umask(field: &Field<'_>) -> Option<u32> {
    let text = field.text()?;
    // Whoever writes a bare 22 means octal, and whoever generates one does not.
    let ambiguous = matches!(field.node.value, Value::Bare(_)) && text.len() > 1 && !text.starts_with('0');
    let mask = u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8)
        .ok()
        .filter(|mask| *mask <= 0o777 && !ambiguous);
    mask.or_else(|| field.expected(r#"an octal mask, such as "022" or 0o022"#))
}

fn rlimits(exec: &mut Exec, field: &Field<'_>) -> Option<()> {
    for entry in field.entries()? {
        let value = field.at(&entry.node);
        match Rlimit::parse(&entry.key) {
            Some(resource) => exec.rlimits.extend(limit(&value).map(|limit| (resource, limit))),
            None => {
                let help = suggest(&entry.key, Rlimit::spellings())
                    .or(Some(format!("the limits are {}", Rlimit::spellings().join(", "))));
                value.fail::<()>(format_args!("unknown limit {:?}", entry.key), help);
            }
        }
    }
    Some(())
}

/// One value for both limits, `"SOFT:HARD"`, `[SOFT, HARD]` or `{ soft = SOFT, hard = HARD }`.
fn limit(field: &Field<'_>) -> Option<Limit> {
    let one = |node: &Node| match field.at(node).literal("a number")?.trim().to_lowercase().as_str() {
        "unlimited" | "infinity" | "-1" => Some(None),
        _ => field.at(node).size().map(Some),
    };
    let part = |text: &str| one(&Node { value: Value::Text(text.to_owned()), at: field.node.at.clone() });
    let (soft, hard) = match (&field.node.value, field.node.get("soft").zip(field.node.get("hard"))) {
        (Value::Table(entries), Some((soft, hard))) if entries.len() == 2 => (one(soft)?, one(hard)?),
        (Value::List(pair), _) if pair.len() == 2 => (one(&pair[0])?, one(&pair[1])?),
        (Value::Text(text) | Value::Bare(text), _) => {
            let (soft, hard) = text.split_once(':').unwrap_or((text, text));
            (part(soft)?, part(hard)?)
        }
        _ => return field.expected(r#"a number, "unlimited" or { soft = N, hard = N }"#),
    };
    match soft.unwrap_or(u64::MAX) > hard.unwrap_or(u64::MAX) {
        true => field.fail("the soft limit is above the hard one", None),
        false => Some(Limit { soft, hard }),
    }
}
