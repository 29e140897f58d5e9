//! The namespaces of its pod that a shim has been given, and the tmpfs volumes that the pod's containers share.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use super::plan::ContainerPlan;
use crate::sys::files::mount;
use crate::sys::{descriptors, namespace};

/// No volume's name begins with a dot.
const SHM: &str = ".shm";

pub struct PodTmpfs(Option<OwnedFd>);

/// Mounts each namespace where the plan says, and closes it, because the runtime takes one only by a path.
pub fn take(plan: &ContainerPlan) -> io::Result<PodTmpfs> {
    let mut numbers = 3 + plan.settings.sockets.len() as i32..;
    for (point, number) in plan.joined.values().zip(&mut numbers) {
        mount::bind(descriptors::take_inherited(number)?, point)?;
    }
    Ok(PodTmpfs(plan.has_tmpfs_namespace.then(|| descriptors::take_inherited(numbers.start)).transpose()?))
}

impl PodTmpfs {
    /// Returns the pod's `/dev/shm`, if the container shares IPC with the others.
    pub fn shm(&self, plan: &ContainerPlan) -> io::Result<Option<PathBuf>> {
        if !plan.joined.contains_key("ipc") {
            return Ok(None);
        }
        self.mount(plan, SHM, "mode=1777,size=65536k").map(Some)
    }

    /// Mounts the pod's tmpfs of this name among its volumes in memory, and returns the path.
    pub fn mount(&self, plan: &ContainerPlan, name: &str, options: &str) -> io::Result<PathBuf> {
        let point = plan.shared.memory.join(name);
        fs::create_dir_all(&point)?;
        // A launch that an earlier release began has its files in the folder itself, where other members still use them.
        if let Some(namespace) = &self.0
            && fs::read_dir(&point)?.next().is_none()
        {
            namespace::share_tmpfs(namespace, name, options, &point)?;
        }
        Ok(point)
    }
}
