//! The cgroups that runs and helpers are started in.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::error::StartError;
use crate::keeper::protocol::Slot;
use crate::spec::{Exec, Resources};
use crate::sys::cgroup::delegation;
use crate::sys::cgroup::limits::{self, Limit, OomWatch};
use crate::sys::cgroup::meter::{Limits, Meter};
use crate::sys::runtime_paths::RuntimePaths;
use crate::sys::spawn::Program;
use crate::sys::{Pid, cgroup};

pub struct Cgroups {
    /// This v2 cgroup holds one for each process and helper.
    root: Option<PathBuf>,
    /// On v1, each controller has a cgroup here that holds one for each process with a limit.
    v1_roots: BTreeMap<String, PathBuf>,
    /// A container runtime makes a cgroup in every tree, below these.
    container_roots: Vec<PathBuf>,
    keeper: Pid,
}

#[derive(Clone, Copy)]
pub enum CgroupKind {
    Process,
    /// A process with limits has a cgroup that is made anew for each run, so that it has none of the last one's charges.
    Limited,
    Container,
    Helper,
}

/// Where the runtime is to put a container.
pub struct ContainerCgroup {
    /// The path is relative to the daemon's own cgroup.
    pub relative: PathBuf,
    /// The full path is set if the v2 tree is the only one.
    pub v2: Option<PathBuf>,
    pub oom: Option<OomWatch>,
}

impl CgroupKind {
    /// The prefix also keeps a process named `memory.max` apart from the kernel's own files.
    fn name(self, of: &str) -> String {
        let prefix = match self {
            CgroupKind::Process => "p",
            CgroupKind::Limited => "l",
            CgroupKind::Container => "c",
            CgroupKind::Helper => "e",
        };
        format!("{prefix}.{}", of.replace('/', "+"))
    }
}

impl Cgroups {
    pub fn new(paths: &RuntimePaths, keeper: Pid) -> Self {
        Self {
            root: paths.cgroup.clone(),
            v1_roots: paths.v1_cgroups.clone(),
            container_roots: paths.containers.cgroups.clone(),
            keeper,
        }
    }

    pub fn path(&self, kind: CgroupKind, name: &str) -> Option<PathBuf> {
        self.root.as_ref().map(|root| root.join(kind.name(name)))
    }

    pub fn of_helper(&self, slot: &Slot) -> Option<PathBuf> {
        self.path(CgroupKind::Helper, &slot.to_string())
    }

    /// Every v2 cgroup that a run of this process may be in.
    pub fn of_process(&self, name: &str) -> Vec<PathBuf> {
        let kinds = [CgroupKind::Process, CgroupKind::Limited, CgroupKind::Container];
        kinds.into_iter().filter_map(|kind| self.path(kind, name)).collect()
    }

    /// Every v2 cgroup that the command of a `dacapo exec` may be in.
    pub fn of_exec(&self, name: &str, slot: &Slot) -> Vec<PathBuf> {
        [CgroupKind::Process, CgroupKind::Limited].into_iter().filter_map(|kind| self.below(kind, name, slot)).collect()
    }

    fn below(&self, kind: CgroupKind, name: &str, slot: &Slot) -> Option<PathBuf> {
        let Slot::Helper { purpose, .. } = slot else { return None };
        Some(self.path(kind, name)?.join(&**purpose))
    }

    /// Puts a helper below a run on the host, so that it shares the run's limits and is killed with it.
    pub fn share(&self, name: &str, resources: Resources, slot: &Slot, program: &mut Program) -> io::Result<()> {
        let kind = if resources == Resources::default() { CgroupKind::Process } else { CgroupKind::Limited };
        program.cgroup = self.below(kind, name, slot);
        let limits = Limit::each(resources.memory, resources.cpu, resources.pids);
        for root in limits.filter_map(|limit| self.v1_roots.get(limit.controller())) {
            program.limited_by.push(cgroup::procs_file(&root.join(kind.name(name)))?);
        }
        Ok(())
    }

