//! Counting a container's restarts by cause, each once.
//!
//! A status has a count and two exits at most, so some exits are never seen. Instances are numbered by the restart
//! count that they ran under, and restart N is caused by the exit of instance N-1.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pod::{self, Container, Exit, Pod};
use crate::policy::State;
use crate::spec::Restart;
use crate::spec::words::words;

words! {
    pub enum Cause { Clean = "clean", Crash = "crash", Lost = "lost", Unknown = "unknown" }
}

/// Those that [`Tally::state`] gives.
pub const STATES: [State; 7] = [
    State::Pending,
    State::Running,
    State::Stopping,
    State::CleanLoop,
    State::CrashLoopBackOff,
    State::Succeeded,
    State::Failed,
];

/// It is stored, so a field may be added but not removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// By [`Cause`].
    pub restarts: [u32; 4],
    seen: u32,
    last: Option<Seen>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    instance: u32,
    id: String,
    finished_at: Option<Timestamp>,
    cause: Cause,
}

impl Exit {
    pub fn looks_clean(&self) -> bool {
        self.exit_code == 0 && self.reason != "OOMKilled"
    }

    /// `kills` are when the kubelet last killed this container for a fault; `None` if that could not be learnt.
    fn cause(&self, kills: Option<&[Timestamp]>) -> Cause {
        // Times are whole seconds, so a kill in its first second is taken for that of the instance before.
        let is_its = |kill: &Timestamp| {
            let second = |time: Option<Timestamp>| time.map(|time| time.as_second());
            second(self.started_at).is_none_or(|start| {
                kill.as_second() > start || self.started_at == self.finished_at && kill.as_second() == start
            }) && second(self.finished_at).is_none_or(|finish| kill.as_second() <= finish + 1)
        };
        match kills {
            _ if matches!(&*self.reason, "Unknown" | "ContainerStatusUnknown") => Cause::Lost,
            _ if !self.looks_clean() => Cause::Crash,
            Some(kills) if kills.iter().any(is_its) => Cause::Crash,
            Some(_) => Cause::Clean,
            None => Cause::Unknown,
        }
    }
}

