//! Expanding a process into its replicas.

use std::path::{Path, PathBuf};

use super::process::ProcessBuilder;
use crate::config::syntax::replica::expand_replica;
use crate::spec::{Container, Name, ProcessSpec, Volume};

impl ProcessBuilder {
    /// Returns the process itself, or each of its replicas.
    pub fn instances(&self) -> impl Iterator<Item = (Name, ProcessSpec)> {
        (0..self.replicas.unwrap_or(1)).map(|index| match self.replicas {
            None => (self.name.as_str().into(), self.spec.clone()),
            Some(_) => (format!("{}:{index}", self.name).into(), replica(&self.spec, index)),
        })
    }
}

fn replica(template: &ProcessSpec, index: u32) -> ProcessSpec {
    let mut spec = template.clone();
    let expand = |text: &str| expand_replica(text, index);
    for probe in spec.probes.values_mut() {
        probe.handler.edit(expand);
    }
    for hook in spec.all_hooks_mut() {
        hook.handler.edit(expand);
    }
    for text in spec.exec.command.iter_mut().chain(spec.exec.env.values_mut()) {
        text.edit(expand);
    }
    for listed in spec.exec.sandbox.read_only.iter_mut().chain(&mut spec.exec.sandbox.writable) {
        listed.path = expand_path(&listed.path, index);
    }
    for folder in &mut spec.clean {
        *folder = expand_path(folder, index);
    }
    if let Some(singleton) = &mut spec.exec.singleton {
        singleton.lease = expand(&singleton.lease);
    }
    if let Some(container) = &mut spec.exec.container {
        expand_container(container, index);
    }
    if let Some(member) = &mut spec.pod {
        member.pod = format!("{}:{index}", member.pod).into();
    }
    spec.exec.pid_file = spec.exec.pid_file.map(|path| expand_path(&path, index));
    // Settings with no path are left alone, so that the replicas go on sharing them.
    if let Some(path) = &spec.log.path {
        spec.log.path = Some(expand_path(path, index));
    }
    if let Some(path) = &spec.log.stderr_path {
        spec.log.stderr_path = Some(expand_path(path, index));
    }
    spec
}

fn expand_container(container: &mut Container, index: u32) {
    let expand = |text: &str| expand_replica(text, index);
    for text in &mut container.args {
        text.edit(expand);
    }
    container.hostname = container.hostname.as_deref().map(expand);
    for mount in &mut container.mounts {
        match &mut mount.source {
            Volume::Host(path) | Volume::Typed { path, .. } => *path = expand_path(path, index),
            Volume::Claim { claim, .. } => *claim = expand(claim),
            Volume::Files { files, .. } => {
                for file in files.iter_mut().filter(|file| file.names_replica) {
                    file.content = expand(&String::from_utf8_lossy(&file.content)).as_bytes().into();
                }
            }
            Volume::Shared { .. } => {}
        }
        if let Some(path) = &mut mount.sub_path {
            path.edit(expand);
        }
    }
}

fn expand_path(path: &Path, index: u32) -> PathBuf {
    expand_replica(&path.to_string_lossy(), index).into()
}
