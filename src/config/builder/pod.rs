//! A pod while it is being read.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::port::PortBuilder;
use super::process::ProcessBuilder;
use super::schedule::{SLOT_RETRIES, ScheduleBuilder};
use super::service::PodMetadata;
use crate::config::syntax::report::{Place, Report};
use crate::config::syntax::table::GivenKeys;
use crate::spec::{Member, Name, NetworkMode, PodSpec, Replication, Restart, Role};

#[derive(Clone, Default)]
pub struct PodBuilder {
    pub name: String,
    /// Where the pod was declared. The pod that is made for a scheduled process has no place.
    pub at: Option<Place>,
    /// The init steps and sidecars, in the order in which they start.
    pub steps: Vec<Step>,
    pub main: Vec<String>,
    pub replicas: Option<u32>,
    pub schedule: ScheduleBuilder,
    /// If this limit is given, a member that its policy leaves `Failed` has the pod retried as a whole.
    pub backoff_limit: Option<u32>,
    pub relaunch_after: Option<u32>,
    pub timeout: Option<Duration>,
    pub parallelism: Option<u32>,
    pub replication: Replication,
    pub network: Option<NetworkMode>,
    pub ports: Vec<PortBuilder>,
    /// Only a manifest's pod has this.
    pub metadata: Option<PodMetadata>,
    pub given: GivenKeys,
}

#[derive(Clone)]
pub struct Step {
    pub name: String,
    pub role: Role,
}

impl PodBuilder {
    /// A name that is both an init step and a sidecar is a sidecar that starts at that place among the steps.
    pub fn place_sidecars(&mut self) {
        let sidecars = self.steps.iter().filter(|step| step.role == Role::Sidecar);
        let mut unplaced: BTreeSet<_> = sidecars.map(|step| step.name.clone()).collect();
        let mut placed = BTreeSet::new();
        self.steps.retain_mut(|Step { name, role }| {
            if *role == Role::Sidecar {
                return !placed.remove(name);
            }
            if let Some(name) = unplaced.take(name) {
                placed.insert(name);
                *role = Role::Sidecar;
            }
            true
        });
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, Role)> {
        let steps = self.steps.iter().map(|step| (step.name.as_str(), step.role));
        steps.chain(self.main.iter().map(|name| (name.as_str(), Role::Main)))
    }

    pub fn error(&self, report: &Report, key: &str, cause: &str, help: Option<String>) {
        report.error(
            self.given.get(key).or(self.at.as_ref()),
            format!("cannot load pod {:?}: {cause}", self.name),
            help,
        );
    }

    /// Makes a process a member of this pod, and gives it the restart policy that its role needs.
    pub fn add_member(&self, process: &mut ProcessBuilder, role: Role, report: &Report) {
        if let Some(member) = &process.spec.pod {
            return self.error(report, "", &format!("{:?} is already in the pod {:?}", process.name, member.pod), None);
        }
        for key in ["replicas", "schedule.cron"].into_iter().filter(|key| process.given.contains_key(key)) {
            let cause = format!("it is in the pod {:?}, so {key} belongs to the pod", self.name);
            process.error(report, key, &cause, None);
        }
        let restart = process.spec.restart;
        let is_scheduled = self.schedule.cron.is_some();
        process.spec.restart = match role {
            Role::Sidecar => Restart::Always,
            Role::Init if restart == Restart::Always => Restart::OnFailure,
            Role::Main if is_scheduled && !process.given.contains_key("restart") => Restart::OnFailure,
            Role::Init | Role::Main => restart,
        };
        if process.own.contains_key("restart") && process.spec.restart != restart {
            let cause = format!("as its pod's {role}, it has restart = \"{}\"", process.spec.restart);
            process.warning(report, "restart", &cause, None);
        }
        process.replicas = self.replicas;
        let (pod, relaunch_after) = (self.name.as_str().into(), self.relaunch_after);
        process.spec.pod =
            Some(Member { pod, role, relaunch_after, retries_whole: self.backoff_limit.is_some(), is_scheduled });
    }

    /// Returns the pod itself, or each of its replicas.
    pub fn instances(
        &self,
        local_zone: impl FnOnce() -> TimeZone,
        is_container: impl Fn(&str) -> bool,
    ) -> Vec<(Name, PodSpec)> {
        let schedule = self.schedule.finish(local_zone);
        let is_implied = self.at.is_none();
        let backoff_limit = self.backoff_limit.or((schedule.is_some() && !is_implied).then_some(SLOT_RETRIES));
        let has_container = self.members().any(|(name, _)| is_container(name));
        let instance = |suffix: String| {
            let named = |name: &String| Name::from(format!("{name}{suffix}"));
            let steps = self.steps.iter().map(|step| named(&step.name)).collect();
            let main = self.main.iter().map(named).collect();
            (
                named(&self.name),
                PodSpec {
                    steps,
                    main,
                    schedule: schedule.clone(),
                    backoff_limit,
                    timeout: self.timeout,
                    parallelism: self.parallelism,
                    replication: self.replication,
                    has_container,
                },
            )
        };
        match self.replicas {
            Some(replicas) => (0..replicas).map(|index| instance(format!(":{index}"))).collect(),
            None => vec![instance(String::new())],
        }
    }
}
