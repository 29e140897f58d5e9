//! What one launch of a pod owns. Each thing is made for the first member that needs it, and ends with the launch.
//!
//! Folders are found again by the pod's name and the launch's number, and the keeper holds the namespaces.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use super::context::Context;
use super::error::StartError;
use super::folders::{Audience, Folder, Folders};
use super::lookups::Owner;
use super::namespaces::NamespaceKind;
use crate::policy::Core;
use crate::spec::{Container, Name, ProcessSpec, Volume};

#[derive(Clone)]
pub struct PodLaunch {
    pod: Name,
    number: u64,
    has_one_member: bool,
    has_container: bool,
}

/// The launch's namespaces that one container needs.
#[derive(Default)]
pub struct SharedNamespaces {
    pub ipc: Option<OwnedFd>,
    pub tmpfs: Option<OwnedFd>,
}

impl PodLaunch {
    /// The latest launch of a process's pod, if it is in one.
    pub fn of(spec: &ProcessSpec, core: &Core) -> Option<Self> {
        let name = &spec.pod.as_ref()?.pod;
        let pod = core.pod(name)?;
        Some(Self {
            pod: name.clone(),
            number: pod.record.launch,
            has_one_member: pod.spec.members().nth(1).is_none(),
            has_container: pod.spec.has_container,
        })
    }

    /// The directory that is `$DACAPO_POD_DIR`.
    pub fn directory(&self, folders: &Folders, member: Option<Owner>) -> Result<Option<PathBuf>, StartError> {
        let audience = if self.has_container { Audience::Members(member) } else { Audience::WhoeverKnowsItsName };
        match folders.scratch().and_then(|scratch| self.folder_in(scratch, audience)) {
            Ok(directory) => Ok(Some(directory)),
            // A process that is alone in its pod has nobody to share with, and a full disk must not keep it down.
            Err(_) if self.has_one_member => Ok(None),
            Err(error) => Err(StartError::CannotMake("pod's directory", error)),
        }
    }

    /// The folder for the pod's volumes, in one of the containers' two folders.
    pub fn volumes(&self, folder: &Folder) -> io::Result<PathBuf> {
        self.folder_in(folder, Audience::Members(None))
    }

    pub fn namespaces(&self, container: &Container, context: &Context) -> Result<SharedNamespaces, StartError> {
        let shares_ipc = !self.has_one_member && !container.confinement.host_ipc;
        let has_size_limit =
            container.mounts.iter().any(|mount| matches!(mount.source, Volume::Shared { size_limit: Some(_), .. }));
        let get = |is_needed: bool, kind| {
            let fd = is_needed.then(|| context.pod_namespaces.get(&self.pod, self.number, kind));
            fd.transpose().map_err(|error| StartError::CannotMake("pod's namespaces", error))
        };
        Ok(SharedNamespaces {
            ipc: get(shares_ipc, NamespaceKind::Ipc)?,
            tmpfs: get(shares_ipc || has_size_limit, NamespaceKind::Tmpfs)?,
        })
    }

    /// Gives up all that the pod's latest launch owns.
    pub fn end(pod: &str, Context { folders, pod_namespaces, .. }: &Context) {
        pod_namespaces.close(pod);
        let parent = parent_of_launches(pod);
        if let Ok(scratch) = folders.scratch() {
            scratch.discard(&parent);
        }
        folders.discard_for_containers(&parent);
    }

    fn folder_in(&self, folder: &Folder, audience: Audience) -> io::Result<PathBuf> {
        folder.shared(&parent_of_launches(&self.pod), &format!("{}-", self.number), audience)
    }
}

/// No process's name begins with a dot.
fn parent_of_launches(pod: &str) -> String {
    format!(".pod-{pod}")
}
