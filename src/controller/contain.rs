//! Starting a process as a container, and running commands inside one.

use std::io;
use std::path::{Path, PathBuf};

use super::Controller;
use super::program::Lookups;
use super::scratch::{Scratch, pod_folder};
use crate::container::images::{Images, Settings};
use crate::container::{self, Plan, shim};
use crate::keeper::protocol::{RUN_ID_VARIABLE, RunId};
use crate::policy::{Event, Finding, Start};
use crate::spec::{Container, Exec, Name, Signal};
use crate::sys::limits::{self, OomWatch};
use crate::sys::spawn::Program;
use crate::sys::{cgroup, delegation, describe};

/// What the keeper is to execute for a run.
pub struct Vehicle {
    pub program: Program,
    pub oom: Option<OomWatch>,
    pub pid_file: Option<PathBuf>,
    pub stop_signal: Signal,
}

/// What a run is given besides its settings.
pub struct Provisions {
    pub variables: Vec<(&'static str, String)>,
    pub pod_dir: Option<PathBuf>,
    pub notify_socket: Option<PathBuf>,
}

impl Controller {
    fn container_folders(&self) -> Result<&[Scratch; 2], String> {
        self.container_folders.as_ref().ok_or_else(|| "no temporary directory can be written".to_owned())
    }

    /// With no state directory, images last as long as the daemon.
    pub(super) fn images_dir(&self) -> PathBuf {
        let setup = &self.setup;
        setup
            .state_dir
            .clone()
            .or_else(|| setup.footprint.scratch.as_ref().map(|dir| dir.join(".state")))
            .unwrap_or_default()
    }

    /// This binary, whatever has become of its file, with the daemon's environment.
    pub(super) fn own_command(&self, arguments: Vec<String>, id: &RunId) -> Result<Program, String> {
        let command = ["/proc/self/exe".to_owned()].into_iter().chain(arguments).collect();
        let exec = Exec { command, inherit_env: true, ..Exec::default() };
        self.heritage.program(
            &exec,
            &Lookups::default(),
            &[],
            &[(RUN_ID_VARIABLE, id.tag(&self.facts.identity.token()))],
        )
    }

    /// The shim, and the file in which it leaves a pid. With no `command` it starts the container itself.
    pub(super) fn shim(&self, name: &str, id: &RunId, command: &[String]) -> Result<(Program, PathBuf), String> {
        let bundle = self.container_folders()?[1].path(name);
        let pid_file = bundle.join(format!("{}.pid", id.slot.split_once('/').map_or("main", |(_, errand)| errand)));
        let arguments = [Path::new(shim::COMMAND), &bundle, &pid_file, Path::new("--")]
            .map(|word| word.to_string_lossy().into_owned());
        Ok((self.own_command([&arguments, command].concat(), id)?, pid_file))
    }

