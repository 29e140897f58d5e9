//! Counting a container's restarts by cause, each once.
//!
//! A status has a count and two exits at most, so some exits are never seen. Instances are numbered by the restart
//! count that they ran under, and restart N is caused by the exit of instance N-1.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::events::KubeletEvent;
use super::kills::{Killed, Kills};
use super::pod::{Container, ContainerState, Exit, Pod};
use super::reasons::ContainerReason;
use crate::policy::State;
use crate::policy::node_pods::Cause;
use crate::spec::Restart;

/// One container's restarts. It is stored, so a field may be added but not removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RestartCounts {
    /// The index is a [`Cause`].
    pub restarts: [u32; 4],
    /// Restarts have been counted up to this restart count.
    seen: u32,
    last: Option<SeenExit>,
    kills: Kills,
    /// An earlier release did not store this.
    unseen: Option<Unseen>,
}

/// What is made of the restarts whose cause is unknown. They are judged once, by the first exit that is seen after them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Unseen {
    like_crashes: u32,
    unjudged: u32,
    /// One crash after a gap says little of a container that was looping cleanly before it.
    follow_clean_exit: bool,
}

impl Unseen {
    fn add(&mut self, count: u32) {
        if !self.follow_clean_exit {
            self.unjudged += count;
        }
    }

