//! Reading a config, and checking it against this machine.

mod accounts;
pub mod clean;
mod cluster;
mod descriptors;
mod level;
mod network;
mod paths;
mod resources;
pub mod sandbox;
pub mod script;
pub mod surveys;

use crate::config::{Input, Loaded, Parsed, Report};
use crate::spec::Spec;
use crate::sys::cgroup::scope::Scope;
pub use descriptors::{descriptor_warning, spare_descriptors};
pub use level::CheckLevel;

/// The result of checking a config. It has a spec unless the report has errors.
pub struct Checked {
    pub spec: Option<Spec>,
    pub report: Report,
    /// If there is a scope, the spec has limits that can be enforced only from this scope.
    pub scope: Option<Scope>,
}

/// Reads the files afresh.
pub fn read(input: &mut Input, level: CheckLevel) -> Checked {
    check(input.parse_files(), level)
}

/// Checks what was read before.
pub fn replay(input: &Input, level: CheckLevel) -> Checked {
    check(input.parse_saved(), level)
}

/// Reports all that `check` would of a config that a daemon has read for a reload. A dead mount makes it hang.
pub fn report_for_reload(input: &Input) -> Report {
    let parsed = input.parse_saved();
    check_workloads_paths(&parsed);
    check(parsed, CheckLevel::Reload).report
}

fn check_workloads_paths(Parsed { config, report, spec }: &Parsed) {
    clean::check(config, spec, report);
    cluster::check_kubeconfig(config, report);
    let mut env_files = paths::EnvFiles::new();
    for process in config.processes.values() {
        paths::check_paths(process, &mut env_files, report);
        sandbox::check_paths(process, report);
    }
    paths::check_runtime(config, report);
}

fn check(parsed: Parsed, level: CheckLevel) -> Checked {
    let Parsed { config, report, .. } = &parsed;
    cluster::check_node_name(config, level, report);
    if matches!(level, CheckLevel::Run | CheckLevel::Reload | CheckLevel::Check) {
        accounts::check_accounts(config, report);
        sandbox::check_enforcement(config, report);
    }
    if !cfg!(run_only) {
        network::check_network(config, level, report);
    }
    let scope = resources::check_resources(config, level, report);
    if level == CheckLevel::Check {
        check_workloads_paths(&parsed);
        // An agent on a cluster has work without any process.
        if config.processes.is_empty() && config.kubernetes.is_none() && !report.has_errors() {
            let help = "add a [process.NAME] table, or see that `include` matches its files";
            report.warning(None, "the config has no process".to_owned(), Some(help.to_owned()));
        }
    }
    let Loaded { spec, report } = parsed.finish();
    Checked { spec, report, scope }
}
