//! Whether a live run is up, ready and well: by its age, its probes, `post_start` and sd_notify.

use std::time::Duration;

use super::machine::{Context, Process};
use super::transient::Streak;
use crate::policy::model::{CheckResult, Ending, ProbeResult, Reason, Run, StopStep, Time};
use crate::spec::duration::show;
use crate::spec::{HookKind, ProbeKind};

/// Work that the controller does for a live run, for as long as [`Process::checks`] lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Probe(ProbeKind),
    PreStart,
    /// Kill `pre_start`, which may be an earlier controller's, and wait until it is gone.
    KillPreStart,
    PostStart,
    PreStop,
    PostStop,
    /// Read the run's sd_notify socket.
    Listen,
    /// Time the gaps between the run's `WATCHDOG=1` messages.
    Watchdog,
    /// Tell the keeper which pid the run names. `after` is a main process that has ended.
    MainPid {
        after: Option<i32>,
    },
}

impl Process {
    pub fn checks(&self) -> Vec<Check> {
        let Some(run) = self.run().filter(|run| run.main.is_some()) else {
            return Vec::from_iter(self.check_around_run());
        };
        let goes_on = run.ending.is_none();
        let is_running = goes_on && run.is_up();
        let has_daemon = goes_on && !run.awaits.pid_file;
        let after = run.main.filter(|_| run.has_main_ended).map(|main| main.pid);
        let probe = |kind, wanted: bool| (Check::Probe(kind), wanted && self.spec.probes.contains_key(&kind));
        let checks = [
            (Check::MainPid { after }, run.awaits.pid_file || run.has_main_ended),
            (Check::PostStart, has_daemon && run.awaits.post_start),
            probe(ProbeKind::Startup, has_daemon && run.awaits.startup_probe && !run.awaits.post_start),
            probe(ProbeKind::Liveness, is_running),
            probe(ProbeKind::Readiness, is_running),
            (Check::Listen, run.notifies || run.watchdog.is_some()),
            (Check::Watchdog, is_running && run.watchdog.is_some()),
            (Check::PreStop, run.ending.as_ref().is_some_and(|ending| ending.step == StopStep::PreStop)),
        ];
        checks.into_iter().filter(|(_, wanted)| *wanted).map(|(check, _)| check).collect()
    }

    /// Adds a result to the history. Returns whether it is to change the record, which most results do not.
    ///
    /// The core calls this without updating its index, so no deadline may depend on the history.
    pub(crate) fn record_check(&mut self, result: &CheckResult, now: Time) -> bool {
        let Some(run) = self.run() else { return false };
        match result {
            CheckResult::Probe(kind, result) if self.checks().contains(&Check::Probe(*kind)) => {
                let (has_been_ready, was_unknown) = (run.was_ready, run.inconclusive_since.is_some());
                self.record_probe(*kind, result, now);
                let moves_startup_timeout = !has_been_ready && was_unknown != self.is_readiness_unknown();
                moves_startup_timeout || self.is_decisive(*kind)
            }
            CheckResult::Probe(..) => false,
            CheckResult::Cleaned(_) | CheckResult::PreStart(_) => self.check_around_run() == Some(Check::PreStart),
            CheckResult::PreStartKilled => self.check_around_run() == Some(Check::KillPreStart),
            CheckResult::PostStop => self.check_around_run() == Some(Check::PostStop),
            CheckResult::PostStart(_) => self.checks().contains(&Check::PostStart),
            CheckResult::PreStop => self.checks().contains(&Check::PreStop),
            CheckResult::WatchdogMissed => self.checks().contains(&Check::Watchdog),
            CheckResult::Ready => run.awaits.notify,
            CheckResult::ExtendTimeout(_) => run.ending.is_some() || self.startup_limit(run).is_some(),
            CheckResult::NoMainPid { cause, is_overdue } => {
                let is_awaited = run.awaits.pid_file && run.ending.is_none();
                self.check_history.pid_file = Some(cause.clone());
                is_awaited && *is_overdue && self.spec.startup_timeout.is_none()
            }
            CheckResult::LeftProcesses => true,
            CheckResult::StopSignal(_) => self.spec.stop.defers_to_image,
            CheckResult::EnvFiles(_) => true,
            CheckResult::Used(usage) => !self.uncounted(*usage).is_zero(),
            CheckResult::Memory(bytes) => self.record_memory(*bytes, now),
            CheckResult::Status(status) => {
                self.check_history.status = Some(status.clone());
                false
            }
        }
    }

