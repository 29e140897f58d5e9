//! What follows an exit: rules, then the policy, then limits, then the wait.

use std::time::Duration;

use crate::policy::model::{Decider, LimitCounts, Outcome, Phase, Time, Wait};
use crate::spec::{Backoff, Flap, FlapAction, Pace, ProcessSpec, Profile, Restart, RuleAction};

/// What the policy needs to know of a run that has ended.
pub(crate) struct EndedRun {
    pub outcome: Outcome,
    pub rule: Option<RuleAction>,
    pub length: Duration,
    pub at: Time,
    /// A number from 0 to 1, which sets the jitter.
    pub random_fraction: f64,
}

impl LimitCounts {
    /// Forgets everything but quarantine, which only an operator or a good run clears.
    pub(super) fn clear_counts(&mut self) {
        let LimitCounts { strikes, trial_group, quarantined_at, failed_retries, .. } = *self;
        *self = LimitCounts { strikes, trial_group, quarantined_at, failed_retries, ..LimitCounts::default() };
    }

    /// A run has shown that it does not take the node down.
    pub(crate) fn clear_strikes(&mut self) {
        (self.strikes, self.quarantined_at, self.failed_retries) = (0, None, 0);
    }

    /// Clears what a run has earned, by lasting long enough or by ending clean.
    pub(super) fn credit(&mut self, spec: &ProcessSpec, run: &EndedRun) {
        let clean = run.outcome == Outcome::Clean;
        let long = run.length > spec.backoff.reset_after;
        if long || (clean && spec.profile == Profile::Dacapo) {
            self.series = 0;
            self.series_crashes = 0;
        }
        if clean || (long && spec.restart == Restart::Always) {
            self.failures = 0;
        }
        if (clean || long) && spec.restart == Restart::Always {
            self.pod_failures = 0;
        }
        if self.flapped && (clean || run.length > spec.flap.window) {
            self.flapped = false;
            self.series_crashes = 0;
            self.recent_crashes.clear();
        }
        if run.length >= spec.pace.min_period {
            self.idle_runs = 0;
        }
    }

    /// Decides the phase after a run that nobody asked to stop, and counts it.
    pub(crate) fn decide(&mut self, spec: &ProcessSpec, run: &EndedRun) -> Phase {
        let clean = run.outcome == Outcome::Clean;
        let done = |succeeded, by| Phase::Done { succeeded, by };
        match run.rule {
            Some(RuleAction::Succeed) => return done(true, Decider::Rule),
            Some(RuleAction::Fail) => return done(false, Decider::Rule),
            Some(
                RuleAction::Restart | RuleAction::RestartUncounted | RuleAction::RestartAfresh | RuleAction::RestartPod,
            ) => {}
            Some(RuleAction::Crash) | None if policy_restarts(spec, run.outcome) => {}
            Some(RuleAction::Crash) | None => return done(clean, Decider::Policy),
        }
        if spec.max_restarts.is_some_and(|limit| self.restarts >= limit) {
            return done(clean, Decider::MaxRestarts);
        }
        if run.rule == Some(RuleAction::RestartAfresh) {
            return self.restart_afresh(spec, run);
        }
        if !clean && run.rule != Some(RuleAction::RestartUncounted) {
            self.failures = self.failures.saturating_add(1);
            if spec.backoff_limit.is_some_and(|limit| self.failures > limit) {
                return done(false, Decider::BackoffLimit);
            }
        }
        self.restarts = self.restarts.saturating_add(1);
        self.wait(spec, run)
    }

    /// Forgets the crashes so far, and this one. Only the pace of a loop keeps a run that ends at once from spinning.
    fn restart_afresh(&mut self, spec: &ProcessSpec, run: &EndedRun) -> Phase {
        let (restarts, idle_runs) = (self.restarts.saturating_add(1), self.idle_runs);
        self.clear_counts();
        (self.restarts, self.idle_runs) = (restarts, idle_runs);
        let length = self.pace(&spec.pace, run.length);
        let wait = if run.outcome == Outcome::Clean { Wait::Pace } else { Wait::Backoff };
        Phase::Waiting { wait, until: run.at + length, length }
    }

    fn wait(&mut self, spec: &ProcessSpec, run: &EndedRun) -> Phase {
        let waiting = |wait, length| Phase::Waiting { wait, until: run.at + length, length };
        let own_profile = spec.profile == Profile::Dacapo;
        if own_profile && run.outcome == Outcome::Clean {
            return waiting(Wait::Pace, self.pace(&spec.pace, run.length));
        }
        let backoff = backoff(&spec.backoff, self.series).mul_f64(1.0 - spec.backoff.jitter * run.random_fraction);
        self.series = self.series.saturating_add(1);
        if !(own_profile && run.outcome == Outcome::Crash && self.trips(&spec.flap, run.at)) {
            return waiting(Wait::Backoff, backoff);
        }
        match spec.flap.action {
            FlapAction::Cooldown => waiting(Wait::Cooldown, spec.flap.cooldown.max(backoff)),
            FlapAction::Hold => Phase::Held,
        }
    }

    /// The wait after a clean run of this length.
    fn pace(&mut self, pace: &Pace, length: Duration) -> Duration {
        let longest = pace.max_period.unwrap_or_default().max(pace.min_period);
        let period = exponential(pace.min_period, 2.0, self.idle_runs, longest);
        if length < pace.min_period {
            self.idle_runs = self.idle_runs.saturating_add(1);
        }
        period.saturating_sub(length).max(pace.delay)
    }

    /// Counts a crash, and says whether the flap cap trips.
    fn trips(&mut self, flap: &Flap, at: Time) -> bool {
        if flap.crashes == 0 {
            self.flapped = false;
            return false;
        }
        self.series_crashes = self.series_crashes.saturating_add(1);
        let recent = &mut self.recent_crashes;
        recent.push_back(at);
        while recent.len() > flap.crashes as usize || recent.front().is_some_and(|crash| at.since(*crash) > flap.window)
        {
            recent.pop_front();
        }
        self.flapped |= recent.len() == flap.crashes as usize || self.series_crashes >= flap.crashes;
        self.flapped
    }
}

pub(super) fn policy_restarts(spec: &ProcessSpec, outcome: Outcome) -> bool {
    match spec.restart {
        Restart::Always => true,
        Restart::OnFailure => outcome != Outcome::Clean,
        // The kubelet restarts a container whose state is unknown under any policy.
        Restart::Never => outcome == Outcome::Lost && spec.profile == Profile::Kubelet,
    }
}

/// The wait before a restart, given how many came before it in the series.
pub fn backoff(backoff: &Backoff, earlier: u32) -> Duration {
    match earlier.checked_sub(1) {
        None => backoff.first.min(backoff.max),
        Some(steps) => exponential(backoff.initial, backoff.factor, steps, backoff.max)
            .saturating_add(backoff.step.saturating_mul(steps))
            .min(backoff.max),
    }
}

pub(super) fn exponential(base: Duration, factor: f64, steps: u32, max: Duration) -> Duration {
    if base.is_zero() {
        return base;
    }
    Duration::try_from_secs_f64(base.as_secs_f64() * factor.powf(f64::from(steps))).map_or(max, |grown| grown.min(max))
}
