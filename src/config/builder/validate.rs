//! Checking a process's keys against each other.

use std::path::Path;

use super::process::ProcessBuilder;
use crate::config::syntax::replica::expand_replica;
use crate::config::syntax::report::Report;
use crate::spec::{Exec, HookKind, LogTo, ProbeKind, Profile, ReloadAction, Restart, RuleAction, TMP_FOLDERS};

/// These keys mean nothing without `image` or `rootfs`.
const CONTAINER_ONLY_KEYS: [&str; 10] =
    ["args", "pull", "mounts", "read_only", "seccomp", "devices", "sysctls", "privileged", "host_pid", "host_ipc"];

impl ProcessBuilder {
    /// Checks the keys against each other. The process must be in its pod already, since that changes its policy.
    pub fn validate(&self, report: &Report) {
        self.validate_probes(report);
        self.validate_hooks(report);
        self.validate_pid_file(report);
        self.validate_clean(report);
        self.refuse_conflicts(report);
        self.validate_sandbox(report);
        self.warn_of_surprises(report);
    }

    fn validate_probes(&self, report: &Report) {
        for (kind, probe) in &self.spec.probes {
            let key = format!("probe.{kind}");
            match kind {
                ProbeKind::Startup | ProbeKind::Liveness if probe.cadence.successes != 1 => {
                    self.error(report, &key, &format!("{key}.successes must be 1"), None)
                }
                ProbeKind::Readiness if probe.cadence.grace.is_some() => {
                    self.error(report, &key, "a readiness probe ends no run, so it has no grace", None)
                }
                ProbeKind::Startup | ProbeKind::Liveness | ProbeKind::Readiness => {}
            }
        }
    }

    fn validate_hooks(&self, report: &Report) {
        let reload_keys = ["reload.signal", "reload.command"];
        // One of the process's own replaces the other in `[defaults]`.
        let is_chosen = reload_keys.iter().filter(|key| self.own.contains_key(*key)).count() == 1;
        if reload_keys.iter().all(|key| self.given.contains_key(key)) && !is_chosen {
            self.error(report, "reload.command", "it has both reload.signal and reload.command", None);
        }
        let reload = if let Some(ReloadAction::Command(list)) = &self.spec.reload { &list.0[..] } else { &[] };
        for (key, hooks) in [
            ("hooks.post_start", self.spec.hooks_of(HookKind::PostStart)),
            ("hooks.pre_stop", self.spec.hooks_of(HookKind::PreStop)),
            ("reload.command", reload),
        ] {
            if self.is_container() && hooks.iter().any(|hook| hook.privileged) {
                self.error(report, key, &format!("{key} runs inside the container, so it cannot be privileged"), None);
            }
        }
    }

    fn validate_pid_file(&self, report: &Report) {
        let Some(path) = self.spec.exec.pid_file.as_ref().map(|path| path.to_string_lossy()) else { return };
        if self.is_container() {
            let cause = "a container ends with its first process, so it cannot have a pid_file";
            self.error(report, "pid_file", cause, Some("keep the program in the foreground"));
        } else if self.replicas.is_some_and(|count| count > 1) && expand_replica(&path, 0) == path {
            self.error(report, "pid_file", "its replicas would share one pid_file", Some("put {replica} in the path"));
        } else if self.is_in_private_tmp(Path::new(&*path)) {
            let cause = "its pid_file is in its private /tmp, where dacapo cannot read it";
            self.error(report, "pid_file", cause, Some("put it in a folder below /run"));
        }
    }

    pub(super) fn is_in_private_tmp(&self, path: &Path) -> bool {
        let Exec { sandbox, dir, .. } = &self.spec.exec;
        // `/tmp` itself is replaced even if it is the working directory.
        let is_in_tmp =
            |path: &Path| TMP_FOLDERS.map(Path::new).iter().any(|tmp| path.starts_with(tmp) && path != *tmp);
        let mut shared = sandbox.paths().map(|(_, listed)| &listed.path).chain(dir);
        sandbox.private_tmp && is_in_tmp(path) && !shared.any(|folder| is_in_tmp(folder) && path.starts_with(folder))
    }