impl Tally {
    /// The exits in a status that have not been counted, each with its instance.
    pub fn news<'a>(&self, container: &'a Container) -> Vec<(u32, &'a Exit)> {
        let count = container.restart_count;
        let is_known_earlier = |exit: &Exit| {
            self.last.as_ref().is_some_and(|last| {
                last.instance < count
                    && (&last.id, last.finished_at) == (&exit.id, exit.finished_at)
                    && exit.finished_at.is_some()
            })
        };
        let last = container.last_exit.as_ref().and_then(|exit| match &container.state {
            // The count rises only when the next instance is made, so in a back-off the last exit is this one's own.
            pod::State::Waiting(reason)
                if !is_known_earlier(exit) && !matches!(&**reason, "ContainerCreating" | "PodInitializing") =>
            {
                Some((count, exit))
            }
            _ => Some((count.checked_sub(1)?, exit)),
        });
        last.into_iter()
            .chain(container.exit().map(|exit| (count, exit)))
            .filter(|(instance, _)| *instance >= self.seen.min(count))
            .collect()
    }

    pub fn observe(&mut self, container: &Container, kills: Option<&[Timestamp]>) {
        if container.restart_count < self.seen {
            // The kubelet has lost count, as it may after a reboot.
            (self.seen, self.last) = (container.restart_count, None);
        }
        for (instance, exit) in self.news(container) {
            self.count_up_to(instance);
            let cause = match (exit.cause(kills), &self.last) {
                // An Event may have moved on to a later kill, or be out of reach now.
                (Cause::Clean | Cause::Unknown, Some(last))
                    if last.instance == instance
                        && last.cause == Cause::Crash
                        && last.finished_at == exit.finished_at =>
                {
                    Cause::Crash
                }
                (cause, _) => cause,
            };
            self.last = Some(Seen { instance, id: exit.id.clone(), finished_at: exit.finished_at, cause });
        }
        self.count_up_to(container.restart_count);
    }

    fn count_up_to(&mut self, count: u32) {
        let mut left = count.saturating_sub(self.seen);
        if let Some(last) = self.last.as_ref().filter(|last| (self.seen..count).contains(&last.instance)) {
            self.restarts[last.cause as usize] += 1;
            left -= 1;
        }
        self.restarts[Cause::Unknown as usize] += left;
        self.seen = self.seen.max(count);
    }

    fn last_was_clean(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.cause == Cause::Clean)
    }

    /// The restarts that count toward an eviction.
    pub fn against(&self, count_clean: bool) -> u32 {
        let [clean, crash, lost, unknown] = self.restarts;
        crash
            + lost
            + if count_clean {
                clean + unknown
            } else if self.last_was_clean() {
                0
            } else {
                unknown
            }
    }

    pub fn state(&self, container: &Container, pod: &Pod) -> State {
        let waiting = if self.last_was_clean() { State::CleanLoop } else { State::CrashLoopBackOff };
        match &container.state {
            pod::State::Running if pod.is_deleted => State::Stopping,
            pod::State::Running => State::Running,
            pod::State::Waiting(reason) if reason == "CrashLoopBackOff" => waiting,
            pod::State::Waiting(_) => State::Pending,
            pod::State::Terminated(exit) => match (container.policy, exit.looks_clean()) {
                (Restart::Always, _) | (Restart::OnFailure, false) if !pod.is_finished() && !pod.is_deleted => waiting,
                (_, true) => State::Succeeded,
                (_, false) => State::Failed,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each status is a count, whether it is backing off, and the code of its last exit, which lasted ten seconds.
    fn tally(statuses: &[(u32, bool, i32)], kills: Option<&[Timestamp]>) -> Tally {
        let mut tally = Tally::default();
        for &(restart_count, is_backing_off, exit_code) in statuses {
            let at = |second: u32| {
                Timestamp::from_second((100 * (restart_count + u32::from(is_backing_off)) + second).into()).ok()
            };
            let last_exit = Some(Exit { exit_code, started_at: at(0), finished_at: at(10), ..Exit::default() });
            let state =
                if is_backing_off { pod::State::Waiting("CrashLoopBackOff".to_owned()) } else { pod::State::Running };
            let container = Container {
                name: String::new(),
                kind: pod::Kind::Main,
                policy: Restart::Always,
                can_be_killed: true,
                restart_count,
                state,
                last_exit,
            };
            tally.observe(&container, kills);
            tally.observe(&container, kills);
        }
        tally
    }

    #[test]
    fn each_restart_is_counted_once_by_the_exit_before_it() {
        let counts = |statuses: &[_]| tally(statuses, Some(&[])).restarts;
        assert_eq!(counts(&[(0, true, 1)]), [0, 0, 0, 0]);
        assert_eq!(counts(&[(0, true, 1), (1, false, 1), (1, true, 0), (2, true, 1)]), [1, 1, 0, 0]);
        assert_eq!(counts(&[(1, false, 1), (5, false, 0)]), [1, 1, 0, 3]);
        assert_eq!(counts(&[(3, false, 1), (0, false, 1), (1, false, 0)]), [1, 1, 0, 2]);
    }

    #[test]
    fn a_kill_is_a_crash_and_unseen_restarts_follow_the_last_exit() {
        let killed_at = |second| tally(&[(1, false, 0)], Some(&[Timestamp::from_second(second).unwrap()])).restarts;
        assert_eq!([killed_at(108), killed_at(100), killed_at(150)], [[0, 1, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0]]);
        assert_eq!(tally(&[(1, false, 0)], None).restarts, [0, 0, 0, 1]);
        let (clean, crashing) = (tally(&[(9, true, 0)], Some(&[])), tally(&[(9, true, 1)], Some(&[])));
        assert_eq!([clean.against(false), clean.against(true), crashing.against(false)], [0, 9, 9]);
    }
}
