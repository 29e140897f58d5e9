//! `[pod.NAME]`, and the schedules that pods and processes share the keys of.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::draft::{Draft, MOST_PROCESSES};
use super::field::Field;
use super::report::{Place, Report, suggest};
use super::table::{Given, Key, keys};
use crate::spec::{Member, Name, Overlap, PodSpec, Restart, Role, Schedule, Slots};

/// The retries of each slot of a schedule, unless it says otherwise.
pub const SLOT_RETRIES: u32 = 6;

#[derive(Clone, Default)]
pub struct ScheduleDraft {
    pub cron: Option<Slots>,
    pub zone: Option<TimeZone>,
    pub overlap: Option<Overlap>,
    pub deadline: Option<Duration>,
}

impl ScheduleDraft {
    pub fn finish(&self) -> Option<Schedule> {
        Some(Schedule {
            cron: self.cron.clone()?,
            zone: self.zone.clone().unwrap_or_else(TimeZone::system),
            overlap: self.overlap.unwrap_or(Overlap::Forbid),
            deadline: self.deadline,
        })
    }
}

pub fn cron(field: &Field<'_>) -> Option<Slots> {
    field.or_fail(Slots::parse(field.text()?))
}

pub fn zone(field: &Field<'_>) -> Option<TimeZone> {
    let name = field.text()?;
    TimeZone::get(name).ok().or_else(|| {
        let known: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let help = suggest(name, known.iter().map(String::as_str));
        field.fail(format_args!("{name:?} is not a time zone, such as \"Europe/Berlin\" or \"UTC\""), help)
    })
}

#[derive(Clone, Default)]
pub struct PodDraft {
    pub name: String,
    pub at: Option<Place>,
    /// The names of init steps and sidecars, in the order in which they start.
    pub steps: Vec<(String, Role)>,
    pub main: Vec<String>,
    pub replicas: Option<u32>,
    pub schedule: ScheduleDraft,
    /// If it is given, a member that its policy leaves `Failed` has the pod retried as a whole.
    pub backoff_limit: Option<u32>,
    pub relaunch_after: Option<u32>,
    pub timeout: Option<Duration>,
    pub parallelism: Option<u32>,
    pub given: Given,
}

pub const KEYS: &[Key<PodDraft>] = keys! { |pod, field|
    "init" => pod.steps.splice(..0, names(field)?.into_iter().map(|name| (name, Role::Init))),
    "sidecars" => pod.steps.extend(names(field)?.into_iter().map(|name| (name, Role::Sidecar))),
    "main" => pod.main = names(field)?,
    "replicas" => pod.replicas = Some(field.integer(0..=MOST_PROCESSES as u32)?),
    "backoff_limit" => pod.backoff_limit = Some(field.count()?),
    "relaunch_after" => pod.relaunch_after = Some(field.integer(1..=u32::MAX)?),
    "parallelism" => pod.parallelism = Some(field.integer(1..=u32::MAX)?),
    "timeout" => pod.timeout = Some(field.positive_duration()?),
    "schedule.cron" => pod.schedule.cron = Some(cron(field)?),
    "schedule.zone" => pod.schedule.zone = Some(zone(field)?),
    "schedule.overlap" => pod.schedule.overlap = Some(field.word()?),
    "schedule.deadline" => pod.schedule.deadline = Some(field.positive_duration()?),
};

fn names(field: &Field<'_>) -> Option<Vec<String>> {
    field.list(|name| name.name(name.text()?))
}

impl PodDraft {
    /// A name that is both an init step and a sidecar is a sidecar that starts at that place among the steps.
    pub fn place_sidecars(&mut self) {
        let mut place = 0;
        while let Some((name, Role::Init)) = self.steps.get(place) {
            if let Some(again) = self.steps.iter().position(|step| step.0 == *name && step.1 == Role::Sidecar) {
                self.steps[place] = self.steps.remove(again);
            }
            place += 1;
        }
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, Role)> {
        let steps = self.steps.iter().map(|(name, role)| (name.as_str(), *role));
        steps.chain(self.main.iter().map(|name| (name.as_str(), Role::Main)))
    }

    pub fn error(&self, report: &Report, key: &str, cause: &str, help: Option<String>) {
        report.error(
            self.given.get(key).or(self.at.as_ref()),
            format!("cannot load pod {:?}: {cause}", self.name),
            help,
        );
    }

    /// Makes a process a member.
    pub fn enrol(&self, draft: &mut Draft, role: Role, report: &Report) {
        if let Some(member) = &draft.spec.pod {
            return self.error(report, "", &format!("{:?} is already in the pod {:?}", draft.name, member.pod), None);
        }
        for key in ["replicas", "schedule.cron"].into_iter().filter(|key| draft.given.contains_key(key)) {
            let cause = format!("it is in the pod {:?}, so {key} belongs to the pod", self.name);
            draft.error(report, key, &cause, None);
        }
        let (restart, has_own) = (draft.spec.restart, draft.own.contains_key("restart"));
        let is_scheduled = self.schedule.cron.is_some();
        draft.spec.restart = match role {
            Role::Sidecar => Restart::Always,
            Role::Init if restart == Restart::Always => Restart::OnFailure,
            Role::Main if is_scheduled && !draft.given.contains_key("restart") => Restart::OnFailure,
            Role::Init | Role::Main => restart,
        };
        if has_own && draft.spec.restart != restart {
            let cause = format!("as its pod's {role}, it has restart = \"{}\"", draft.spec.restart);
            draft.warning(report, "restart", &cause, None);
        }
        draft.replicas = self.replicas;
        let (pod, relaunch_after) = (self.name.as_str().into(), self.relaunch_after);
        draft.spec.pod =
            Some(Member { pod, role, relaunch_after, retries_whole: self.backoff_limit.is_some(), is_scheduled });
    }

    /// The pod itself, or each of its replicas.
    pub fn instances(&self) -> Vec<(Name, PodSpec)> {
        let schedule = self.schedule.finish();
        let is_implied = self.at.is_none();
        let backoff_limit = self.backoff_limit.or((schedule.is_some() && !is_implied).then_some(SLOT_RETRIES));
        let instance = |suffix: String| {
            let named = |name: &String| Name::from(format!("{name}{suffix}"));
            let (steps, main) =
                (self.steps.iter().map(|(name, _)| named(name)).collect(), self.main.iter().map(named).collect());
            (
                named(&self.name),
                PodSpec {
                    steps,
                    main,
                    schedule: schedule.clone(),
                    backoff_limit,
                    timeout: self.timeout,
                    parallelism: self.parallelism,
                },
            )
        };
        match self.replicas {
            Some(replicas) => (0..replicas).map(|index| instance(format!(":{index}"))).collect(),
            None => vec![instance(String::new())],
        }
    }
}
