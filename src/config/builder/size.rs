//! Roughly how much memory one copy of a process's settings takes, and what each of its instances costs.
//!
//! [`Exec`] and [`Container`] are taken apart field by field, so a new one does not compile until it is counted.

use std::path::PathBuf;

use super::process::ProcessBuilder;
use crate::config::syntax::budget::{LIMIT, STRING};
use crate::spec::{Container, Exec, Handler, Mount, ProcessSpec, Rule, Text, Volume};

/// The settings of a fixed size, and the first node of each of the usual maps, come to about this many bytes.
const FIXED: usize = 2048;

/// A text with `{replica}` in it takes this much in each replica, besides its bytes.
const EXPANDED_TEXT: usize = 80;

impl ProcessBuilder {
    pub fn size(&self) -> usize {
        let unfinished = self.probes.values().map(|probe| {
            probe.handler.as_ref().map_or(0, handler)
                + probe.service.len()
                + strings(probe.headers.keys().chain(probe.headers.values()))
        });
        let cron = self.schedule.cron.as_ref().map(|cron| &cron.text);
        self.spec_size()
            + container(&self.container)
            + unfinished.sum::<usize>()
            + strings(self.lease.iter().chain(cron))
    }

    /// Returns the price of the process, or of each of its replicas. Texts and the files of volumes are shared, but each
    /// instance hashes them for its fingerprint, and hands them to its runs.
    pub fn instance_size(&self) -> usize {
        let ProcessSpec { exec, probes, .. } = &self.spec;
        let hooks = self.spec.all_hooks();
        let mut texts: Vec<&Text> = exec.command.iter().chain(exec.env.values()).collect();
        for handler in probes.values().map(|probe| &probe.handler).chain(hooks.map(|hook| &hook.handler)) {
            if let Handler::Exec { exec } = handler {
                texts.extend(exec);
            }
        }
        let mut file_bytes = 0;
        if let Some(container) = &exec.container {
            texts.extend(&container.args);
            for mount in &container.mounts {
                texts.extend(&mount.sub_path);
                if let Volume::Files { files, .. } = &mount.source {
                    file_bytes += files.iter().map(|file| file.content.len()).sum::<usize>();
                }
            }
        }
        // A file's bytes are the slowest to hash. At a price of 2, the 256 MiB that release 0.1.0 took would not fit.
        let mut size = self.spec_size() + file_bytes + file_bytes / 2;
        let length = |text: &Text| text.shown().len().max(text.expose().len());
        size += texts.iter().map(|text| length(text)).sum::<usize>();
        // The texts are searched only if the budget could hold them, since the search takes time too.
        if self.replicas.is_some() && size <= LIMIT {
            let expanded = texts.iter().filter(|text| text.expose().contains("{replica"));
            size += expanded.map(|text| EXPANDED_TEXT + text.size() - length(text)).sum::<usize>();
        }
        size
    }

    /// Returns the size of a copy of the spec, without the bytes that copies share.
    pub fn spec_size(&self) -> usize {
        let ProcessSpec { success_codes, rules, tags, clean, log, probes, after, .. } = &self.spec;
        let hooks = self.spec.all_hooks();
        let rule = |rule: &Rule| {
            size_of::<Rule>() + size_of::<i32>() * (rule.codes.len() + rule.not_codes.len() + rule.signals.len())
        };
        let handlers = probes.values().map(|probe| &probe.handler).chain(hooks.map(|hook| &hook.handler));
        FIXED
            + exec(&self.spec.exec)
            + self.sockets.iter().map(|socket| socket.size() + self.name.len()).sum::<usize>()
            + size_of_val(&success_codes[..])
            + rules.iter().map(rule).sum::<usize>()
            + strings(tags)
            + paths(clean)
            + paths(&log.path)
            + self.spec.all_hooks().map(size_of_val).sum::<usize>()
            + paths(&log.stderr_path)
            + log.owner.as_ref().map_or(0, String::len)
            + handlers.map(handler).sum::<usize>()
            + after.keys().map(|name| STRING + name.len()).sum::<usize>()
    }
}

fn exec(exec: &Exec) -> usize {
    let Exec {
        command,
        dir,
        env,
        env_file,
        user,
        group,
        singleton,
        sandbox,
        capabilities,
        pid_file,
        container: settings,
        stdin: _,
        tty: _,
        inherit_env: _,
        umask: _,
        nice: _,
        // The sockets are counted as they are written, since only an instance has them here.
        sockets: _,
        rlimits: _,
        resources: _,
    } = exec;
    let lease = singleton.as_ref().map(|singleton| &singleton.lease);
    texts(command.iter().chain(env.values()))
        + strings(env.keys().chain(user).chain(group).chain(lease))
        + paths(env_file.iter().chain(dir).chain(pid_file))
        + paths(sandbox.paths().map(|(_, listed)| &listed.path))
        + strings(capabilities.iter().flat_map(|changes| changes.add.iter().chain(&changes.drop)))
        + settings.as_deref().map_or(0, container)
}

fn container(container: &Container) -> usize {
    let Container {
        image,
        rootfs,
        args,
        mounts,
        capabilities,
        groups,
        hostname,
        confinement,
        network,
        names,
        read_only: _,
        no_new_privileges: _,
        non_root: _,
        termination_log,
        makes_host_paths: _,
    } = container;
    let mount =
        |mount: &Mount| size_of::<Mount>() + paths([&mount.target]) + texts(&mount.sub_path) + volume(&mount.source);
    strings(image.iter().chain(hostname).chain(&capabilities.add).chain(&capabilities.drop))
        + paths(rootfs.iter().chain(termination_log))
        + texts(args)
        + size_of_val(&groups[..])
        + serde_json::to_vec(&(confinement, network, names)).map_or(0, |json| json.len())
        + mounts.iter().map(mount).sum::<usize>()
}

pub fn volume(volume: &Volume) -> usize {
    match volume {
        Volume::Host(path) | Volume::Typed { path, .. } => paths([path]),
        Volume::Shared { name, .. } | Volume::Claim { claim: name, .. } => strings([name]),
        Volume::Files { files, .. } => files.iter().map(|file| paths([&file.path]) + size_of_val(&file.content)).sum(),
    }
}

fn handler(handler: &Handler) -> usize {
    match handler {
        Handler::Exec { exec } => texts(exec),
        Handler::Http { http, headers } => strings(headers.keys().chain(headers.values()).chain([http])),
        Handler::Tcp { tcp } => strings([tcp]),
        Handler::Grpc { grpc, service } => strings([grpc, service]),
        Handler::Sleep { .. } => 0,
    }
}

fn strings<'a>(all: impl IntoIterator<Item = &'a String>) -> usize {
    all.into_iter().map(|text| STRING + text.len()).sum()
}

fn texts<'a>(all: impl IntoIterator<Item = &'a Text>) -> usize {
    all.into_iter().count() * size_of::<Text>()
}

fn paths<'a>(all: impl IntoIterator<Item = &'a PathBuf>) -> usize {
    all.into_iter().map(|path| STRING + path.as_os_str().len()).sum()
}