    fn judge_by(&mut self, cause: Cause) {
        match cause {
            // An exit that is seen and yet unknown had the code 0, and no Events to say more.
            Cause::Clean | Cause::Unknown => *self = Self { unjudged: 0, follow_clean_exit: true, ..*self },
            Cause::Crash => *self = Self { like_crashes: self.like_crashes + self.unjudged, ..Self::default() },
            // A reboot says nothing of how the runs before it ended.
            Cause::Lost => {}
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SeenExit {
    instance: u32,
    id: String,
    finished_at: Option<Timestamp>,
    cause: Cause,
    /// The exit is a crash only for want of evidence, which may yet come.
    #[serde(default)]
    is_presumed: bool,
}

impl SeenExit {
    fn is(&self, exit: &Exit) -> bool {
        (&self.id, self.finished_at) == (&exit.id, exit.finished_at)
    }
}

impl Exit {
    pub fn looks_clean(&self) -> bool {
        self.exit_code == 0 && self.reason != ContainerReason::OomKilled
    }
}

impl RestartCounts {
    /// Returns the exits in a status that have not been counted, each with its instance.
    pub fn uncounted_exits<'a>(&self, container: &'a Container) -> Vec<(u32, &'a Exit)> {
        let count = container.restart_count;
        let is_known_earlier = |exit: &Exit| {
            self.last.as_ref().is_some_and(|last| last.instance < count && last.is(exit) && exit.finished_at.is_some())
        };
        let last = container.last_exit.as_ref().and_then(|exit| match &container.state {
            // The count rises only when the next instance is made, so in a back-off the last exit is this one's own.
            ContainerState::Waiting(reason)
                if !is_known_earlier(exit)
                    && !matches!(reason, ContainerReason::ContainerCreating | ContainerReason::PodInitializing) =>
            {
                Some((count, exit))
            }
            ContainerState::Waiting(_) | ContainerState::Running | ContainerState::Terminated(_) => {
                Some((count.checked_sub(1)?, exit))
            }
        });
        last.into_iter()
            .chain(container.exit().map(|exit| (count, exit)))
            .filter(|(instance, _)| *instance >= self.seen.min(count))
            .collect()
    }

    /// `events` are the pod's, or `None` if they could not be listed.
    pub fn observe(&mut self, container: &Container, events: Option<&[KubeletEvent]>) {
        if container.restart_count < self.seen {
            // The kubelet has lost count, as it may after a reboot.
            self.judge_by_uncounted_exit();
            self.seen = container.restart_count;
            self.last = None;
        }
        for (instance, exit) in self.uncounted_exits(container) {
            self.count_up_to(instance);
            if self.last.as_ref().is_some_and(|last| !last.is(exit)) {
                self.judge_by_uncounted_exit();
            }
            self.last = Some(self.classify(container, instance, exit, events));
        }
        self.count_up_to(container.restart_count);
        self.kills.remember(container, events.unwrap_or_default());
    }

    /// An exit judges the unseen restarts when its own restart is counted. This is for one that is forgotten before that.
    fn judge_by_uncounted_exit(&mut self) {
        if let Some(last) = self.last.as_ref().filter(|last| last.instance >= self.seen) {
            let mut unseen = self.unseen();
            unseen.judge_by(last.cause);
            self.unseen = Some(unseen);
        }
    }

    fn classify(
        &mut self,
        container: &Container,
        instance: u32,
        exit: &Exit,
        events: Option<&[KubeletEvent]>,
    ) -> SeenExit {
        let seen = |cause| SeenExit {
            instance,
            id: exit.id.clone(),
            finished_at: exit.finished_at,
            cause,
            is_presumed: false,
        };
        if matches!(exit.reason, ContainerReason::Unknown | ContainerReason::ContainerStatusUnknown) {
            return seen(Cause::Lost);
        }
        // An Event may have moved on to a later kill, or be out of reach now.
        let is_known_crash = self.last.as_ref().is_some_and(|last| {
            (last.instance, last.finished_at, last.cause) == (instance, exit.finished_at, Cause::Crash)
                && !last.is_presumed
        });
        if !exit.looks_clean() || is_known_crash {
            return seen(Cause::Crash);
        }
        match self.kills.classify(container, instance, exit, events.unwrap_or_default()) {
            Killed::Yes => seen(Cause::Crash),
            Killed::Presumably => SeenExit { is_presumed: true, ..seen(Cause::Crash) },
            Killed::No if events.is_some() => seen(Cause::Clean),
            Killed::No => seen(Cause::Unknown),
        }
    }

    fn count_up_to(&mut self, count: u32) {
        let (mut left, mut unseen) = (count.saturating_sub(self.seen), self.unseen());
        if let Some(last) = self.last.as_ref().filter(|last| (self.seen..count).contains(&last.instance)) {
            self.restarts[last.cause as usize] += 1;
            unseen.judge_by(last.cause);
            left -= 1;
        }
        self.restarts[Cause::Unknown as usize] += left;
        unseen.add(left);
        self.unseen = Some(unseen);
        self.seen = self.seen.max(count);
    }

    /// An earlier release did not note which exit it saw first, so any clean one clears its unknown restarts.
    fn unseen(&self) -> Unseen {
        self.unseen.unwrap_or_else(|| {
            let [clean, _crash, _lost, unknown] = self.restarts;
            let unjudged = if clean > 0 { 0 } else { unknown };
            Unseen { like_crashes: 0, unjudged, follow_clean_exit: clean > 0 && self.last_was_clean() }
        })
    }

    fn last_was_clean(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.cause == Cause::Clean)
    }

    pub fn of_any_cause(&self) -> u32 {
        self.restarts.iter().sum()
    }

    /// Returns how many restarts count toward an eviction, unless clean ones are to count too.
    pub fn not_clean(&self) -> u32 {
        let [_clean, crash, lost, _unknown] = self.restarts;
        let Unseen { like_crashes, unjudged, .. } = self.unseen();
        // An exit may be classified anew until the next run starts, and only then is its judgement kept.
        let has_just_crashed = self.last.as_ref().is_some_and(|last| last.cause == Cause::Crash);
        crash + lost + like_crashes + if has_just_crashed { unjudged } else { 0 }
    }

    pub fn state(&self, container: &Container, pod: &Pod) -> State {
        let waiting = if self.last_was_clean() { State::CleanLoop } else { State::CrashLoopBackOff };
        match &container.state {
            ContainerState::Running if pod.is_deleted => State::Stopping,
            ContainerState::Running => State::Running,
            ContainerState::Waiting(ContainerReason::CrashLoopBackOff) => waiting,
            ContainerState::Waiting(_) => State::Pending,
            ContainerState::Terminated(exit) => {
                let policy_restarts = match container.policy {
                    Restart::Always => true,
                    Restart::OnFailure => !exit.looks_clean(),
                    Restart::Never => false,
                };
                if policy_restarts && !pod.is_finished() && !pod.is_deleted {
                    waiting
                } else if exit.looks_clean() {
                    State::Succeeded
                } else {
                    State::Failed
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::pod;
    use super::*;

    /// Each status is a count, whether it is backing off, and the code of its last exit, which lasted ten seconds.
    /// That is too short for its probe, so only a kill within a run makes a crash of it.
    fn counted(statuses: &[(u32, bool, i32)], kills: Option<&[Timestamp]>) -> RestartCounts {
        let mut counted = RestartCounts::default();
        let killing = |at: &Timestamp| {
            let json = json!({
                "reason": "Killing", "message": "Container app failed liveness probe", "lastTimestamp": at,
                "involvedObject": { "fieldPath": "spec.containers{app}" },
            });
            KubeletEvent::new(serde_json::from_value(json).unwrap())
        };
        let events: Option<Vec<_>> = kills.map(|kills| kills.iter().filter_map(killing).collect());
        for &(restart_count, is_backing_off, exit_code) in statuses {
            let at = |second: u32| {
                Timestamp::from_second((100 * (restart_count + u32::from(is_backing_off)) + second).into()).ok()
            };
            let last_exit = Some(Exit { exit_code, started_at: at(0), finished_at: at(10), ..Exit::default() });
            let state = if is_backing_off {
                ContainerState::Waiting(ContainerReason::CrashLoopBackOff)
            } else {
                ContainerState::Running
            };
            let container = Container {
                name: "app".to_owned(),
                kind: pod::ContainerKind::Main,
                policy: Restart::Always,
                can_be_killed: true,
                liveness: Some(pod::Probe { initial_delay_seconds: 60, failure_threshold: 3 }),
                startup: None,
                grace_seconds: 30,
                restart_count,
                state,
                last_exit,
            };
            counted.observe(&container, events.as_deref());
            counted.observe(&container, events.as_deref());
        }
        counted
    }

    #[test]
    fn each_restart_is_counted_once_by_the_exit_before_it() {
        let counts = |statuses: &[_]| counted(statuses, Some(&[])).restarts;
        assert_eq!(counts(&[(0, true, 1)]), [0, 0, 0, 0]);
        assert_eq!(counts(&[(0, true, 1), (1, false, 1), (1, true, 0), (2, true, 1)]), [1, 1, 0, 0]);
        assert_eq!(counts(&[(1, false, 1), (5, false, 0)]), [1, 1, 0, 3]);
        assert_eq!(counts(&[(3, false, 1), (0, false, 1), (1, false, 0)]), [1, 1, 0, 2]);
    }

    #[test]
    fn a_kill_is_a_crash() {
        let killed_at = |second| counted(&[(1, false, 0)], Some(&[Timestamp::from_second(second).unwrap()])).restarts;
        assert_eq!([killed_at(108), killed_at(100), killed_at(150)], [[0, 1, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]]);
        assert_eq!(counted(&[(1, false, 0)], None).restarts, [0, 0, 0, 1]);
    }

    #[test]
    fn unseen_restarts_keep_the_judgement_of_the_first_exit_that_was_seen() {
        for (statuses, not_clean) in [
            (&[(50, true, 0)][..], 0),
            (&[(50, true, 1)], 50),
            (&[(50, false, 0), (50, true, 1), (51, false, 1)], 1),
            (&[(50, true, 0), (51, true, 1), (52, true, 1)], 1),
            (&[(50, false, 1), (51, false, 0)], 50),
            (&[(1, false, 0), (50, false, 1)], 1),
            (&[(1, false, 1), (50, false, 0), (51, false, 1)], 2),
            (&[(1, false, 1), (50, false, 1)], 50),
            (&[(50, true, 0), (0, true, 1), (1, false, 1)], 1),
            (&[(50, true, 1), (0, true, 0), (1, false, 0)], 50),
        ] {
            assert_eq!(counted(statuses, Some(&[])).not_clean(), not_clean, "{statuses:?}");
        }
        let without_events = counted(&[(50, false, 0)], None);
        assert_eq!([without_events.not_clean(), without_events.of_any_cause()], [0, 50]);
        assert_eq!(counted(&[(50, false, 0), (51, false, 1)], None).not_clean(), 1);
    }

    #[test]
    fn an_exit_judges_though_another_takes_its_place_under_the_same_count() {
        let backing_off = |exit_code: i32, id: &str| {
            let status = json!({
                "name": "app", "restartCount": 50, "state": { "waiting": { "reason": "CrashLoopBackOff" } },
                "lastState": { "terminated": { "exitCode": exit_code, "containerID": id } },
            });
            Pod::new(
                &json!({ "spec": { "containers": [{ "name": "app" }] }, "status": { "containerStatuses": [status] } }),
            )
        };
        let mut counts = RestartCounts::default();
        for pod in [backing_off(0, "first"), backing_off(1, "second")] {
            counts.observe(&pod.containers[0], Some(&[]));
        }
        assert_eq!([counts.not_clean(), counts.of_any_cause()], [0, 50]);
    }

    #[test]
    fn unseen_restarts_that_an_earlier_release_stored_count_only_if_it_saw_no_clean_exit() {
        for (restarts, not_clean) in [([1, 1, 0, 49], 1), ([0, 2, 0, 49], 51)] {
            let last = json!({ "instance": 50, "id": "", "cause": "crash" });
            let mut old: RestartCounts =
                serde_json::from_value(json!({ "restarts": restarts, "seen": 51, "last": last })).unwrap();
            assert_eq!(old.not_clean(), not_clean);
            old.count_up_to(51);
            assert_eq!(old.not_clean(), not_clean);
        }
    }

    #[test]
    fn counts_from_before_kills_were_stored_are_read_and_keep_their_fields() {
        let last = json!({ "instance": 0, "id": "", "finished_at": "1970-01-01T00:01:50Z", "cause": "crash" });
        let old: RestartCounts =
            serde_json::from_value(json!({ "restarts": [0, 1, 0, 0], "seen": 1, "last": last })).unwrap();
        let new = counted(&[(1, false, 1)], Some(&[]));
        assert_eq!(old, RestartCounts { unseen: None, ..new.clone() });
        let mut stored = serde_json::to_value(new).unwrap();
        stored["last"].as_object_mut().unwrap().remove("is_presumed");
        assert_eq!(stored["last"], last);
    }
}
