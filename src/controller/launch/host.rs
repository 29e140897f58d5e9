//! Preparing a run on the host.

use std::io;
use std::path::PathBuf;

use super::context::{Context, PreparedRun, RunExtras};
use super::error::StartError;
use super::lookups::Lookups;
use crate::spec::{Name, RunSettings};
use crate::sys::describe;

pub fn fresh_tmpdir(context: &Context, name: &Name, lookups: &Lookups) -> Option<PathBuf> {
    // A full disk must not keep a workload down.
    let warn = |error: &_| context.events.warn(name, format!("it has no TMPDIR of its own: {}", describe(error)));
    context.folders.scratch().ok()?.make_fresh(name, lookups.owner()).inspect_err(warn).ok()
}

pub fn prepare(
    context: &Context,
    name: &Name,
    run: u64,
    settings: &RunSettings,
    lookups: &Lookups,
    tmpdir: Option<PathBuf>,
    extras: RunExtras,
) -> Result<PreparedRun, StartError> {
    let RunExtras { mut variables, pod_dir, notify_socket } = extras;
    let own = Vec::from_iter([&tmpdir, &pod_dir, &notify_socket].into_iter().flatten().cloned());
    for (variable, path) in [("DACAPO_POD_DIR", pod_dir), ("NOTIFY_SOCKET", notify_socket)] {
        variables.extend(path.map(|path| (variable, path.to_string_lossy().into_owned())));
    }
    let mut program = context.inherited.program(settings, lookups.account.as_ref(), tmpdir.as_deref(), &variables)?;
    if let Some(sandbox) = &lookups.sandbox {
        let warn = |error: &_| {
            context
                .events
                .warn(name, format!("its /tmp is in memory, and its probes do not see it: {}", describe(error)))
        };
        let tmp = sandbox.has_private_tmp().then(|| private_tmp(context, name, run).inspect_err(warn).ok()).flatten();
        sandbox.confine(&mut program, &own, tmp.as_ref())?;
    }
    let oom = context.cgroups.confine(name, settings.resources, &mut program)?;
    Ok(PreparedRun { program, oom, pid_file: None, stop_signal: None, namespaces: Vec::new() })
}

/// The folders that a run, and each command beside it, has as `/tmp` and `/var/tmp`.
pub fn private_tmp(context: &Context, name: &str, run: u64) -> io::Result<[PathBuf; 2]> {
    context.folders.scratch()?.private_tmp(&parent_of_private_tmp(name), run)
}

/// No process's name begins with a dot.
fn parent_of_private_tmp(name: &str) -> String {
    format!(".tmp-{name}")
}

/// Removes the `TMPDIR` and the private `/tmp` of a process that is not about to run again.
pub fn clear(context: &Context, name: &str) {
    if let Ok(scratch) = context.folders.scratch() {
        scratch.discard(name);
        scratch.discard(&parent_of_private_tmp(name));
    }
}
