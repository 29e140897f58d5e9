//! A container's `config.json`.

mod devices;
pub mod propagation;
pub mod seccomp;

use std::collections::BTreeMap;
use std::path::Path;

use rustix::thread::{CapabilitySet, capability_is_in_bounding_set};
use serde_json::{Value, json};

pub use devices::Devices;

use crate::container::account::Account;
use crate::container::error::ShimError;
use crate::container::plan::ContainerPlan;
use crate::container::runtime::CgroupManager;
use crate::container::volumes::Bind;
use crate::spec::{Confinement, DEFAULT_PATH, Resources, RunSettings, socket_variables};
use crate::sys::cgroup::limits::{CPU_PERIOD_MICROS, quota};

const MASKED_PATHS: [&str; 11] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];
const HOST_SHM: &str = "/dev/shm";

pub fn config(
    plan: &ContainerPlan,
    root: &Path,
    account: &Account,
    binds: &[Bind],
    devices: &Devices,
    cgroup_manager: CgroupManager,
) -> Result<Value, ShimError> {
    let RunSettings {
        command,
        env,
        dir,
        umask,
        rlimits,
        resources: limits,
        sockets,
        // The user and the group have been looked up in the image, as `account`.
        user: _,
        group: _,
        // What the container inherits is in `env` already.
        inherit_env: _,
        // The shim is started with this niceness, and the container inherits it.
        nice: _,
    } = &plan.settings;
    let has_cgroups = cgroup_manager == CgroupManager::Enabled;
    let we_have =
        |number: usize| capability_is_in_bounding_set(CapabilitySet::from_bits_retain(1 << number)) == Ok(true);
    let confinement = &plan.container.confinement;
    let mut changes = plan.container.capabilities.clone();
    changes.add.extend(confinement.privileged.then(|| "ALL".to_owned()));
    let granted = changes.granted(we_have);
    // With no cgroup to forbid devices, making one would be a way out.
    let granted = granted.iter().filter(|name| has_cgroups || confinement.privileged || **name != "MKNOD");
    let capabilities: Vec<String> = granted.map(|name| format!("CAP_{name}")).collect();
    let rlimits = rlimits.iter().map(|(resource, limit)| {
        let name = format!("RLIMIT_{}", resource.to_string().to_uppercase());
        json!({ "type": name, "soft": limit.soft.unwrap_or(u64::MAX), "hard": limit.hard.unwrap_or(u64::MAX) })
    });
    let dir = dir.as_deref().or(plan.image.working_dir.as_ref().map(Path::new)).unwrap_or(Path::new("/"));

    // With a cgroup namespace, a program that sizes itself by /sys/fs/cgroup finds its own limits and not the host's.
    let namespaces = ["pid", "ipc", "uts", "mount"].into_iter().chain(plan.v2_cgroup.as_ref().map(|_| "cgroup"));

    let is_hosts = |kind: &str| (kind == "pid" && confinement.host_pid) || (kind == "ipc" && confinement.host_ipc);
    let namespaces = namespaces.filter(|kind| !is_hosts(kind));
    let own = namespaces.filter(|kind| !plan.joined.contains_key(*kind)).map(|kind| json!({ "type": kind }));
    let joined = plan
        .joined
        .iter()
        .filter(|(kind, _)| !is_hosts(kind))
        .map(|(kind, path)| json!({ "type": kind, "path": path }));

    let mut config = json!({
        "ociVersion": "1.0.2",
        "root": { "path": root, "readonly": plan.container.read_only },
        "process": {
            "args": arguments(command, plan)?,
            "env": environment(env, sockets, plan, account),
            "cwd": Path::new("/").join(dir),
            "user": { "uid": account.uid, "gid": account.gid, "additionalGids": account.groups, "umask": umask.unwrap_or(0o022) },
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
            "rlimits": rlimits.collect::<Vec<_>>(),
            "noNewPrivileges": plan.container.no_new_privileges,
        },
        "mounts": mounts(binds, confinement, cgroup_manager),
        "linux": {
            "namespaces": own.chain(joined).collect::<Vec<_>>(),
            "devices": devices.nodes(),
            "sysctl": confinement.sysctls,
        },
    });
    if !confinement.privileged {
        // The host's /dev/shm has the folder of our bundles, with every container's secrets.
        let bundles = root.ancestors().find(|it| confinement.host_ipc && it.parent() == Some(Path::new(HOST_SHM)));
        config["linux"]["maskedPaths"] =
            json!(MASKED_PATHS.map(Path::new).into_iter().chain(bundles).collect::<Vec<_>>());
        config["linux"]["readonlyPaths"] = json!(READ_ONLY_PATHS);
    }
    if let Some(profile) = &confinement.seccomp {
        config["linux"]["seccomp"] =
            seccomp::filter(profile, &capabilities).map_err(|error| ShimError::Seccomp(error.to_string()))?;
    }
    if let Some(propagation) = propagation::of_root(binds) {
        config["linux"]["rootfsPropagation"] = json!(propagation);
    }
    if let Some(hostname) = &plan.container.hostname {
        config["hostname"] = json!(hostname);
    }
    if has_cgroups {
        let in_v2_tree = |cgroup: &Path| Some(Path::new("/").join(cgroup.strip_prefix("/sys/fs/cgroup").ok()?));
        config["linux"]["cgroupsPath"] =
            json!(plan.v2_cgroup.as_deref().and_then(in_v2_tree).unwrap_or(plan.cgroup.clone()));
        config["linux"]["resources"] = resources(*limits, plan);
        config["linux"]["resources"]["devices"] = json!(devices.rules());
    }
    Ok(config)
}