    /// Gives a program on the host its cgroups, with its limits set on them.
    pub fn confine(
        &self,
        name: &str,
        resources: Resources,
        program: &mut Program,
    ) -> Result<Option<OomWatch>, StartError> {
        if resources == Resources::default() {
            program.cgroup = self.path(CgroupKind::Process, name);
            return Ok(None);
        }
        self.remove(name);
        program.cgroup = self.path(CgroupKind::Limited, name);
        let mut oom = None;
        for limit in Limit::each(resources.memory, resources.cpu, resources.pids) {
            let watch =
                self.impose(limit, name, program).map_err(|error| StartError::Limit(limit.controller(), error))?;
            oom = oom.or(watch);
        }
        Ok(oom)
    }

    fn impose(&self, limit: Limit, name: &str, program: &mut Program) -> io::Result<Option<OomWatch>> {
        let leaf = CgroupKind::Limited.name(name);
        if let Some(root) = self.v1_roots.get(limit.controller()) {
            program.limited_by.push(cgroup::procs_file(&root.join(&leaf))?);
            return limit.impose(&root.join(leaf), limits::Version::V1);
        }
        let root = self.root.as_ref().ok_or_else(|| io::Error::other("the daemon has no cgroup of its own"))?;
        delegation::delegate(root, limit.controller(), self.keeper)?;
        limit.impose(&root.join(leaf), limits::Version::V2)
    }

    /// Clears the way for the runtime, which makes the cgroup itself.
    pub fn prepare_container(&self, name: &str, token: &str) -> ContainerCgroup {
        self.remove_container(name);
        let leaf = CgroupKind::Container.name(name);
        let relative = format!("dacapo-{token}/{leaf}").into();
        let [root] = &self.container_roots[..] else {
            let oom = self.v1_roots.get("memory").map(|root| OomWatch::new(&root.join(leaf), limits::Version::V1));
            return ContainerCgroup { relative, v2: None, oom };
        };
        // The runtime shares out every controller on its way down, which it cannot with the daemon in the way. A
        // controller that cannot be had matters only to a limit, and then the runtime says so.
        let _ = std::fs::create_dir(root);
        for controller in limits::CONTROLLERS {
            let _ = delegation::delegate(root, controller, self.keeper);
        }
        let v2 = root.join(leaf).join("container");
        ContainerCgroup { relative, oom: Some(OomWatch::new(&v2, limits::Version::V2)), v2: Some(v2) }
    }

    /// The cgroups that will count for a run, once they have been prepared.
    pub fn meter(&self, name: &str, exec: &Exec) -> Meter {
        let (Resources { memory, cpu, pids }, is_container) = (exec.resources, exec.container.is_some());
        let kind = match is_container {
            true => CgroupKind::Container,
            false if exec.resources == Resources::default() => CgroupKind::Process,
            false => CgroupKind::Limited,
        };
        let with = |controller: &str| match (self.v1_roots.get(controller), &self.container_roots[..]) {
            (_, [root]) if is_container => Some(root.join(kind.name(name)).join("container")),
            (Some(root), _) => Some(root.join(kind.name(name))),
            (None, _) => self.path(kind, name),
        };
        Meter {
            tree: self.path(kind, name),
            memory: with("memory").filter(|_| is_container || memory.is_some()),
            cpu: cpu.and_then(|_| with("cpu")),
            limits: Limits { memory, cores: cpu, pids },
            ..Meter::default()
        }
    }

    /// Removes the cgroups of a process on the host, as far as they are empty.
    pub fn remove(&self, name: &str) {
        let v1 = self.v1_roots.values().map(|root| root.join(CgroupKind::Limited.name(name)));
        for path in v1.chain(self.path(CgroupKind::Process, name)).chain(self.path(CgroupKind::Limited, name)) {
            cgroup::remove(&path);
        }
    }

    pub fn remove_container(&self, name: &str) {
        for root in &self.container_roots {
            cgroup::remove(&root.join(CgroupKind::Container.name(name)));
        }
    }
}
