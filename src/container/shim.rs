//! The keeper's child that makes a container's root, and then becomes the runtime.
//!
//! The runtime exits once the container is running, and the keeper adopts that. So no process stands between them.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::error::{Cannot, ShimError};
use super::plan::ContainerPlan;
use super::runtime::{self, Runtime};
use super::{account, oci, volumes};
use crate::safe_path::{Access, Place};
use crate::sys::cgroup;
use crate::sys::cgroup::limits::{Limit, Version};
use crate::sys::files::folder::OwnFolder;
use crate::sys::files::mount;
use crate::sys::process::own;

/// The hidden command that runs [`enter`].
pub const COMMAND: &str = "enter-container";

/// Starts the bundle's container; or, if there is a `command`, that inside it. Returns only why it could not.
pub fn enter(bundle: &Path, pid_file: &Path, command: &[String]) -> String {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let Err(error) = attempt(bundle, pid_file, command);
    let cause = error.to_string();
    if command.is_empty() {
        runtime::log_error(bundle, &cause);
    }
    cause
}

fn attempt(bundle: &Path, pid_file: &Path, command: &[String]) -> Result<Infallible, ShimError> {
    let plan = ContainerPlan::read(bundle).cannot("read the container's plan")?;
    mount::go_private().cannot("make a mount namespace, which takes root")?;
    let runtime = Runtime::new(&plan, bundle)?;
    if !command.is_empty() {
        return runtime.exec(bundle, pid_file, command);
    }

    let root = bundle.join("root");
    let (layer_folder, _) = &plan.layers;
    mount_root(&plan, &root).cannot(format_args!(
        "mount an overlay of {} in {}",
        layer_folder.display(),
        plan.disk.display()
    ))?;
    if fs::create_dir(root.join("tmp")).is_ok() {
        fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777)).cannot("make its /tmp")?;
    }
    let account = account::resolve(&plan, &root)?;
    let binds = volumes::prepare(&plan, bundle, &account)?;
    let config = oci::config(&plan, &root, &account, &binds, runtime.has_cgroups)?;
    fs::write(bundle.join(runtime::CONFIG_FILE), config.to_string()).cannot("write its config.json")?;

    if let Some(cgroup) = &plan.v2_cgroup {
        // A v2 cgroup that shares out controllers may hold no process.
        cgroup::join(&cgroup.with_file_name("runtime"), own::pid()).cannot("make its cgroup")?;
    }
    let crate::spec::Resources { memory, cpu, pids } = plan.settings.resources;

    for limit in Limit::each(memory, cpu, pids).filter(|_| !runtime.has_cgroups) {
        let cgroup = cgroup::own(Some(limit.controller())).ok_or(ShimError::NoCgroup)?.join(&plan.cgroup);
        limit
            .impose(&cgroup, Version::V1)
            .and_then(|_| cgroup::join(&cgroup, own::pid()))
            .cannot(format_args!("enforce resources.{}", limit.controller()))?;
    }
    runtime.run(bundle, pid_file)
}

/// The runtime is given a path in the bundle, which nobody else can change between our checks and its mounts.
fn mount_root(plan: &ContainerPlan, point: &Path) -> io::Result<()> {
    let (layer_folder, layer_names) = &plan.layers;
    let layers = match plan.container.image {
        Some(_) => OwnFolder::open(layer_folder)?.as_fd().try_clone_to_owned()?,
        None => Place::find(layer_folder)?.pin(Access::Read)?.try_clone_to_owned()?,
    };
    let disk = OwnFolder::open(&plan.disk)?;
    mount::overlay(&mount::path_of(&layers), layer_names, &mount::path_of(&disk))?;
    mount::bind(disk.folder("root")?, point)
}
