//! A process while it is being read: its settings so far, and where each was written.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::check_keys::ProbeDraft;
use super::container_keys::NEED_A_CONTAINER;
use super::field::Field;
use super::pod::ScheduleDraft;
use super::process_keys::KEYS;
use super::report::{Place, Report};
use super::table::{self, Given};
use crate::spec::{
    Container, Hook, LogTo, Name, ProbeKind, ProcessSpec, Profile, Restart, Singleton, StopTarget, Volume,
};

pub const MOST_PROCESSES: usize = 10_000;

#[derive(Clone, Default)]
pub struct Draft {
    pub name: String,
    /// Where it was declared.
    pub at: Option<Place>,
    pub spec: ProcessSpec,
    /// It counts only if it has an image or a root.
    pub container: Container,
    pub replicas: Option<u32>,
    pub uses_shell: bool,
    pub probes: BTreeMap<ProbeKind, ProbeDraft>,
    pub hook_timeout: Option<Duration>,
    pub lease: Option<String>,
    pub lease_duration: Option<Duration>,
    pub schedule: ScheduleDraft,
    pub given: Given,
    /// Those of `given` that did not come from `[defaults]`.
    pub own: Given,
}

impl Draft {
    /// Lays a table of process keys over what is there. Returns the keys that it had.
    pub fn read(&mut self, table: &Field<'_>) -> Given {
        let given = table::read(table, KEYS, self);
        for (one, other) in [("command", "shell"), ("image", "rootfs")] {
            if let (Some(_), Some(place)) = (given.get(one), given.get(other)) {
                let message = format!("cannot load {}: it has both `{one}` and `{other}`", table.subject);
                table.report.error(Some(place), message, Some("keep one of them".to_owned()));
            }
        }
        self.given.extend(given.clone());
        given
    }

    /// Where a key was written; or the process's name, if it was not.
    pub fn place(&self, key: &str) -> Option<&Place> {
        self.given.get(key).or(self.at.as_ref())
    }

    pub fn error(&self, report: &Report, key: &str, cause: &str, help: Option<&str>) {
        report.error(self.place(key), format!("cannot load process {:?}: {cause}", self.name), help.map(str::to_owned));
    }

    pub fn warning(&self, report: &Report, key: &str, cause: &str, help: Option<&str>) {
        report.warning(self.place(key), format!("process {:?}: {cause}", self.name), help.map(str::to_owned));
    }

    pub fn is_container(&self) -> bool {
        self.container.image.is_some() || self.container.rootfs.is_some()
    }

    /// Fills in the defaults that depend on other keys.
    pub fn complete(&mut self, report: &Report) {
        let given = |key| self.given.contains_key(key);
        let duration = self.lease_duration.unwrap_or(Singleton::DEFAULT_DURATION);
        self.spec.exec.singleton = self.lease.clone().map(|lease| Singleton { lease, duration });
        if self.is_container() {
            self.spec.exec.inherit_env &= given("inherit_env");
            self.spec.exec.container = Some(Box::new(self.container.clone()));
        }
        if self.uses_shell && !given("stop.target") {
            self.spec.stop.target = StopTarget::Group;
        }
        if given("log.path") && !given("log.to") && !self.spec.log.to.has_file() {
            self.spec.log.to = LogTo::File;
        }

        for (kind, probe) in std::mem::take(&mut self.probes) {
            let key = format!("probe.{kind}");
            let lacks_kind = !probe.has_kind && self.own.contains_key(&*key);
            match probe.finish() {
                Some(probe) => drop(self.spec.probes.insert(kind, Box::new(probe))),
                None if lacks_kind => self.error(
                    report,
                    &key,
                    &format!("{key} has nothing to try"),
                    Some("add one of exec, shell, http, tcp and grpc"),
                ),
                None => {}
            }
        }
        for hook in self.spec.hooks.values_mut().filter(|hook| hook.timeout.is_zero()) {
            hook.timeout = self.hook_timeout.unwrap_or(Hook::DEFAULT_TIMEOUT);
        }
    }

