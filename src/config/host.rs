//! Checking a config against the machine that it is to run on.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::assemble::Assembly;
use super::draft::Draft;
use super::report::Report;
use super::{CheckLevel, env_file};
use crate::container;
use crate::spec::reference;
use crate::spec::{Cgroups, DEFAULT_PATH, Resources, Volume, program_paths};
use crate::sys::delegation::{self, Obstacle};
use crate::sys::limits::Limit;
use crate::sys::scope::Scope;
use crate::sys::{Pid, cgroup, own, user};

pub fn check_accounts(assembly: &Assembly, report: &Report) {
    if let Some(Err(cause)) = assembly.daemon.control_group.as_deref().map(user::find_group) {
        report.error(assembly.daemon_given.get("control_group"), format!("cannot load [daemon]: {cause}"), None);
    }
    let mut looked_up = BTreeMap::new();
    for draft in assembly.drafts.values().filter(|draft| !draft.is_container()) {
        let exec = &draft.spec.exec;
        for (key, account) in [("user", (exec.user.as_deref(), None)), ("group", (None, exec.group.as_deref()))] {
            if let Some(cause) = looked_up.entry(account).or_insert_with(|| user::account(account.0, account.1).err()) {
                draft.error(report, key, &cause.to_string(), None);
            }
        }
    }
}

/// Returns the scope that the daemon has to move to, if its limits cannot be enforced where it is.
pub fn check_resources(assembly: &Assembly, scrutiny: CheckLevel, report: &Report) -> Option<Scope> {
    if scrutiny == CheckLevel::Text {
        return None;
    }
    let (mut verdicts, mut scope) = (BTreeMap::new(), None);
    for draft in assembly.drafts.values() {
        let Resources { memory, cpu, pids } = draft.spec.exec.resources;
        for controller in Limit::each(memory, cpu, pids).map(Limit::controller) {
            let check = || match assembly.daemon.cgroups {
                Cgroups::Off => {
                    Err((r#"daemon.cgroups is "off""#.to_owned(), r#"set it to "auto", or drop the limit"#))
                }
                Cgroups::Auto | Cgroups::Required => check_controller(controller, scrutiny, &mut scope, report),
            };
            if let Err((cause, cure)) = verdicts.entry(controller).or_insert_with(check) {
                let key = format!("resources.{controller}");
                draft.error(report, &key, &format!("{key} cannot be enforced: {cause}"), Some(cure));
            }
        }
    }
    scope
}

/// The error is a cause and its cure.
fn check_controller(
    controller: &'static str,
    scrutiny: CheckLevel,
    scope: &mut Option<Scope>,
    report: &Report,
) -> Result<(), (String, &'static str)> {
    const OWN_CGROUP: &str = "start dacapo alone in a cgroup that it may write and that has this controller: in a unit \
        with Delegate=yes, under `systemd-run --scope -p Delegate=yes`, or as a container's only process";
    let is_ours = |pid| match scrutiny {
        // A reload is checked by the controller, whose parent is the keeper.
        CheckLevel::Reload => delegation::belongs_to(std::os::unix::process::parent_id() as Pid, pid),
        CheckLevel::Text | CheckLevel::Daemon | CheckLevel::Run | CheckLevel::Check => pid == own::pid(),
    };
    let Err(obstacle) = delegation::check(controller, is_ours) else { return Ok(()) };
    // systemd delegates only in the v2 tree.
    if !matches!(obstacle, Obstacle::Shared(_) | Obstacle::NotWritable(..)) || cgroup::own(Some(controller)).is_some() {
        return Err((obstacle.to_string(), OWN_CGROUP));
    }
    if scrutiny == CheckLevel::Reload {
        let cure = "restart the daemon with this config, and it asks systemd for a cgroup of its own; without systemd, \
            start it alone in one";
        return Err((obstacle.to_string(), cure));
    }
    // The daemon reads its config again in the scope, and would find a pipe empty.
    if let Some(source) = report.sources.iter().find(|it| it.path.metadata().is_ok_and(|file| !file.is_file())) {
        return Err((format!("{obstacle}, and {} cannot be read again in a scope", source.path.display()), OWN_CGROUP));
    }
    if scope.is_none() {
        *scope = Some(Scope::probe().map_err(|error| (format!("{obstacle}, and {error}"), OWN_CGROUP))?);
    }
    // The daemon finds this out in the scope itself.
    if scrutiny == CheckLevel::Check && scope.as_ref().is_some_and(|scope| scope.lacks(controller)) {
        return Err((format!("{obstacle}, and a scope of systemd's has no {controller} controller"), OWN_CGROUP));
    }
    Ok(())
}

pub fn check_runtime(assembly: &Assembly, report: &Report) {
    let Some(draft) = assembly.drafts.values().find(|draft| draft.is_container()) else { return };
    if !container::is_installed(&assembly.daemon.runtime) {
        draft.warning(
            report,
            "image",
            "there is no container runtime here",
            Some("install runc or crun, or set daemon.runtime"),
        );
    }
}

/// What is missing is only a warning: a deploy or another process may put it there before the start.
pub fn check_paths(draft: &Draft, report: &Report) {
    let exec = &draft.spec.exec;
    for path in &exec.env_file {
        if !path.exists() {
            draft.warning(report, "env_file", &format!("env_file {} does not exist", path.display()), None);
        } else if let Some(Err(cause)) = path.is_file().then(|| env_file::read(path)) {
            draft.error(report, "env_file", &cause, None);
        }
    }
    if let Some(container) = &exec.container {
        let sources = container
            .mounts
            .iter()
            .filter_map(|mount| if let Volume::Host(path) = &mount.source { Some(("mounts", &**path)) } else { None });
        let archive = container.image.as_deref().and_then(reference::on_disk).map(|(path, _)| ("image", path));
        for (key, path) in sources.chain(archive).chain(container.rootfs.as_deref().map(|path| ("rootfs", path))) {
            if !path.exists() && !path.to_string_lossy().contains("{replica") {
                draft.warning(report, key, &format!("{} does not exist", path.display()), None);
            }
        }
        return;
    }
    let dir = exec.dir.as_deref().unwrap_or(Path::new("."));
    if !dir.is_dir() {
        return draft.warning(report, "dir", &format!("the directory {} does not exist", dir.display()), None);
    }
    let Some(program) = exec.command.first().filter(|program| !program.contains("{replica")) else { return };
    let inherited = std::env::var("PATH").ok().filter(|_| exec.inherit_env);
    let search = exec.env.get("PATH").cloned().or(inherited).unwrap_or_else(|| DEFAULT_PATH.to_owned());
    let is_executable =
        |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    if !program_paths(program, search.as_ref()).iter().any(|path| is_executable(&dir.join(path))) {
        draft.warning(report, "command", &format!("{program:?} is not an executable file here"), None);
    }
}
