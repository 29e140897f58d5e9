//! The keys of `[daemon]`.

use crate::config::syntax::command;
use crate::config::syntax::field::Field;
use crate::config::syntax::shape::{boolean, count, list, number, scalar, string, word};
use crate::config::syntax::table::{Key, keys};
use crate::spec::{Cgroups, DaemonSpec, LogLevel, NetworkMode, OwnLogFormat, Subnet};

pub const DAEMON_KEYS: &[Key<DaemonSpec>] = keys! { |daemon, field|
    /// The `HOST:PORT` on which the daemon serves metrics and status over HTTP.
    "listen": scalar() => daemon.listen = Some(address(field)?),
    /// How many restarts after crashes all processes together may have in a second; 0 is no limit.
    "restart_budget.per_second": number() => daemon.restart_budget.per_second = field.number(0.0..=1e6)?,
    /// How many restarts after crashes may come at once, before the rate applies.
    "restart_budget.burst": count() => daemon.restart_budget.burst = field.integer(1..=1_000_000)?,
    /// How many runs are kept for each process.
    "history": count() => daemon.history = field.integer(1..=1_000_000)?,
    /// Whether runs get cgroups. With `required`, the daemon refuses to start without them.
    "cgroups": word::<Cgroups>() => daemon.cgroups = field.word()?,
    /// The level of dacapo's own log, on stderr.
    "log_level": word::<LogLevel>() => daemon.log_level = field.word()?,
    /// The format of dacapo's own log.
    "log_format": word::<OwnLogFormat>() => daemon.log_format = field.word()?,
    /// The OCI runtime, with any flags. The default is runc, or else crun.
    "runtime": list(string()) => daemon.runtime = command::read_plain(field)?,
    /// Each `HOST:PORT` or subnet of registries that may have any certificate or speak plain HTTP, as those on loopback may.
    "insecure_registries": list(string()) =>
        daemon.insecure_registries = field.list(|host| host.text().map(str::to_owned))?,
    /// Whether a process that always pulls uses the image that is here while its registry is down.
    "allow_stale_images": boolean() => daemon.allow_stale_images = field.boolean()?,
    /// Whether containers may be privileged, share the host's pid or IPC namespace, or propagate mounts.
    "allow_privileged": boolean() => daemon.allow_privileged = field.boolean()?,
    /// The network of the containers and pods that name none.
    "network": word::<NetworkMode>() => daemon.network = field.word()?,
    /// The IPv4 addresses of the private network, from /16 to /28. Pods have the lower half, and Services the upper.
    "subnet": string() => daemon.subnet = field.or_fail(Subnet::parse(field.text()?))?,
    /// The folder of the CNI plugins. The default is `/opt/cni/bin`, `/usr/lib/cni` or `/usr/libexec/cni`.
    "cni_plugins": scalar() => daemon.cni_plugins = Some(field.path()?),
    /// A group that may also use the control socket and read the logs.
    "control_group": scalar() => daemon.control_group = Some(field.text()?.to_owned()),
};

/// Reads `HOST:PORT`, or `:PORT` for every interface.
fn address(field: &Field<'_>) -> Option<String> {
    let text = field.text()?;
    match text.rsplit_once(':').filter(|(host, port)| port.parse::<u16>().is_ok() && !host.contains(['/', ' '])) {
        Some(("", port)) => Some(format!("0.0.0.0:{port}")),
        Some(_) => Some(text.to_owned()),
        None => field.expected(r#"an address and a port, such as "127.0.0.1:9757""#),
    }
}
