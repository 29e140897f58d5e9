//! Whether an exit 0 followed a kill for a failed probe or hook.
//!
//! Only an Event tells of such a kill, and the kubelet soon drops most Events of a pod that loops. So a container that
//! was killed once is presumed to have been killed again, until something shows that it was not.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::events::{KubeletEvent, Reason};
use super::pod::{Container, Exit, Probe};
use super::spam_filter::{self, Run};

/// A runtime may take this long beyond the grace period to end a container.
const STOP_SECONDS: i64 = 5;

/// What is remembered of a container's kills, since Events expire. It is stored, so a field may be added but not
/// removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kills {
    last: Option<Kill>,
    /// The last run that Events have shown to have ended by itself started at this time.
    last_not_killed: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Kill {
    at: Timestamp,
    is_for_hook: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Killed {
    Yes,
    Presumably,
    No,
}

impl Kills {
    /// `events` are all of the pod's.
    pub fn classify(&mut self, container: &Container, instance: u32, exit: &Exit, events: &[KubeletEvent]) -> Killed {
        let known = || kills_in(events, container).chain(self.last);
        if known().any(|kill| exit.ran_at(kill.at)) {
            return Killed::Yes;
        }
        let in_run = || {
            events.iter().filter(|event| event.container == container.name && event.times().any(|at| exit.ran_at(at)))
        };
        let earlier = known()
            .filter(|kill| exit.finished_at.is_none_or(|finish| kill.at <= finish))
            .filter(|kill| self.last_not_killed.is_none_or(|start| kill.at > start))
            .max_by_key(|kill| kill.at);
        // A count adds up over all runs, so failures are a sign of a kill only if the last came just before the exit.
        let earliest_stop =
            exit.finished_at.map(|at| at.as_second() - i64::from(container.grace_seconds) - STOP_SECONDS);
        let has_just_failed = in_run().any(|event| {
            reaches_threshold(event, container) && earliest_stop.is_none_or(|stop| event.last.as_second() >= stop)
        });
        let is_in_doubt = earlier.is_some() || has_just_failed;
        if !is_in_doubt || in_run().any(|event| event.reason == Reason::Stopped) {
            return Killed::No;
        }
        let (Some(started_at), Some(finished_at)) = (exit.started_at, exit.finished_at) else {
            return Killed::Presumably;
        };

        let (start, finish) = (started_at.as_second(), finished_at.as_second());
        let delay = if earlier.is_some_and(|kill| kill.is_for_hook) { 0 } else { initial_delay(container) };
        if finish - start < delay {
            return Killed::No;
        }
        if earlier.is_some() && has_just_failed {
            return Killed::Presumably;
        }
        let earliest_kill = (start + delay).max(earliest_stop.unwrap_or(start));
        let run = Run { container: &container.name, instance, start, earliest_kill, finish };
        if self.last_not_killed == Some(started_at) || spam_filter::would_pass_killing(&run, events) {
            self.last_not_killed = Some(started_at);
            return Killed::No;
        }
        Killed::Presumably
    }

    pub fn remember(&mut self, container: &Container, events: &[KubeletEvent]) {
        self.last = kills_in(events, container).chain(self.last).max_by_key(|kill| kill.at);
    }
}

impl Exit {
    /// Times are whole seconds, so a time in the run's first second is taken to belong to the instance before.
    fn ran_at(&self, time: Timestamp) -> bool {
        let second = time.as_second();
        let is_after_start = self.started_at.is_none_or(|start| {
            second > start.as_second() || (self.started_at == self.finished_at && second == start.as_second())
        });
        is_after_start && self.finished_at.is_none_or(|finish| second <= finish.as_second() + 1)
    }
}

fn kills_in(events: &[KubeletEvent], container: &Container) -> impl Iterator<Item = Kill> {
    events
        .iter()
        .filter(|event| event.container == container.name)
        .filter(|event| matches!(event.reason, Reason::KilledForProbe | Reason::KilledForHook))
        .flat_map(|event| event.times().map(|at| Kill { at, is_for_hook: event.reason == Reason::KilledForHook }))
}

/// Returns whether an Event tells of enough failures of a probe for a kill. The count of a combined one is of every probe's.
fn reaches_threshold(event: &KubeletEvent, container: &Container) -> bool {
    let probes = [(Reason::LivenessFailed, container.liveness), (Reason::StartupFailed, container.startup)];
    let is_reached = |probe: Probe| event.count >= probe.failure_threshold;
    !event.is_combined && probes.iter().any(|(reason, probe)| event.reason == *reason && probe.is_some_and(is_reached))
}

/// Failures carry over from one run to the next, so the first probe may be the one that kills. The liveness probe
/// waits for the startup probe.
fn initial_delay(container: &Container) -> i64 {
    container.startup.or(container.liveness).map_or(0, |probe| probe.initial_delay_seconds.into())
}
