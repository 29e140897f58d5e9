//! Preparing a run in a container: its folders, and the plan that the shim follows.

use super::cgroups::CgroupKind;
use super::context::{Context, PreparedRun, RunExtras};
use super::error::StartError;
use super::pod::PodLaunch;
use crate::container::images::{self, Settings};
use crate::container::{self, ContainerPlan, SharedVolumes};
use crate::keeper::protocol::RunId;
use crate::policy::{Core, Start};
use crate::spec::{Container, RunSettings, Signal};
use crate::sys::spawn::Program;

pub fn prepare(
    context: &Context,
    core: &Core,
    Start { name, run, spec, .. }: &Start,
    container: &Container,
    mut settings: RunSettings,
    extras: RunExtras,
) -> Result<PreparedRun, StartError> {
    let store = context.folders.image_store();
    let (image, layers) = match &container.image {
        Some(name) => {
            let image = images::find(store, name).ok_or_else(|| StartError::ImageRemoved(name.clone()))?;
            (image.settings, (images::layer_folder(store), image.layers))
        }
        None => (Settings::default(), (container.rootfs.clone().unwrap_or_default(), vec![".".to_owned()])),
    };
    let cannot = |error| StartError::CannotMake("container's folders", error);
    let folders = context.folders.containers()?;
    let disk = folders.disk.make_fresh(name, None).map_err(cannot)?;
    let bundle = folders.memory.make_fresh(name, None).map_err(cannot)?;
    let shared = match PodLaunch::of(spec, core) {
        Some(launch) => launch.volumes(&context.folders)?,
        None => SharedVolumes { disk: disk.join("volumes"), memory: bundle.join("volumes") },
    };
    let cgroup = context.cgroups.prepare_container(name, &context.token);

    let RunExtras { mut variables, pod_dir, notify_socket } = extras;
    variables.extend(pod_dir.as_ref().map(|_| ("DACAPO_POD_DIR", container::POD_DIR.to_owned())));
    variables.extend(notify_socket.as_ref().map(|_| ("NOTIFY_SOCKET", container::NOTIFY_SOCKET.to_owned())));
    let inherited = context.inherited.as_text().filter(|_| settings.inherit_env);
    let fixed = variables.into_iter().map(|(name, value)| (name.to_owned(), value));
    settings.env = inherited.chain(settings.env).chain(fixed).collect();

    let plan = ContainerPlan {
        runtime: core.spec().daemon.runtime.clone(),
        container: container.clone(),
        image,
        layers,
        disk,
        settings,
        cgroup: cgroup.relative,
        v2_cgroup: cgroup.v2,
        notify_socket,
        pod_dir,
        shared,
    };
    plan.write(&bundle).map_err(cannot)?;
    let (shim, pid_file) = context.shim(name, &RunId::of_process(name, *run), &[])?;
    Ok(PreparedRun {
        program: Program {
            cgroup: context.cgroups.path(CgroupKind::Container, name),
            nice: plan.settings.nice,
            ..shim
        },
        oom: cgroup.oom,
        pid_file: Some(pid_file),
        stop_signal: plan.image.stop_signal(),
    })
}

/// The STOPSIGNAL of the image that a process is running, if it is a container.
pub fn stop_signal(context: &Context, name: &str) -> Option<Signal> {
    ContainerPlan::read(&context.folders.containers().ok()?.memory.existing(name)?).ok()?.image.stop_signal()
}

/// What the runtime said when it failed to start a process's container.
pub fn last_error(context: &Context, name: &str) -> Option<String> {
    container::last_error(&context.folders.containers().ok()?.memory.existing(name)?)
}

/// Clears away what a container has left, if the process was one. Its mounts have ended with it.
pub fn clear(context: &Context, name: &str) {
    if let Ok(folders) = context.folders.containers()
        && folders.memory.existing(name).is_some()
    {
        folders.disk.discard(name);
        folders.memory.discard(name);
        context.cgroups.remove_container(name);
    }
}
