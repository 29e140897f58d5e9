//! The keys of `[pod.NAME]`.

use super::schedule;
use crate::config::builder::pod::{PodBuilder, Step};
use crate::config::builder::port::PortBuilder;
use crate::config::builder::process::MAX_PROCESSES;
use crate::config::syntax::field::Field;
use crate::config::syntax::shape::{count, list, scalar, string, word};
use crate::config::syntax::table::{Key, keys};
use crate::spec::{NetworkMode, Overlap, Role};

pub const POD_KEYS: &[Key<PodBuilder>] = keys! { |pod, field|
    /// These processes run first, one at a time, each until it succeeds.
    "init": list(string()) => pod.steps.splice(..0, names(field)?.into_iter().map(|name| Step { name, role: Role::Init })),
    /// These processes start after the init steps, always restart, and stop last.
    "sidecars": list(string()) => pod.steps.extend(names(field)?.into_iter().map(|name| Step { name, role: Role::Sidecar })),
    /// These processes start last, together. When all are finished, the pod is over.
    "main": list(string()) => pod.main = names(field)?,
    /// How many copies of the pod run, as `NAME:0`, `NAME:1` and so on.
    "replicas": count() => pod.replicas = Some(field.integer(0..=MAX_PROCESSES as u32)?),
    /// Whether the members are on the host's network, or share a private one.
    "network": word::<NetworkMode>() => pod.network = Some(field.word()?),
    /// The ports that a private pod publishes, such as `"8080:80"`, `"127.0.0.1:5432:5432"` or `"53:53/udp"`.
    "ports": list(string()) => pod.ports = PortBuilder::read_all(field)?,
    /// The limit on retries after the crashes of all members together.
    "backoff_limit": count() => pod.backoff_limit = Some(field.count()?),
    /// At this many crashes of one member, the whole pod is stopped and launched afresh.
    "relaunch_after": count() => pod.relaunch_after = Some(field.integer(1..=u32::MAX)?),
    /// How many replicas run at a time. With this key, the replicas are one job.
    "parallelism": count() => pod.parallelism = Some(field.integer(1..=u32::MAX)?),
    /// The time limit of the whole job, including its retries.
    "timeout": scalar() => pod.timeout = Some(field.positive_duration()?),
    /// When the job runs: minute, hour, day, month and weekday; a word such as `@daily`; or `@every 90s`.
    "schedule.cron": scalar() => pod.schedule.cron = Some(schedule::cron(field)?),
    /// The IANA name of the schedule's time zone. The default is the host's.
    "schedule.zone": scalar() => pod.schedule.zone = Some(schedule::zone(field)?),
    /// Whether a slot that comes while the last job runs waits for it (`forbid`) or stops it (`replace`).
    "schedule.overlap": word::<Overlap>() => pod.schedule.overlap = Some(field.word()?),
    /// A slot that cannot start within this time is skipped.
    "schedule.deadline": scalar() => pod.schedule.deadline = Some(field.positive_duration()?),
};

fn names(field: &Field<'_>) -> Option<Vec<String>> {
    field.list(|name| name.name(name.text()?))
}
