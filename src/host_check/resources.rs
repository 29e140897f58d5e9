//! Checking that a config's resource limits can be enforced.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::level::CheckLevel;
use crate::config::{ConfigBuilder, Report};
use crate::spec::{Cgroups, Resources};
use crate::sys::cgroup::delegation::{self, Obstacle};
use crate::sys::cgroup::limits::Limit;
use crate::sys::cgroup::scope::{self, Scope};
use crate::sys::process::own;
use crate::sys::{Pid, cgroup};

/// Why the limits of one cgroup controller cannot be enforced.
#[derive(Debug, thiserror::Error)]
enum LimitError {
    #[error(r#"daemon.cgroups is "off""#)]
    CgroupsOff,
    #[error("{0}")]
    NotDelegated(Obstacle),
    #[error("{0}")]
    NeedsRestart(Obstacle),
    #[error("{obstacle}, and {} cannot be read again in a scope", path.display())]
    ConfigIsPipe { obstacle: Obstacle, path: PathBuf },
    #[error("{obstacle}, and {cause}")]
    NoScope { obstacle: Obstacle, cause: scope::Error },
    #[error("{obstacle}, and a scope of systemd's has no {controller} controller")]
    ScopeLacksController { obstacle: Obstacle, controller: &'static str },
}

impl LimitError {
    fn help(&self) -> &'static str {
        match self {
            Self::CgroupsOff => r#"set it to "auto", or drop the limit"#,
            Self::NeedsRestart(_) => {
                "restart the daemon with this config, and it asks systemd for a cgroup of its own; without systemd, \
                 start it alone in one"
            }
            Self::NotDelegated(_)
            | Self::ConfigIsPipe { .. }
            | Self::NoScope { .. }
            | Self::ScopeLacksController { .. } => {
                "start dacapo alone in a cgroup that it may write and that has this controller: in a unit \
                 with Delegate=yes, under `systemd-run --scope -p Delegate=yes`, or as a container's only process"
            }
        }
    }
}

/// Returns the scope that the daemon has to move to, if its limits cannot be enforced where it is.
pub fn check_resources(config: &ConfigBuilder, level: CheckLevel, report: &Report) -> Option<Scope> {
    if level == CheckLevel::Text {
        return None;
    }
    let (mut verdicts, mut scope) = (BTreeMap::new(), None);
    for process in config.processes.values() {
        let Resources { memory, cpu, pids } = process.spec.exec.resources;
        for controller in Limit::each(memory, cpu, pids).map(Limit::controller) {
            let check = || match config.daemon.cgroups {
                Cgroups::Off => Err(LimitError::CgroupsOff),
                Cgroups::Auto | Cgroups::Required => check_controller(controller, level, &mut scope, report),
            };
            if let Err(cause) = verdicts.entry(controller).or_insert_with(check) {
                let key = format!("resources.{controller}");
                process.error(report, &key, &format!("{key} cannot be enforced: {cause}"), Some(cause.help()));
            }
        }
    }
    scope
}

/// Checks that the daemon can use one cgroup controller. If it can only from a scope, `scope` is set.
fn check_controller(
    controller: &'static str,
    level: CheckLevel,
    scope: &mut Option<Scope>,
    report: &Report,
) -> Result<(), LimitError> {
    let is_ours = |pid| match level {
        // A reload is checked by the controller, whose parent is the keeper.
        CheckLevel::Reload => delegation::belongs_to(std::os::unix::process::parent_id() as Pid, pid),
        CheckLevel::Text | CheckLevel::Daemon | CheckLevel::Run | CheckLevel::Check => pid == own::pid(),
    };
    let Err(obstacle) = delegation::check(controller, is_ours) else { return Ok(()) };
    // systemd delegates only in the v2 tree.
    if !matches!(obstacle, Obstacle::Shared(_) | Obstacle::NotWritable(..)) || cgroup::own(Some(controller)).is_some() {
        return Err(LimitError::NotDelegated(obstacle));
    }
    if level == CheckLevel::Reload {
        return Err(LimitError::NeedsRestart(obstacle));
    }
    // The daemon reads its config again in the scope, and would find a pipe empty.
    if let Some(source) = report.sources.iter().find(|it| it.path.metadata().is_ok_and(|file| !file.is_file())) {
        return Err(LimitError::ConfigIsPipe { obstacle, path: source.path.clone() });
    }
    if scope.is_none() {
        match Scope::probe() {
            Ok(probed) => *scope = Some(probed),
            Err(cause) => return Err(LimitError::NoScope { obstacle, cause }),
        }
    }
    // The daemon finds this out in the scope itself.
    if level == CheckLevel::Check && scope.as_ref().is_some_and(|scope| scope.lacks(controller)) {
        return Err(LimitError::ScopeLacksController { obstacle, controller });
    }
    Ok(())
}
