//! Preparing a run on the host.

use std::io;
use std::path::PathBuf;

use super::context::{Context, PreparedRun, RunExtras};
use super::error::StartError;
use super::lookups::Lookups;
use crate::policy::Start;
use crate::spec::{ProcessSpec, RunSettings};
use crate::sys::describe;

pub fn prepare(
    context: &Context,
    Start { name, run, spec, .. }: &Start,
    settings: &RunSettings,
    lookups: &Lookups,
    extras: RunExtras,
) -> Result<PreparedRun, StartError> {
    let tmpdir = context.folders.scratch().ok().and_then(|scratch| {
        // A full disk must not keep a workload down.
        let warn = |error: &_| context.events.warn(name, format!("it has no TMPDIR of its own: {}", describe(error)));
        scratch.make_fresh(&tmpdir_name(name, *run, spec), lookups.owner()).inspect_err(warn).ok()
    });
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
        let tmp = sandbox.has_private_tmp().then(|| private_tmp(context, name, *run).inspect_err(warn).ok()).flatten();
        sandbox.confine(&mut program, &own, tmp.as_ref())?;
    }
    let oom = context.cgroups.confine(name, settings.resources, &mut program)?;
    Ok(PreparedRun { program, oom, pid_file: None, stop_signal: None, namespaces: Vec::new() })
}

/// A flat-out loop has two that take turns, since the next run's is prepared while the last run has its own.
pub fn tmpdir_name(name: &str, run: u64, spec: &ProcessSpec) -> String {
    if run.is_multiple_of(2) && spec.is_flat_out_loop() { second_tmpdir_name(name) } else { name.to_owned() }
}

fn second_tmpdir_name(name: &str) -> String {
    format!(".even-{name}")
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
        scratch.discard(&second_tmpdir_name(name));
        scratch.discard(&parent_of_private_tmp(name));
    }
}
