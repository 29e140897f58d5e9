//! Roughly how much memory one copy of a process's settings takes.
//!
//! [`Exec`] and [`Container`] are taken apart field by field, so a new one does not compile until it is counted.

use std::path::PathBuf;

use super::process::ProcessBuilder;
use crate::config::syntax::budget::STRING;
use crate::spec::{Container, Exec, Handler, Mount, ProcessSpec, Rule, Text, Volume};

/// The settings of a fixed size, and the first node of each of the usual maps, come to about this.
const FIXED: usize = 2048;

/// A fingerprint takes each byte of a volume's files as a JSON number.
const VOLUME_BYTE: usize = 4;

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

    /// Returns the size of each replica.
    pub fn spec_size(&self) -> usize {
        let ProcessSpec { success_codes, rules, tags, log, probes, hooks, after, .. } = &self.spec;
        let rule = |rule: &Rule| {
            size_of::<Rule>() + size_of::<i32>() * (rule.codes.len() + rule.not_codes.len() + rule.signals.len())
        };
        let handlers = probes.values().map(|probe| &probe.handler).chain(hooks.values().map(|hook| &hook.handler));
        FIXED
            + exec(&self.spec.exec)
            + size_of_val(&success_codes[..])
            + rules.iter().map(rule).sum::<usize>()
            + strings(tags)
            + paths(&log.path)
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
        container: settings,
        inherit_env: _,
        umask: _,
        nice: _,
        rlimits: _,
        resources: _,
    } = exec;
    let lease = singleton.as_ref().map(|singleton| &singleton.lease);
    texts(command.iter().chain(env.values()))
        + strings(env.keys().chain(user).chain(group).chain(lease))
        + paths(env_file.iter().chain(dir))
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
        read_only: _,
        no_new_privileges: _,
        non_root: _,
    } = container;
    let mount =
        |mount: &Mount| size_of::<Mount>() + paths([&mount.target]) + texts(&mount.sub_path) + volume(&mount.source);
    strings(image.iter().chain(hostname).chain(&capabilities.add).chain(&capabilities.drop))
        + paths(rootfs)
        + texts(args)
        + size_of_val(&groups[..])
        + mounts.iter().map(mount).sum::<usize>()
}

pub fn volume(volume: &Volume) -> usize {
    match volume {
        Volume::Host(path) | Volume::Typed { path, .. } => paths([path]),
        Volume::Shared { name, .. } => strings([name]),
        Volume::Files { files, .. } => {
            files.iter().map(|file| paths([&file.path]) + STRING + VOLUME_BYTE * file.content.len()).sum()
        }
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
    all.into_iter().map(|text| STRING + text.size()).sum()
}

fn paths<'a>(all: impl IntoIterator<Item = &'a PathBuf>) -> usize {
    all.into_iter().map(|path| STRING + path.as_os_str().len()).sum()
}
