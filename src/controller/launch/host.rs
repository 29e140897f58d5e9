//! Preparing a run on the host.

use super::context::{Context, PreparedRun, RunExtras};
use super::error::StartError;
use super::lookups::Lookups;
use crate::spec::{Name, RunSettings};
use crate::sys::describe;

pub fn prepare(
    context: &Context,
    name: &Name,
    settings: &RunSettings,
    lookups: &Lookups,
    extras: RunExtras,
) -> Result<PreparedRun, StartError> {
    let tmpdir = context.folders.scratch().ok().and_then(|scratch| {
        // A full disk must not keep a workload down.
        let warn = |error: &_| context.events.warn(name, format!("it has no TMPDIR of its own: {}", describe(error)));
        scratch.make_fresh(name, lookups.owner()).inspect_err(warn).ok()
    });
    let RunExtras { mut variables, pod_dir, notify_socket } = extras;
    for (variable, path) in [("DACAPO_POD_DIR", pod_dir), ("NOTIFY_SOCKET", notify_socket)] {
        variables.extend(path.map(|path| (variable, path.to_string_lossy().into_owned())));
    }
    let mut program = context.inherited.program(settings, lookups.account.as_ref(), tmpdir.as_deref(), &variables)?;
    let oom = context.cgroups.confine(name, settings.resources, &mut program)?;
    Ok(PreparedRun { program, oom, pid_file: None, stop_signal: None, namespaces: Vec::new() })
}

/// Removes the `TMPDIR` of a process that is not about to run again.
pub fn clear(context: &Context, name: &str) {
    if let Ok(scratch) = context.folders.scratch() {
        scratch.discard(name);
    }
}
