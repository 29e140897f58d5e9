//! The cgroups that a run is started in.

use std::path::PathBuf;

use super::Controller;
use crate::spec::Resources;
use crate::sys::limits::{Limit, OomWatch};
use crate::sys::spawn::Program;
use crate::sys::{cgroup, delegation, describe};

impl Controller {
    /// `kind` is `p` for a process, `l` for one with limits and `e` for an errand. It also keeps a name such as
    /// `memory.max` apart from the kernel's own files.
    pub(super) fn cgroup_of(&self, kind: &str, slot: &str) -> Option<PathBuf> {
        self.setup.footprint.cgroup.as_ref().map(|root| root.join(format!("{kind}.{}", slot.replace('/', "+"))))
    }

    pub(super) fn remove_cgroups(&self, name: &str) {
        let v1 = self.setup.footprint.v1_cgroups.values().map(|root| root.join(format!("l.{name}")));
        v1.chain(self.cgroup_of("p", name)).chain(self.cgroup_of("l", name)).for_each(|path| cgroup::remove(&path));
    }

    /// Gives a program its cgroups. Those with limits are made anew, so that none has the last run's limits or charges.
    pub(super) fn confine(
        &self,
        name: &str,
        resources: Resources,
        program: &mut Program,
    ) -> Result<Option<OomWatch>, String> {
        let Resources { memory, cpu, pids } = resources;
        let is_limited = resources != Resources::default();
        program.cgroup = self.cgroup_of(if is_limited { "l" } else { "p" }, name);
        if is_limited {
            self.remove_cgroups(name);
        }
        let (footprint, mut oom) = (&self.setup.footprint, None);
        for limit in Limit::each(memory, cpu, pids) {
            let controller = limit.controller();
            let imposed =
                match (footprint.v1_cgroups.get(controller), footprint.cgroup.as_ref().zip(program.cgroup.as_ref())) {
                    (Some(root), _) => {
                        let path = root.join(format!("l.{name}"));
                        cgroup::procs_file(&path)
                            .map(|procs| program.limited_by.push(procs))
                            .and_then(|()| limit.impose(&path, false))
                    }
                    (None, Some((root, path))) => delegation::delegate(root, controller, self.facts.identity.pid)
                        .and_then(|()| limit.impose(path, true)),
                    (None, None) => Err(std::io::Error::other("the daemon has no cgroup of its own")),
                };
            oom = imposed
                .map_err(|error| format!("cannot enforce resources.{controller}: {}", describe(&error)))?
                .or(oom);
        }
        Ok(oom)
    }
}