    pub(super) fn contain(
        &mut self,
        start: &Start,
        container: &Container,
        lookups: &Lookups,
        given: Provisions,
    ) -> Result<Vehicle, String> {
        let Start { name, run, spec, .. } = start;
        let (exec, images) = (&spec.exec, Images::new(&self.images_dir()));
        let (image, layers) = match &container.image {
            Some(name) => {
                let image = images.get(name).ok_or_else(|| format!("its image {name} has been removed"))?;
                (image.settings, (images.layers(), image.layers))
            }
            None => (Settings::default(), (container.rootfs.clone().unwrap_or_default(), vec![".".to_owned()])),
        };
        let cannot = |error: io::Error| format!("cannot make its container's folders: {}", describe(&error));
        let folders = self.container_folders()?;
        folders.iter().try_for_each(|folder| folder.make_fresh(name, None)).map_err(cannot)?;
        let shared = |folder: &Scratch| match spec.pod.as_ref().and_then(|it| Some((&it.pod, self.core.pod(&it.pod)?)))
        {
            Some((name, pod)) => folder.pod_dir(name, pod.record.launch).map_err(cannot),
            None => Ok(folder.path(name).join("volumes")),
        };

        self.remove_container_cgroups(name);
        let (footprint, leaf) = (&self.setup.footprint, format!("c.{name}"));
        let v2_root = if let [only] = &footprint.containers.cgroups[..] { Some(only) } else { None };
        if let Some(root) = v2_root {
            // The runtime shares out every controller on its way down, which it cannot with the daemon in the way.
            let _ = std::fs::create_dir(root);
            limits::CONTROLLERS.iter().for_each(|it| drop(delegation::delegate(root, it, self.facts.identity.pid)));
        }
        let v2_cgroup = v2_root.map(|root| root.join(&leaf).join("container"));
        let oom = match &v2_cgroup {
            Some(cgroup) => Some(OomWatch::new(cgroup, true)),
            None => footprint.v1_cgroups.get("memory").map(|root| OomWatch::new(&root.join(&leaf), false)),
        };

        let mut env = self.heritage.configured(exec, lookups);
        env.extend(given.variables.into_iter().map(|(name, value)| (name.to_owned(), value)));
        env.extend(given.pod_dir.as_ref().map(|_| ("DACAPO_POD_DIR".to_owned(), container::POD_DIR.to_owned())));
        env.extend(
            given.notify_socket.as_ref().map(|_| ("NOTIFY_SOCKET".to_owned(), container::NOTIFY_SOCKET.to_owned())),
        );
        let plan = Plan {
            runtime: self.core.spec().daemon.runtime.clone(),
            container: container.clone(),
            image,
            layers,
            disk: folders[0].path(name),
            command: exec.command.clone(),
            env,
            dir: exec.dir.clone(),
            user: exec.user.clone(),
            group: exec.group.clone(),
            umask: exec.umask,
            rlimits: exec.rlimits.clone(),
            resources: exec.resources,
            cgroup: format!("dacapo-{}/{leaf}", self.facts.identity.token()).into(),
            v2_cgroup,
            notify_socket: given.notify_socket,
            pod_dir: given.pod_dir,
            shared: [shared(&folders[0])?, shared(&folders[1])?],
        };
        plan.write(&folders[1].path(name)).map_err(cannot)?;

        let id = RunId { slot: name.clone(), run: *run };
        let (program, pid_file) = self.shim(name, &id, &[])?;
        self.learn_stop_signal(&id, &plan);
        Ok(Vehicle {
            program: Program { cgroup: self.cgroup_of("c", name), nice: exec.nice, ..program },
            oom,
            pid_file: Some(pid_file),
            stop_signal: plan.image.stop_signal().filter(|_| spec.stop.defers_to_image).unwrap_or(spec.stop.signal),
        })
    }

    fn learn_stop_signal(&mut self, id: &RunId, plan: &Plan) {
        if let Some(signal) = plan.image.stop_signal() {
            self.apply(Event::Finding { name: id.slot.clone(), run: id.run, finding: Finding::StopSignal(signal) });
        }
    }

    /// The last controller may have died before it stored what it had learnt.
    pub(super) fn inherit_container(&mut self, id: &RunId) {
        if let Ok(Ok(plan)) = self.container_folders().map(|[_, memory]| Plan::read(&memory.path(&id.slot))) {
            self.learn_stop_signal(id, &plan);
        }
    }

    fn remove_container_cgroups(&self, name: &str) {
        self.setup.footprint.containers.cgroups.iter().for_each(|root| cgroup::remove(&root.join(format!("c.{name}"))));
    }

    /// Clears away what a container has left, if the process was one. Its mounts have ended with it.
    pub(super) fn clear_container(&self, name: &Name) {
        if let Some(folders) = self.container_folders().ok().filter(|[_, memory]| memory.path(name).exists()) {
            folders.iter().for_each(|folder| folder.discard(name));
            self.remove_container_cgroups(name);
        }
    }

    pub(super) fn end_launch(&self, pod: &str) {
        let folders = self.container_folders.iter().flatten();
        self.scratch.iter().chain(folders).for_each(|folder| folder.discard(&pod_folder(pod)));
    }
}