    fn refuse_conflicts(&self, report: &Report) {
        let spec = &self.spec;
        let given = |key| self.given.contains_key(key);
        if let Some(key) = self.own.keys().find(|key| key.starts_with("schedule.")).filter(|_| !given("schedule.cron"))
        {
            self.error(report, key, &format!("it has {key}, but no schedule.cron"), None);
        }
        for (key, _) in [("essential", spec.essential), ("run_once", spec.run_once)]
            .into_iter()
            .filter(|(_, on)| *on && spec.is_scheduled())
        {
            self.error(
                report,
                key,
                &format!("a scheduled job is never finished for good, so it cannot have {key} = true"),
                None,
            );
        }
        for key in CONTAINER_ONLY_KEYS
            .into_iter()
            .filter(|key| self.own.contains_key(key) && !given("image") && !given("rootfs"))
        {
            self.error(report, key, &format!("{key} is for a container, and it has no image or rootfs"), None);
        }
        if spec.exec.command.is_empty()
            && spec.image().is_none()
            && self.container.args.is_empty()
            && !["command", "shell", "image"].into_iter().any(given)
        {
            self.error(
                report,
                "command",
                "it has nothing to run",
                Some(r#"add command = ["program", "argument"], or shell = "...""#),
            );
        }
        if let Some(claim) = self.container.claims().find(|it| self.replicas.is_none() && expand_replica(it, 0) != *it)
        {
            let cause =
                format!("it has the claim {claim:?}, and {{replica}} expands only in a process that has replicas");
            self.error(report, "mounts", &cause, None);
        }
        if self.own.contains_key("singleton.duration") && !given("singleton.lease") {
            self.error(report, "singleton.duration", "it has singleton.duration, but no singleton.lease", None);
        }
        for key in ["log.stderr_path", "log.mode", "log.owner"] {
            if self.own.contains_key(key) && !spec.log.to.has_file() {
                let cause = format!("{key} is for a log file, and it has none with log.to = \"{}\"", spec.log.to);
                self.error(report, key, &cause, Some(r#"set log.to = "file" or "both""#));
            }
        }
        if spec.pace.max_period.is_some_and(|max| max < spec.pace.min_period) {
            self.error(report, "loop.max_period", "loop.max_period is less than loop.min_period", None);
        }
    }

    /// Warns of settings that are legal, but will not do what they seem to.
    fn warn_of_surprises(&self, report: &Report) {
        let spec = &self.spec;
        if spec.restart == Restart::Always && spec.max_restarts.is_some() {
            let cause = "with restart = \"Always\", max_restarts counts clean exits too, so it ends a healthy loop";
            self.warning(report, "max_restarts", cause, Some("backoff_limit counts crashes only"));
        }
        let can_fail = spec.backoff_limit.is_some() || spec.rules.iter().any(|rule| rule.action == RuleAction::Fail);
        // A member can also end with its pod.
        if spec.essential
            && self.given.contains_key("essential")
            && !spec.can_succeed()
            && !can_fail
            && spec.pod.is_none()
        {
            let cause = "it is essential, but with restart = \"Always\" and no limit it never finishes, so it never ends the daemon";
            self.warning(report, "essential", cause, Some("set backoff_limit, or another restart policy"));
        }
        if spec.log.path.is_some() && !spec.log.to.has_file() {
            self.warning(
                report,
                "log.path",
                &format!("log.path has no effect with log.to = \"{}\"", spec.log.to),
                None,
            );
        }
        // Where `log.to` is not given, the same config may be run as PID 1, and then has a stdout.
        if self.own.contains_key("log.prefix")
            && self.given.contains_key("log.to")
            && matches!(spec.log.to, LogTo::File | LogTo::None)
        {
            let cause = format!("log.prefix has no effect with log.to = \"{}\"", spec.log.to);
            self.warning(report, "log.prefix", &cause, None);
        }
        // The packaged config gives every process a default for `quarantine.retry`, whatever its profile.
        let mut chosen = self.given.keys().filter(|key| **key != "quarantine.retry" || self.own.contains_key(*key));
        let own_profile_key =
            chosen.find(|key| ["loop.", "flap.", "quarantine."].iter().any(|table| key.starts_with(table)));
        if let Some(key) = own_profile_key.filter(|_| spec.profile == Profile::Kubelet) {
            self.warning(report, key, &format!("{key} has no effect with profile = \"kubelet\""), None);
        }
    }
}
