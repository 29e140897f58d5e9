//! Whether a live run is up, ready and well: by its age, its probes, `post_start` and sd_notify.

use std::time::Duration;

use super::machine::{Context, Process};
use super::transient::Streak;
use crate::policy::model::{Cause, CheckResult, Reason, Run, StopStep, Then, Time};
use crate::spec::duration::show;
use crate::spec::{HookKind, ProbeKind};

/// Work that the controller does for a live run, for as long as [`Process::checks`] lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Probe(ProbeKind),
    PostStart,
    PreStop,
    /// Read the run's sd_notify socket.
    Listen,
    /// Time the gaps between the run's `WATCHDOG=1` messages.
    Watchdog,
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
        checks.into_iter().filter(|(_, wanted)| *wanted).map(|(check, _)| check).collect()
    }

    /// Adds a result to the history. Returns whether it is to change the record, which most results do not.
    pub(crate) fn record_check(&mut self, result: &CheckResult, now: Time) -> bool {
        let Some(run) = self.run() else { return false };
        match result {
            CheckResult::Probe(kind, answer) if self.checks().contains(&Check::Probe(*kind)) => {
                let is_ready = run.ready;
                let before = self.check_history.probes.get(kind).filter(|streak| streak.last.is_ok() == answer.is_ok());
                let length = before.map_or(1, |streak| streak.length.saturating_add(1));
                self.check_history.probes.insert(*kind, Streak { last: answer.clone(), at: now, length });
                let cadence = &self.spec.probes[kind].cadence;
                let would_change_run = match kind {
                    ProbeKind::Startup => true,
                    ProbeKind::Liveness => answer.is_err(),
                    ProbeKind::Readiness => answer.is_ok() != is_ready,
                };
                would_change_run && length >= if answer.is_ok() { cadence.successes } else { cadence.failures }
            }
            CheckResult::Probe(..) => false,
            CheckResult::PostStart(_) => self.checks().contains(&Check::PostStart),
            CheckResult::PreStop => self.checks().contains(&Check::PreStop),
            CheckResult::WatchdogMissed => self.checks().contains(&Check::Watchdog),
            CheckResult::Ready => run.awaits.notify,
            CheckResult::StopSignal(_) => self.spec.stop.defers_to_image,
            CheckResult::Status(status) => {
                self.check_history.status = Some(status.clone());
                false
            }
        }
    }

    /// Acts on a result that [`Self::record_check`] has found to matter.
    pub(crate) fn apply_check(&mut self, result: CheckResult, context: &mut Context<'_>) {
        let Some(run) = self.run_mut() else { return };
        match result {
            CheckResult::Probe(ProbeKind::Readiness, answer) => run.ready = answer.is_ok(),
            CheckResult::Probe(ProbeKind::Startup | ProbeKind::Liveness, Ok(_)) => run.awaits.startup_probe = false,
            CheckResult::Probe(kind, Err(cause)) => {
                let cadence = &self.spec.probes[&kind].cadence;
                let times =
                    if cadence.failures == 1 { String::new() } else { format!(" {} times in a row", cadence.failures) };
                self.stop_as_crash(
                    Reason::ProbeFailed,
                    format!("the {kind} probe failed{times}: {cause}"),
                    cadence.grace,
                    context,
                );
            }
            CheckResult::PostStart(Ok(_)) => run.awaits.post_start = false,
            CheckResult::PostStart(Err(cause)) => {
                self.stop_as_crash(Reason::HookFailed, format!("post_start failed: {cause}"), None, context)
            }
            CheckResult::PreStop => self.send_signal(context),
            CheckResult::Ready => run.awaits.notify = false,
            CheckResult::Status(_) => {}
            CheckResult::StopSignal(signal) => run.stop.signal = signal,
            CheckResult::WatchdogMissed => {
                let message = format!("it missed its watchdog of {}", show(run.watchdog.unwrap_or_default()));
                self.stop_as_crash(Reason::ProbeFailed, message, None, context);
            }
        }
        self.tick(context);
    }

    /// The ages at which [`Self::update_health`] has something to do.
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
    pub(super) fn update_health(&mut self, context: &mut Context<'_>) {
        let spec = self.spec.clone();
        let Some(run) = self.run_mut().filter(|run| run.ending.is_none()) else { return };
        let age = context.now.time.since(run.started);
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
            let failing =
                self.check_history.probes.iter().find_map(|(kind, streak)| Some((kind, streak.last.as_ref().err()?)));
            let detail = failing.map_or_else(String::new, |(kind, cause)| format!("; the {kind} probe said: {cause}"));
            self.stop_as_crash(
                Reason::StartupTimeout,
                format!("it was not ready within {limit}{detail}"),
                None,
                context,
            );
        } else if let Some(limit) = passed(spec.timeout) {
            self.stop_as_crash(Reason::Timeout, format!("it ran for longer than {limit}"), None, context);
        } else if passed(spec.max_lifetime).is_some() {
            self.stop(Reason::LifetimeReached, Then::Start(Cause::Launch), context);
        }
    }
}