    /// Checks the keys against each other, once it is in its pod.
    pub fn check(&self, report: &Report) {
        let (spec, given) = (&self.spec, |key| self.given.contains_key(key));
        for (kind, probe) in &spec.probes {
            let key = format!("probe.{kind}");
            match (kind, &probe.cadence) {
                (ProbeKind::Startup | ProbeKind::Liveness, cadence) if cadence.successes != 1 => {
                    self.error(report, &key, &format!("{key}.successes must be 1"), None)
                }
                (ProbeKind::Readiness, cadence) if cadence.grace.is_some() => {
                    self.error(report, &key, "a readiness probe ends no run, so it has no grace", None)
                }
                _ => {}
            }
        }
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
        for key in
            NEED_A_CONTAINER.into_iter().filter(|key| self.own.contains_key(key) && !given("image") && !given("rootfs"))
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
        if self.own.contains_key("singleton.duration") && !given("singleton.lease") {
            self.error(report, "singleton.duration", "it has singleton.duration, but no singleton.lease", None);
        }
        if spec.pace.max_period.is_some_and(|max| max < spec.pace.min_period) {
            self.error(report, "loop.max_period", "loop.max_period is less than loop.min_period", None);
        }
        if spec.restart == Restart::Always && spec.max_restarts.is_some() {
            let cause = "with restart = \"Always\", max_restarts counts clean exits too, so it ends a healthy loop";
            self.warning(report, "max_restarts", cause, Some("backoff_limit counts crashes only"));
        }
        if spec.log.path.is_some() && !spec.log.to.has_file() {
            self.warning(
                report,
                "log.path",
                &format!("log.path has no effect with log.to = \"{}\"", spec.log.to),
                None,
            );
        }
        // The packaged config gives every process a default for `quarantine.retry`, whatever its profile.
        let mut chosen = self.given.keys().filter(|key| **key != "quarantine.retry" || self.own.contains_key(*key));
        let own_profile_key =
            chosen.find(|key| ["loop.", "flap.", "quarantine."].iter().any(|table| key.starts_with(table)));
        if let Some(key) = own_profile_key.filter(|_| spec.profile == Profile::Kubelet) {
            self.warning(report, key, &format!("{key} has no effect with profile = \"kubelet\""), None);
        }
    }

    /// Roughly how much memory one replica's settings take.
    pub fn bytes(&self) -> usize {
        let exec = &self.spec.exec;
        let files = self
            .container
            .mounts
            .iter()
            .flat_map(|mount| if let Volume::Files { files, .. } = &mount.source { &files[..] } else { &[] });
        exec.command
            .iter()
            .chain(exec.env.keys())
            .chain(exec.env.values())
            .chain(&self.container.args)
            .map(|text| text.len() + size_of::<String>())
            .chain(files.map(|file| file.content.len()))
            .sum()
    }

    /// The process itself, or each of its replicas.
    pub fn instances(&self) -> Vec<(Name, ProcessSpec)> {
        let Some(replicas) = self.replicas else { return vec![(self.name.as_str().into(), self.spec.clone())] };
        let replica = |index| {
            let mut spec = self.spec.clone();
            let checks = spec
                .probes
                .values_mut()
                .map(|probe| &mut probe.handler)
                .chain(spec.hooks.values_mut().map(|hook| &mut hook.handler));
            for text in spec
                .exec
                .command
                .iter_mut()
                .chain(spec.exec.env.values_mut())
                .chain(spec.exec.singleton.as_mut().map(|singleton| &mut singleton.lease))
                .chain(checks.flat_map(|check| check.texts_mut()))
            {
                *text = expand(text, index);
            }
            if let Some(container) = &mut spec.exec.container {
                container.args.iter_mut().chain(&mut container.hostname).for_each(|text| *text = expand(text, index));
                for mount in &mut container.mounts {
                    let source = match &mut mount.source {
                        Volume::Host(path) | Volume::Typed { path, .. } => Some(path),
                        Volume::Shared { .. } | Volume::Files { .. } => None,
                    };
                    source
                        .into_iter()
                        .chain(&mut mount.sub_path)
                        .for_each(|path| *path = expand(&path.to_string_lossy(), index).into());
                }
            }
            spec.pod.iter_mut().for_each(|member| member.pod = format!("{}:{index}", member.pod).into());
            spec.log.path = spec.log.path.map(|path| PathBuf::from(expand(&path.to_string_lossy(), index)));
            (format!("{}:{index}", self.name).into(), spec)
        };
        (0..replicas).map(replica).collect()
    }
}

/// Replaces `{replica}` and `{replica+N}`.
pub fn expand(text: &str, index: u32) -> String {
    const OPENING: &str = "{replica";
    let mut parts = text.split(OPENING);
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let placeholder = part.split_once('}').and_then(|(offset, rest)| match offset.trim() {
            "" => Some((0, rest)),
            offset => Some((offset.strip_prefix('+')?.trim().parse::<u32>().ok()?, rest)),
        });
        match placeholder {
            Some((offset, rest)) => expanded += &format!("{}{rest}", u64::from(index) + u64::from(offset)),
            None => expanded += &format!("{OPENING}{part}"),
        }
    }
    expanded
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_two_placeholders_expand() {
        let text = "{replica} :{replica+8000} {replicas} {replica-1} ${HOME} {replica";
        assert_eq!(super::expand(text, 2), "2 :8002 {replicas} {replica-1} ${HOME} {replica");
    }
}
