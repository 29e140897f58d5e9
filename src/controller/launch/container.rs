//! Preparing a run in a container: its folders, and the plan that the shim follows.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::cgroups::CgroupKind;
use super::context::{Attachment, Context, PreparedRun, RunExtras};
use super::error::StartError;
use super::pod::{PodLaunch, SharedNamespaces};
use super::secrets;
use crate::container::images::{self, Settings};
use crate::container::{self, Addresses, ContainerPlan, Layers, LoggedError, RuntimeMessage, SharedVolumes, shim};
use crate::keeper::protocol::RunId;
use crate::policy::{Core, Start};
use crate::spec::{Container, Exec, HOST_IP, Name, POD_IP, PodNetwork, RunSettings, Signal};
use crate::sys::spawn::Program;

/// All that a container's start has had to wait for.
pub struct Awaited {
    pub on_disk: OnDisk,
    pub attachment: Option<Attachment>,
}

/// What a container's run has on the state directory's disk.
pub struct OnDisk {
    image: Settings,
    layers: Layers,
    folder: PathBuf,
    volumes: PathBuf,
}

/// Finds the image and makes the run's folders on disk, off the controller's thread.
pub async fn prepare_disk(
    context: &Context,
    name: Name,
    container: &Container,
    pod: Option<PodLaunch>,
) -> Result<OnDisk, StartError> {
    let (store, disk) = (context.folders.image_store().to_owned(), context.folders.containers()?.disk.clone());
    let (image, rootfs) = (container.image.clone(), container.rootfs.clone());
    let job = move || {
        let image_name = image.clone();
        let (image, layers) = match image {
            Some(name) => {
                let image = images::find(&store, &name).ok_or(StartError::ImageRemoved(name))?;
                (image.settings, Layers { folder: images::layer_folder(&store), names: image.layers })
            }
            None => (Settings::default(), Layers { folder: rootfs.unwrap_or_default(), names: vec![".".to_owned()] }),
        };
        let folder = disk.make_fresh(&name, None).map_err(cannot)?;
        layers.mark_in_use(image_name.as_deref(), &folder).map_err(cannot)?;
        let volumes = match pod {
            Some(launch) => launch.volumes(&disk).map_err(cannot)?,
            None => folder.join("volumes"),
        };
        Ok(OnDisk { image, layers, folder, volumes })
    };
    context.folders.on_disk(job).await?
}

fn cannot(error: io::Error) -> StartError {
    StartError::CannotMake("container's folders", error)
}

pub fn prepare(
    context: &Context,
    core: &Core,
    Start { name, run, spec, .. }: &Start,
    container: &Container,
    Awaited { on_disk: OnDisk { image, layers, folder: disk, volumes }, attachment }: Awaited,
    mut settings: RunSettings,
    extras: RunExtras,
) -> Result<PreparedRun, StartError> {
    let folders = context.folders.containers()?;
    let bundle = folders.memory.make_fresh(name, None).map_err(cannot)?;
    let (memory, SharedNamespaces { ipc, tmpfs }) = match PodLaunch::of(spec, core) {
        Some(launch) => (launch.volumes(&folders.memory).map_err(cannot)?, launch.namespaces(container, context)?),
        None => (bundle.join("volumes"), SharedNamespaces::default()),
    };
    let (network, addresses) = attachment.map(|it| (it.namespace, it.addresses)).unzip();
    let joined: BTreeMap<_, _> =
        [("ipc", ipc), ("network", network)].into_iter().filter_map(|(kind, fd)| Some((kind, fd?))).collect();
    let shared = SharedVolumes { disk: volumes, memory };
    let cgroup = context.cgroups.prepare_container(name, &context.token);

    let RunExtras { mut variables, pod_dir, notify_socket } = extras;
    variables.extend(pod_dir.as_ref().map(|_| ("DACAPO_POD_DIR", container::POD_DIR.to_owned())));
    variables.extend(notify_socket.as_ref().map(|_| ("NOTIFY_SOCKET", container::NOTIFY_SOCKET.to_owned())));
    let inherited = context.inherited.as_text().filter(|_| settings.inherit_env);
    let fixed = variables.into_iter().map(|(name, value)| (name.to_owned(), value));
    settings.env = inherited.chain(settings.env).chain(fixed).collect();

    let mut plan = ContainerPlan {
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
        state_dir: context.folders.state_dir().map(PathBuf::from),
        joined: joined.keys().map(|kind| ((*kind).to_owned(), bundle.join(format!("{kind}-namespace")))).collect(),
        has_tmpfs_namespace: tmpfs.is_some(),
        addresses,
    };
    fill_in_addresses(&mut plan);
    plan.write(&bundle).map_err(cannot)?;
    let (shim, pid_file) = context.shim(name, &RunId::of_process(name, *run), shim::Task::Run)?;
    Ok(PreparedRun {
        program: Program {
            cgroup: context.cgroups.path(CgroupKind::Container, name),
            nice: plan.settings.nice,
            ..shim
        },
        oom: cgroup.oom,
        pid_file: Some(pid_file),
        stop_signal: plan.image.stop_signal(),
        namespaces: joined.into_values().chain(tmpfs).collect(),
    })
}

fn fill_in_addresses(plan: &mut ContainerPlan) {
    let Some(Addresses { pod, gateway }) = plan.addresses else { return };
    let fill = |text: &str| text.replace(POD_IP, &pod.to_string()).replace(HOST_IP, &gateway.to_string());
    for text in plan.settings.command.iter_mut().chain(plan.settings.env.values_mut()) {
        *text = fill(text);
    }
    for text in &mut plan.container.args {
        text.edit(fill);
    }
}

/// The private network that a process's live run was started on. The config may have changed since.
pub fn network(context: &Context, name: &str) -> Option<PodNetwork> {
    plan_of(context, name)?.container.network
}

fn plan_of(context: &Context, name: &str) -> Option<ContainerPlan> {
    if cfg!(run_only) {
        return None;
    }
    ContainerPlan::read(&context.folders.containers().ok()?.memory.existing(name)?).ok()
}

/// The STOPSIGNAL of the image that a process is running, if it is a container.
pub fn stop_signal(context: &Context, name: &str) -> Option<Signal> {
    plan_of(context, name)?.image.stop_signal()
}

/// What the runtime said when it failed to start a process's container.
pub fn last_error(context: &Context, name: &str, exec: &Exec) -> Option<String> {
    Some(match container::last_error(&context.folders.containers().ok()?.memory.existing(name)?)? {
        LoggedError::Shim(text) if secrets::are_in_sub_paths(exec) => RuntimeMessage(&text).summary(),
        LoggedError::Runtime(text) if secrets::are_in_settings(exec) => RuntimeMessage(&text).summary(),
        LoggedError::Shim(text) | LoggedError::Runtime(text) => text,
    })
}

/// Clears away what a container has left, if the process was one. Its mounts have ended with it.
pub fn clear(context: &Context, name: &str) {
    if let Ok(folders) = context.folders.containers()
        && folders.memory.existing(name).is_some()
    {
        context.folders.discard_for_containers(name);
        context.cgroups.remove_container(name);
    }
}
