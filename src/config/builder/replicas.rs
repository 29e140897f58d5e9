//! Expanding a process into its replicas.

use std::path::{Path, PathBuf};

use super::process::ProcessBuilder;
use crate::config::syntax::replica::expand_replica;
use crate::spec::{Container, Handler, Name, ProcessSpec, Volume};

impl ProcessBuilder {
    /// Roughly how much memory one replica's settings take.
    pub fn bytes_per_replica(&self) -> usize {
        let exec = &self.spec.exec;
        let files = self
            .container
            .mounts
            .iter()
            .flat_map(|mount| if let Volume::Files { files, .. } = &mount.source { &files[..] } else { &[] });
        exec.command
            .iter()
            .chain(exec.env.keys())
            .chain(exec.env.values())
            .chain(&self.container.args)
            .map(|text| text.len() + size_of::<String>())
            .chain(files.map(|file| file.content.len()))
            .sum()
    }

    /// Returns the process itself, or each of its replicas.
    pub fn instances(&self) -> Vec<(Name, ProcessSpec)> {
        let Some(replicas) = self.replicas else { return vec![(self.name.as_str().into(), self.spec.clone())] };
        (0..replicas).map(|index| (format!("{}:{index}", self.name).into(), replica(&self.spec, index))).collect()
    }
}

fn replica(template: &ProcessSpec, index: u32) -> ProcessSpec {
    let mut spec = template.clone();
    let probes = spec.probes.values_mut().map(|probe| &mut probe.handler);
    let hooks = spec.hooks.values_mut().map(|hook| &mut hook.handler);
    let handlers = probes.chain(hooks).flat_map(Handler::texts_mut);
    let lease = spec.exec.singleton.as_mut().map(|singleton| &mut singleton.lease);
    for text in spec.exec.command.iter_mut().chain(spec.exec.env.values_mut()).chain(lease).chain(handlers) {
        *text = expand_replica(text, index);
    }
    if let Some(container) = &mut spec.exec.container {
        expand_container(container, index);
    }
    if let Some(member) = &mut spec.pod {
        member.pod = format!("{}:{index}", member.pod).into();
    }
    spec.log.path = spec.log.path.map(|path| expand_path(&path, index));
    spec
}

fn expand_container(container: &mut Container, index: u32) {
    for text in container.args.iter_mut().chain(&mut container.hostname) {
        *text = expand_replica(text, index);
    }
    for mount in &mut container.mounts {
        match &mut mount.source {
            Volume::Host(path) | Volume::Typed { path, .. } => *path = expand_path(path, index),
            Volume::Shared { .. } | Volume::Files { .. } => {}
        }
        if let Some(path) = &mut mount.sub_path {
            *path = expand_path(path, index);
        }
    }
}

fn expand_path(path: &Path, index: u32) -> PathBuf {
    expand_replica(&path.to_string_lossy(), index).into()
}