    fn record_probe(&mut self, kind: ProbeKind, result: &ProbeResult, now: Time) {
        let history = &mut self.check_history;
        let answer = match result {
            ProbeResult::Passed(said) => Ok(said.clone()),
            ProbeResult::Failed(cause) => Err(cause.clone()),
            ProbeResult::Inconclusive(cause) => {
                history.inconclusive.insert(kind, cause.clone());
                return;
            }
        };
        history.inconclusive.remove(&kind);
        let before = history.probes.get(&kind).filter(|streak| streak.last.is_ok() == answer.is_ok());
        let length = before.map_or(1, |streak| streak.length.saturating_add(1));
        history.probes.insert(kind, Streak { last: answer, at: now, length });
    }

    /// Stops the clock of `startup_timeout` while dacapo cannot tell whether the run is ready, and starts it again.
    fn record_inconclusive_time(&mut self, now: Time) {
        let is_unknown = self.is_readiness_unknown();
        let Some(run) = self.run_mut().filter(|run| !run.was_ready) else { return };
        run.inconclusive_for += run.inconclusive_since.map_or(Duration::ZERO, |since| now.since(since));
        run.inconclusive_since = is_unknown.then_some(now);
    }

    fn is_readiness_unknown(&self) -> bool {
        self.inconclusive_probes().any(|(kind, _)| kind != ProbeKind::Liveness)
    }

    /// Why the live run's pid file has named no main process yet.
    pub(crate) fn pid_file_trouble(&self) -> Option<&str> {
        self.check_history.pid_file.as_deref().filter(|_| self.run().is_some_and(|run| run.awaits.pid_file))
    }

    /// The probes that the live run should be getting and is not, each with the cause.
    pub fn inconclusive_probes(&self) -> impl Iterator<Item = (ProbeKind, &str)> {
        let all = self.check_history.inconclusive.iter().map(|(kind, cause)| (*kind, cause.as_str()));
        all.filter(|(kind, _)| self.checks().contains(&Check::Probe(*kind)))
    }

    /// Whether this probe's latest result completes a streak that changes the run.
    fn is_decisive(&self, kind: ProbeKind) -> bool {
        let Some((run, streak)) = self.run().zip(self.check_history.probes.get(&kind)) else { return false };
        let (cadence, has_passed) = (&self.spec.probes[&kind].cadence, streak.last.is_ok());
        let would_change_run = match kind {
            ProbeKind::Startup => true,
            ProbeKind::Liveness => !has_passed,
            ProbeKind::Readiness => has_passed != run.ready,
        };
        would_change_run
            && !self.check_history.inconclusive.contains_key(&kind)
            && streak.length >= if has_passed { cadence.successes } else { cadence.failures }
    }

    /// The age at which a run that has never been ready is given up.
    fn startup_limit(&self, run: &Run) -> Option<Duration> {
        // A reload may have taken away the probe whose next result would start the clock again.
        let is_paused =
            run.inconclusive_since.is_some() && self.spec.probes.keys().any(|kind| *kind != ProbeKind::Liveness);
        let limit = self.spec.startup_timeout.filter(|_| !run.was_ready && !run.ready && !is_paused)?;
        Some(limit.saturating_add(run.inconclusive_for).saturating_sub(run.pulled_for).max(run.startup_extended_to))
    }