fn arguments(command: &[String], plan: &ContainerPlan) -> Result<Vec<String>, ShimError> {
    let of_image = |words: &Option<Vec<String>>| words.clone().unwrap_or_default();
    let arguments = match (command, &crate::spec::Text::expose_all(&plan.container.args)[..]) {
        ([], []) => [of_image(&plan.image.entrypoint), of_image(&plan.image.cmd)].concat(),
        ([], args) => [&of_image(&plan.image.entrypoint), args].concat(),
        (command, args) => [command, args].concat(),
    };
    if arguments.is_empty() { Err(ShimError::NoCommand) } else { Ok(arguments) }
}

fn environment(
    configured: &BTreeMap<String, String>,
    sockets: &[String],
    plan: &ContainerPlan,
    account: &Account,
) -> Vec<String> {
    let mut for_sockets = socket_variables(sockets);
    // The main process is the first in its pid namespace, since `host_pid` is refused with sockets.
    for_sockets.extend(sockets.first().map(|_| ("LISTEN_PID", "1".to_owned())));
    let mut env = BTreeMap::from([("PATH", DEFAULT_PATH), ("HOME", &account.home), ("TMPDIR", "/tmp")]);
    env.extend(plan.container.hostname.as_deref().map(|name| ("HOSTNAME", name)));
    env.extend(plan.image.env.iter().flatten().filter_map(|pair| pair.split_once('=')));
    env.extend(configured.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    env.extend(for_sockets.iter().map(|(name, value)| (*name, value.as_str())));
    env.into_iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn mounts(binds: &[Bind], confinement: &Confinement, cgroup_manager: CgroupManager) -> Vec<Value> {
    let has_cgroups = cgroup_manager == CgroupManager::Enabled;
    let usual = [
        ("/proc", "proc", "nosuid,noexec,nodev"),
        ("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
        ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        ("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777,size=65536k"),
        ("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        ("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
        ("/sys/fs/cgroup", "cgroup", "nosuid,noexec,nodev,relatime,ro"),
    ];
    let usual = usual.into_iter().filter(|(_, kind, _)| has_cgroups || *kind != "cgroup").map(|(target, kind, options)| {
        if target == HOST_SHM && confinement.host_ipc {
            // It is not recursive, because our own mounts are below it. crun would make it so for `rprivate`.
            return json!({ "destination": target, "type": "bind", "source": target, "options": ["bind", "private"] });
        }
        let options = options.split(',').filter(|option| *option != "ro" || !confinement.privileged);
        json!({ "destination": target, "type": kind, "source": kind, "options": options.collect::<Vec<_>>() })
    });
    let bind = |Bind { source, target, read_only, propagation }: &Bind| {
        let options = ["rbind", propagation::option(*propagation), if *read_only { "ro" } else { "rw" }];
        json!({ "destination": target, "type": "bind", "source": source, "options": options })
    };
    usual.chain(binds.iter().map(bind)).collect()
}

fn resources(Resources { memory, cpu, pids }: Resources, plan: &ContainerPlan) -> Value {
    let mut resources = json!({});
    if let Some(bytes) = memory {
        resources["memory"] = json!({ "limit": bytes });
        if plan.v2_cgroup.is_some() || Path::new("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes").exists() {
            resources["memory"]["swap"] = json!(bytes);
        }
        if plan.v2_cgroup.is_some() {
            resources["unified"] = json!({ "memory.oom.group": "1" });
        }
    }
    if let Some(cores) = cpu {
        resources["cpu"] = json!({ "quota": quota(cores) as u64, "period": CPU_PERIOD_MICROS as u64 });
    }
    if let Some(count) = pids {
        resources["pids"] = json!({ "limit": count });
    }
    resources
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oom_kill_takes_the_whole_container_on_v2() {
        let limited = Resources { memory: Some(1 << 20), ..Resources::default() };
        let unified =
            |v2_cgroup| resources(limited, &ContainerPlan { v2_cgroup, ..ContainerPlan::default() })["unified"].take();
        assert_eq!(unified(Some("/sys/fs/cgroup/a".into())), json!({ "memory.oom.group": "1" }));
        assert_eq!(unified(None), Value::Null);
    }
}
