//! Whether a live run is up, ready and well: by its age, its probes, `post_start` and sd_notify.

use std::collections::BTreeMap;
use std::time::Duration;

use super::event::{Answer, CheckResult};
use super::exit::Reason;
use super::process::{Process, Step};
use super::record::{Awaits, Cause, Run, StopStep, Then};
use super::time::Time;
use crate::spec::duration::show;
use crate::spec::{HookKind, ProbeKind};

/// Work that the controller does for a live run, for as long as [`Process::checks`] lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Probe(ProbeKind),
    PostStart,
    PreStop,
    /// Read its sd_notify socket.
    Listen,
    /// Time the gaps between its `WATCHDOG=1` messages.
    Watchdog,
}

/// What has been heard from the latest run. It is not stored: a new controller's probes count from nothing.
#[derive(Clone, Debug, Default)]
pub struct Heard {
    pub probes: BTreeMap<ProbeKind, Streak>,
    pub status: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Streak {
    pub last: Answer,
    pub at: Time,
    /// Answers in a row that went the same way.
    pub length: u32,
}

impl Run {
    pub fn is_up(&self) -> bool {
        self.birth.is_some() && self.awaits == Awaits::default()
    }
}

impl Process {
    pub fn checks(&self) -> Vec<Check> {
        let Some(run) = self.run().filter(|run| run.birth.is_some()) else { return Vec::new() };
        let goes_on = run.ending.is_none();
        let is_running = goes_on && run.is_up();
        let probe = |kind, wanted: bool| (Check::Probe(kind), wanted && self.spec.probes.contains_key(&kind));
        let checks = [
            (Check::PostStart, goes_on && run.awaits.post_start),
            probe(ProbeKind::Startup, goes_on && run.awaits.startup_probe && !run.awaits.post_start),
            probe(ProbeKind::Liveness, is_running),
            probe(ProbeKind::Readiness, is_running),
            (Check::Listen, run.notifies || run.watchdog.is_some()),
            (Check::Watchdog, is_running && run.watchdog.is_some()),
            (Check::PreStop, run.ending.as_ref().is_some_and(|ending| ending.step == StopStep::PreStop)),
        ];
        checks.into_iter().filter(|(_, wanted)| *wanted).map(|(duty, _)| duty).collect()
    }

    /// Notes a result. Returns whether it changes the record, which most do not.
    pub(super) fn note(&mut self, result: &CheckResult, now: Time) -> bool {
        let Some(run) = self.run() else { return false };
        match result {
            CheckResult::Probe(kind, answer) if self.checks().contains(&Check::Probe(*kind)) => {
                let is_ready = run.ready;
                let before = self.heard.probes.get(kind).filter(|streak| streak.last.is_ok() == answer.is_ok());
                let length = before.map_or(1, |streak| streak.length.saturating_add(1));
                self.heard.probes.insert(*kind, Streak { last: answer.clone(), at: now, length });
                let cadence = &self.spec.probes[kind].cadence;
                let is_news = match kind {
                    ProbeKind::Startup => true,
                    ProbeKind::Liveness => answer.is_err(),
                    ProbeKind::Readiness => answer.is_ok() != is_ready,
                };
                is_news && length >= if answer.is_ok() { cadence.successes } else { cadence.failures }
            }
            CheckResult::Probe(..) => false,
            CheckResult::PostStart(_) => self.checks().contains(&Check::PostStart),
            CheckResult::PreStop => self.checks().contains(&Check::PreStop),
            CheckResult::WatchdogMissed => self.checks().contains(&Check::Watchdog),
            CheckResult::Ready => run.awaits.notify,
            CheckResult::StopSignal(_) => self.spec.stop.defers_to_image,
            CheckResult::Status(status) => {
                self.heard.status = Some(status.clone());
                false
            }
        }
    }