    /// Acts on a result that [`Self::record_check`] has found to matter.
    pub(crate) fn apply_check(&mut self, result: CheckResult, context: &mut Context<'_>) {
        if let CheckResult::Probe(kind, _) = result {
            self.record_inconclusive_time(context.now.time);
            if !self.is_decisive(kind) {
                return self.tick(context);
            }
        }
        let Some(run) = self.run_mut() else { return };
        match result {
            CheckResult::Probe(_, ProbeResult::Inconclusive(_)) => {}
            CheckResult::Probe(ProbeKind::Readiness, ProbeResult::Passed(_)) => run.ready = true,
            CheckResult::Probe(ProbeKind::Readiness, ProbeResult::Failed(_)) => run.ready = false,
            CheckResult::Probe(ProbeKind::Startup | ProbeKind::Liveness, ProbeResult::Passed(_)) => {
                run.awaits.startup_probe = false
            }
            CheckResult::Probe(kind @ (ProbeKind::Startup | ProbeKind::Liveness), ProbeResult::Failed(cause)) => {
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
            CheckResult::Cleaned(Ok(())) => return self.pass_clean(),
            CheckResult::Cleaned(Err(cause)) => return self.fail_clean(cause, context),
            CheckResult::PreStart(Ok(_)) => self.pass_pre_start(context),
            CheckResult::PreStart(Err(cause)) => return self.fail_pre_start(&cause, context),
            CheckResult::PreStartKilled => return self.end_unstarted(context),
            CheckResult::PostStop => return self.end_post_stop(context),
            CheckResult::PostStart(Ok(_)) => run.awaits.post_start = false,
            CheckResult::PostStart(Err(cause)) => {
                self.stop_as_crash(Reason::HookFailed, format!("post_start failed: {cause}"), None, context)
            }
            CheckResult::PreStop => self.send_signal(context),
            CheckResult::Ready => run.awaits.notify = false,
            CheckResult::ExtendTimeout(more) => {
                let until = context.now.time + more;
                run.startup_extended_to = run.startup_extended_to.max(until.since(run.started));
                // A grace period that is over stays so, and one that has not begun has its full length to come.
                let is_in_grace =
                    |it: &&mut Ending| !matches!(it.step, StopStep::Queued(_)) && context.now.time < it.deadline;
                if let Some(ending) = run.ending.as_deref_mut().filter(is_in_grace) {
                    ending.deadline = ending.deadline.max(until);
                }
            }
            CheckResult::NoMainPid { cause, .. } => self.stop_as_crash(Reason::StartupTimeout, cause, None, context),
            CheckResult::LeftProcesses => self.record.left_processes_in = Some(self.record.runs),
            CheckResult::Status(_) => {}
            CheckResult::StopSignal(signal) => run.stop.signal = signal,
            CheckResult::EnvFiles(digest) => run.env_files = Some(digest),
            CheckResult::Used(usage) => return self.count_usage(usage),
            CheckResult::Memory(bytes) => self.apply_memory(bytes, context),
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
        let startup_timeout = self.startup_limit(run);
        let max_lifetime = spec.max_lifetime.filter(|_| !run.is_expired);
        [ready_after, startup_timeout, spec.timeout, max_lifetime].map(|age| age.filter(|_| run.is_ageing()))
    }

    fn is_ready_by_age(&self, run: &Run) -> bool {
        !run.notifies && !self.spec.probes.contains_key(&ProbeKind::Readiness)
    }

    /// Brings the live run up to date with its age and its settings, which a reload may have changed.
    pub(super) fn update_health(&mut self, context: &mut Context<'_>) {
        let spec = self.spec.clone();
        let Some(run) = self.run_mut().filter(|run| run.is_ageing()) else { return };
        let age = context.now.time.since(run.started);
        run.awaits.post_start &= spec.hooks.contains_key(&HookKind::PostStart);
        run.awaits.startup_probe &= spec.probes.contains_key(&ProbeKind::Startup);
        if run.is_up() && !spec.probes.contains_key(&ProbeKind::Readiness) {
            run.ready |= run.notifies || age >= spec.ready_after;
        }
        run.was_ready |= run.ready;
        run.is_expired = spec.max_lifetime.is_some_and(|lifetime| age >= lifetime);
        self.update_memory();

        let passed = |limit: Option<Duration>| limit.filter(|limit| age >= *limit).map(show);
        let is_overdue = self.run().and_then(|run| self.startup_limit(run)).is_some_and(|limit| age >= limit);
        if let Some(limit) = spec.startup_timeout.filter(|_| is_overdue).map(show) {
            let failing =
                self.check_history.probes.iter().find_map(|(kind, streak)| Some((kind, streak.last.as_ref().err()?)));
            let detail = failing.map_or_else(String::new, |(kind, cause)| format!("; the {kind} probe said: {cause}"));
            let pid_file = self.pid_file_trouble().map(|cause| format!("; {cause}"));
            let detail = pid_file.unwrap_or(detail);
            self.stop_as_crash(
                Reason::StartupTimeout,
                format!("it was not ready within {limit}{detail}"),
                None,
                context,
            );
        } else if let Some(limit) = passed(spec.timeout) {
            self.stop_as_crash(Reason::Timeout, format!("it ran for longer than {limit}"), None, context);
        }
    }
}