    /// Acts on a result that [`Self::note`] has found to matter.
    pub(super) fn act_on(&mut self, result: CheckResult, step: &mut Step<'_>) {
        let Some(run) = self.run_mut() else { return };
        match result {
            CheckResult::Probe(ProbeKind::Readiness, answer) => run.ready = answer.is_ok(),
            CheckResult::Probe(ProbeKind::Startup | ProbeKind::Liveness, Ok(_)) => run.awaits.startup_probe = false,
            CheckResult::Probe(kind, Err(cause)) => {
                let cadence = &self.spec.probes[&kind].cadence;
                let times =
                    if cadence.failures == 1 { String::new() } else { format!(" {} times in a row", cadence.failures) };
                self.fault(
                    Reason::ProbeFailed,
                    format!("the {kind} probe failed{times}: {cause}"),
                    cadence.grace,
                    step,
                );
            }
            CheckResult::PostStart(Ok(_)) => run.awaits.post_start = false,
            CheckResult::PostStart(Err(cause)) => {
                self.fault(Reason::HookFailed, format!("post_start failed: {cause}"), None, step)
            }
            CheckResult::PreStop => self.send_signal(step),
            CheckResult::Ready => run.awaits.notify = false,
            CheckResult::Status(_) => {}
            CheckResult::StopSignal(signal) => run.stop.0 = signal,
            CheckResult::WatchdogMissed => {
                let message = format!("it missed its watchdog of {}", show(run.watchdog.unwrap_or_default()));
                self.fault(Reason::ProbeFailed, message, None, step);
            }
        }
        self.tick(step);
    }

    /// The ages at which [`Self::examine`] has something to do.
    pub(super) fn checkpoints(&self, run: &Run) -> [Option<Duration>; 4] {
        let spec = &self.spec;
        let ready_after = Some(spec.ready_after).filter(|_| run.is_up() && !run.ready && self.is_ready_by_age(run));
        let startup_timeout = spec
            .startup_timeout
            .filter(|_| !run.was_ready && !run.ready)
            .map(|limit| limit.saturating_sub(run.pulled_for));
        [ready_after, startup_timeout, spec.timeout, spec.max_lifetime].map(|age| age.filter(|_| run.ending.is_none()))
    }

    fn is_ready_by_age(&self, run: &Run) -> bool {
        !run.notifies && !self.spec.probes.contains_key(&ProbeKind::Readiness)
    }

    /// Brings the live run up to date with its age and its settings, which a reload may have changed.
    pub(super) fn examine(&mut self, step: &mut Step<'_>) {
        let spec = self.spec.clone();
        let Some(run) = self.run_mut().filter(|run| run.ending.is_none()) else { return };
        let age = step.now.time.since(run.started);
        run.awaits.post_start &= spec.hooks.contains_key(&HookKind::PostStart);
        run.awaits.startup_probe &= spec.probes.contains_key(&ProbeKind::Startup);
        if run.is_up() && !spec.probes.contains_key(&ProbeKind::Readiness) {
            run.ready |= run.notifies || age >= spec.ready_after;
        }
        run.was_ready |= run.ready;

        let passed = |limit: Option<Duration>| limit.filter(|limit| age >= *limit).map(show);
        if let Some(limit) =
            spec.startup_timeout.filter(|limit| age + run.pulled_for >= *limit && !run.was_ready).map(show)
        {
            let failing = self.heard.probes.iter().find_map(|(kind, streak)| Some((kind, streak.last.as_ref().err()?)));
            let detail = failing.map_or_else(String::new, |(kind, cause)| format!("; the {kind} probe said: {cause}"));
            self.fault(Reason::StartupTimeout, format!("it was not ready within {limit}{detail}"), None, step);
        } else if let Some(limit) = passed(spec.timeout) {
            self.fault(Reason::Timeout, format!("it ran for longer than {limit}"), None, step);
        } else if passed(spec.max_lifetime).is_some() {
            self.stop(Reason::LifetimeReached, Then::Start(Cause::Launch), step);
        }
    }
}
