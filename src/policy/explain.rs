//! A process's story, in plain words.

use serde::{Deserialize, Serialize};

use super::exit::{Exit, Outcome};
use super::process::Process;
use super::record::{Awaits, Decider, Ending, Gate, Phase, Run, StopStep, Then, Wait};
use super::time::Now;
use super::{Core, Counter, LeaseStatus, State, Status, verdict};
use crate::spec::duration::show;
use crate::spec::{Condition, Name, ProbeKind, Profile, Quarantine};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub status: Status,
    pub why: String,
    /// The settings that decided.
    pub settings: String,
    pub next: String,
    pub totals: String,
    /// What its probes last said, its pod and its schedule, each under a label.
    #[serde(default)]
    pub notes: Vec<(String, String)>,
    /// Commands to type, each with what it does.
    pub commands: Vec<(String, String)>,
}

struct Story {
    why: String,
    settings: String,
    next: String,
    commands: &'static [(&'static str, &'static str)],
}

const START: (&str, &str) = ("start", "start it now, with its counts cleared");
const STOP: (&str, &str) = ("stop", "keep it stopped");
const RESTART: (&str, &str) = ("restart", "end this run and start another");
const LOGS: (&str, &str) = ("logs -f", "follow its output");
const PREVIOUS: (&str, &str) = ("logs --previous", "read the output of the last run");
const HISTORY: (&str, &str) = ("history", "list its runs");
const ONLY_BY_HAND: &str = "Nothing, until an operator starts it.";

impl Core {
    pub fn explain(&self, name: &Name, now: Now) -> Option<Explanation> {
        let process = self.process(name)?;
        let status = self.statuses(std::slice::from_ref(name), now).pop()?;
        let when = status.next_start.map_or_else(String::new, |start| {
            format!("in {}, at {start:.0}", show(start.duration_since(now.wall).try_into().unwrap_or_default()))
        });
        let Story { why, settings, next, commands } = match &process.record.phase {
            Phase::Pending { gate, .. } => self.gate_story(process, gate, &when)?,
            Phase::Live(run) => process.run_story(run, now),
            Phase::Waiting { wait, length, .. } => process.wait_story(*wait, &show(*length), &when),
            Phase::Held => process.flap_story(r#"flap.action = "hold""#, ONLY_BY_HAND.to_owned()),
            Phase::Done { by, .. } => self.final_story(process, *by, &when),
            Phase::Quarantined => process.quarantine_story(&when),
            Phase::Stopped => Story {
                why: "An operator stopped it.".to_owned(),
                settings: "none; a stop outranks the policy, and outlasts the daemon".to_owned(),
                next: ONLY_BY_HAND.to_owned(),
                commands: &[START],
            },
            Phase::Dormant => Story {
                why: "Nobody has started it.".to_owned(),
                settings: "autostart = false".to_owned(),
                next: ONLY_BY_HAND.to_owned(),
                commands: &[START],
            },
        };
        let commands =
            commands.iter().map(|(verb, does)| (format!("dacapo {verb} {name}"), (*does).to_owned())).collect();
        Some(Explanation {
            status,
            why,
            settings,
            next,
            totals: process.totals(),
            notes: self.notes(process, now),
            commands,
        })
    }

    fn gate_story(&self, process: &Process, gate: &Gate, when: &str) -> Option<Story> {
        let budget = self.spec.daemon.restart_budget;
        let (why, settings, next) = match gate {
            Gate::Open => ("It is about to start.".into(), "none".into(), "It starts now.".into()),
            Gate::Shutdown => {
                ("The daemon is shutting down.".into(), "none".into(), "It starts with the next daemon.".into())
            }
            Gate::Removals => (
                "A reload added it, and processes that the reload removed are still stopping.".into(),
                "their stop.grace".into(),
                "It starts when they are gone.".into(),
            ),
            Gate::Trial if process.is_retried() => (
                "Its time in quarantine is over, but another suspect is on trial, and it must be tried alone.".into(),
                format!("quarantine.window = {}", show(process.spec.quarantine.window)),
                "It starts when that trial is over.".into(),
            ),
            Gate::Trial => (
                format!(
                    "It had just started when the keeper or the machine died, {} times running. Such suspects start in groups, to find the one at fault.",
                    process.record.tally.strikes
                ),
                format!("quarantine.window = {}", show(process.spec.quarantine.window)),
                "It starts when the groups before it have outlived their windows.".into(),
            ),
            Gate::Budget => (
                format!(
                    "{} So many processes are crashing that the node's budget for restarts is spent.",
                    process.last_run()
                ),
                format!("daemon.restart_budget = {{ per_second = {}, burst = {} }}", budget.per_second, budget.burst),
                format!("Its turn comes {when}."),
            ),
            Gate::Behind { other, condition, is_step, stuck } => {
                let (state, reason) = self.process(other)?.state_and_reason();
                let reason = reason.map_or_else(String::new, |reason| format!(" ({reason})"));
                let goal = match condition {
                    Condition::Started => "start",
                    Condition::Ready => "be ready",
                    Condition::Succeeded => "succeed",
                };
                (
                    format!("It waits for {other} to {goal}, and {other} is {state}{reason}."),
                    if *is_step {
                        "the order of its pod".into()
                    } else {
                        format!("after.{} = \"{condition}\"", crate::spec::split_replica(other).0)
                    },
                    if *stuck {
                        format!("Nothing, until an operator sees to {other}; `dacapo explain {other}` says how.")
                    } else {
                        format!("It starts when {other} does.")
                    },
                )
            }
            Gate::Relaunch => (
                format!("{} Its pod is being stopped, to be launched afresh.", process.last_run()).trim().into(),
                "relaunch_after, a restart-pod rule or schedule.overlap".into(),
                "The init steps run again once every member has ended, and any back-off is over.".into(),
            ),
            Gate::Turn => (
                "Other replicas of its pod are running.".into(),
                "its pod's parallelism".into(),
                "It starts when one of them is over.".into(),
            ),
            Gate::Image { .. } => (
                match &process.pulls.error {
                    Some(cause) => format!("Its image could not be had: {cause}"),
                    None => format!("Its image, {}, is being pulled.", process.spec.image()?),
                },
                format!("image, pull = {}", process.spec.pull),
                if when.is_empty() {
                    "It starts when the pull is done.".into()
                } else {
                    format!("The pull is tried again {when}.")
                },
            ),
            Gate::Lease => (
                match &process.lease {
                    LeaseStatus::Standby(Some(holder)) => format!("It is a standby: {holder} holds its Lease."),
                    LeaseStatus::Unreachable(cause) => format!("Its Lease cannot be had: {cause}"),
                    _ => "It is asking for its Lease.".into(),
                },
                format!("singleton.lease = {:?}", process.spec.exec.singleton.as_ref()?.lease),
                "It starts when this node gets the Lease; no command goes round that.".into(),
            ),
            Gate::Schedule => (
                "It is scheduled, and its first slot has not come.".into(),
                "schedule.cron".into(),
                format!("It starts {when}."),
            ),
        };
        Some(Story { why, settings, next, commands: &[START, STOP] })
    }
}

impl Process {
    fn run_story(&self, run: &Run, now: Now) -> Story {
        let (number, age) = (self.record.runs, show(now.time.since(run.started)));
        let (why, settings, next) = match (&run.ending, run.birth) {
            _ if run.unkillable => (
                format!(
                    "Part of run {number} has outlived SIGKILL. It is stuck in the kernel, most often on a dead mount or device."
                ),
                "none; two copies never run at once".to_owned(),
                "Nothing, until the kernel lets it die.".to_owned(),
            ),
            (Some(Ending { reason, step: StopStep::Queued(other), .. }), _) => (
                format!(
                    "dacapo is to end run {number} ({reason}), after {}, which depends on it.",
                    other.as_deref().unwrap_or("another")
                ),
                "after, or the order of its pod".to_owned(),
                format!("It is sent {} when that one has ended.", run.stop.0),
            ),
            (Some(Ending { reason, step: StopStep::PreStop, deadline, .. }), _) => (
                format!("dacapo is ending run {number} ({reason}), and its pre_stop hook is running."),
                format!("hooks.pre_stop, stop.grace = {}", show(run.stop.2)),
                format!("It is sent {} when the hook ends, or in {}.", run.stop.0, show(deadline.since(now.time))),
            ),
            (Some(ending), _) => (
                format!(
                    "dacapo is ending run {number} ({}{}), and has sent {}.",
                    ending.reason,
                    ending.message.as_ref().map_or_else(String::new, |message| format!(": {message}")),
                    run.stop.0
                ),
                format!("stop.signal = {}, stop.grace = {}", run.stop.0, show(run.stop.2)),
                format!(
                    "SIGKILL in {}, unless it exits first. {}",
                    show(ending.deadline.since(now.time)),
                    match ending.then {
                        Then::Start(_) if self.record.removed.is_some() => "It has left the config.",
                        Then::Start(_) => "Then it may start again.",
                        Then::StayStopped => "Then it stays stopped.",
                        Then::Policy => "That is a crash, whatever its exit code.",
                        Then::Finish { .. } => "Its pod is over.",
                    }
                ),
            ),
            (None, None) => (
                format!(
                    "Run {number} was begun {age} ago, and its program has not been executed yet. If that lasts, something that it reads is not answering."
                ),
                "command, dir, env_file, user".to_owned(),
                "It runs as soon as the exec succeeds.".to_owned(),
            ),
            (None, Some(birth)) if !run.is_up() => {
                let (what, setting) = match run.awaits {
                    Awaits { post_start: true, .. } => ("its post_start hook has not ended", "hooks.post_start"),
                    Awaits { startup_probe: true, .. } => ("its startup probe has not passed", "probe.startup"),
                    Awaits { .. } => ("it has not sent READY=1", "notify = true"),
                };
                let limit = self
                    .spec
                    .startup_timeout
                    .map(|limit| format!(" It crashes if it is not ready {} after its start.", show(limit)));
                (
                    format!("Run {number} began {age} ago as pid {}, and {what}. {}", birth.pid, self.last_run()),
                    setting.to_owned(),
                    format!("It is Running once that is so.{}", limit.unwrap_or_default()),
                )
            }
            (None, Some(birth)) => (
                format!(
                    "Run {number} has been up for {age} as pid {}, and is {}ready. {}",
                    birth.pid,
                    if run.ready { "" } else { "not yet " },
                    self.last_run()
                ),
                match self.spec.probes.contains_key(&ProbeKind::Readiness) {
                    true => format!("{}, probe.readiness", self.policy()),
                    false if run.notifies => format!("{}, notify = true", self.policy()),
                    false => format!("{}, ready_after = {}", self.policy(), show(self.spec.ready_after)),
                },
                self.prospects(),
            ),
        };
        Story { why: why.trim_end().to_owned(), settings, next, commands: &[LOGS, RESTART, STOP] }
    }

    /// What the policy would make of an exit now.
    fn prospects(&self) -> String {
        let after = |outcome| {
            let run = verdict::Finished {
                outcome,
                rule: None,
                length: Default::default(),
                at: Default::default(),
                luck: 0.0,
            };
            match self.record.tally.clone().decide(&self.spec, &run) {
                Phase::Done { succeeded: true, .. } => "it has succeeded",
                Phase::Done { succeeded: false, .. } => "it has failed",
                Phase::Waiting { wait: Wait::Pace, .. } => "it runs again",
                _ => "it restarts after a back-off",
            }
        };
        let rules = if self.spec.rules.is_empty() { "" } else { " Its rules may say otherwise." };
        format!("If it exits clean, {}; if it crashes, {}.{rules}", after(Outcome::Clean), after(Outcome::Crash))
    }

    fn wait_story(&self, wait: Wait, length: &str, when: &str) -> Story {
        let (spec, tally) = (&self.spec, &self.record.tally);
        match wait {
            Wait::Pace => Story {
                why: format!("{} A clean exit is not a crash: it only waits for its next turn.", self.last_run()),
                settings: format!(
                    "{}, loop.min_period = {}{}, loop.delay = {}",
                    self.policy(),
                    show(spec.pace.min_period),
                    spec.pace.max_period.map_or_else(String::new, |max| format!(", loop.max_period = {}", show(max))),
                    show(spec.pace.delay)
                ),
                next: format!("It runs again {when}."),
                commands: &[LOGS, STOP],
            },
            Wait::Backoff => Story {
                why: format!(
                    "{} This is back-off {} of the series, and lasts {length}.",
                    self.last_run(),
                    tally.series
                ),
                settings: format!(
                    "{}, backoff.initial = {}, backoff.factor = {}, backoff.max = {}",
                    self.policy(),
                    show(spec.backoff.initial),
                    spec.backoff.factor,
                    show(spec.backoff.max)
                ),
                next: format!(
                    "It restarts {when}. The next wait would be {}; a run longer than {} starts the series again.{}",
                    show(verdict::backoff(&spec.backoff, tally.series)),
                    show(spec.backoff.reset_after),
                    spec.backoff_limit
                        .map_or_else(String::new, |limit| format!(" That is retry {} of {limit}.", tally.failures))
                ),
                commands: &[PREVIOUS, START, STOP],
            },
            Wait::Cooldown => self.flap_story(
                &format!("flap.cooldown = {}", show(spec.flap.cooldown)),
                format!(
                    "One trial run starts {when}. If that crashes within {}, it is Flapping again.",
                    show(spec.flap.window)
                ),
            ),
        }
    }

    fn quarantine_story(&self, when: &str) -> Story {
        let Quarantine { strikes, window, retry } = self.spec.quarantine;
        let (window, retry) = (show(window), show(retry));
        Story {
            why:
                "The keeper or the machine died soon after it started, again and again, the last time while it was on \
                trial alone."
                    .to_owned(),
            settings: format!(
                "quarantine.strikes = {strikes}, quarantine.window = {window}, quarantine.retry = {retry}"
            ),
            next: match self.retry_at() {
                Some(_) => format!("It is tried again {when}. If it takes the node down again, the wait doubles."),
                None => ONLY_BY_HAND.to_owned(),
            },
            commands: &[PREVIOUS, START],
        }
    }

    fn flap_story(&self, setting: &str, next: String) -> Story {
        let (flap, tally) = (&self.spec.flap, &self.record.tally);
        let count = if tally.recent_crashes.len() >= flap.crashes as usize {
            format!("It crashed {} times within {}", tally.recent_crashes.len(), show(flap.window))
        } else if tally.series_crashes >= flap.crashes {
            format!("It crashed {} times in one back-off series", tally.series_crashes)
        } else {
            "It crashed on its trial run".to_owned()
        };
        Story {
            why: format!("{} {count}, which trips the flap cap.", self.last_run()),
            settings: format!("flap.crashes = {}, flap.window = {}, {setting}", flap.crashes, show(flap.window)),
            next,
            commands: &[PREVIOUS, HISTORY, ("reset", "clear its counts and start it now"), STOP],
        }
    }
}

impl Core {
    fn notes(&self, process: &Process, now: Now) -> Vec<(String, String)> {
        let mut notes = Vec::new();
        for (kind, streak) in &process.heard.probes {
            let (verb, said) = streak.last.as_ref().map_or_else(|cause| ("failed", cause), |said| ("passed", said));
            let (ago, length) = (show(now.time.since(streak.at)), streak.length);
            notes.push(("Probe", format!("The {kind} probe {verb} {ago} ago ({length} in a row): {said}")));
        }
        notes.extend(process.heard.status.clone().map(|status| ("Status", status)));
        if process.run().is_some_and(|run| run.spared.is_some() && run.ending.is_none()) {
            notes.push(("Config", "This run has the old settings: a rolling reload has not come to it.".to_owned()));
        }
        if let Some((member, pod)) = process.spec.pod.as_ref().zip(self.pod_of(process)) {
            if member.pod != process.name {
                let (role, launch) = (member.role, pod.record.launch);
                notes.push(("Pod", format!("{}, as {role}; launches so far: {launch}", member.pod)));
            }
            if let Some(schedule) = &pod.spec.schedule {
                let next = pod.next_slot.map(|slot| format!("; the next slot is {slot:.0}")).unwrap_or_default();
                let missed =
                    pod.record.missed.map(|slot| format!("; {slot:.0} missed its deadline")).unwrap_or_default();
                notes.push(("Schedule", format!("{} ({}){next}{missed}", schedule.cron.text, schedule.zone_name())));
            }
        }
        notes.into_iter().map(|(label, note)| (label.to_owned(), note)).collect()
    }

    fn final_story(&self, process: &Process, by: Decider, when: &str) -> Story {
        let (spec, tally) = (&process.spec, &process.record.tally);
        let pod = self.pod_of(process).map(|pod| &pod.spec);
        let pod_failures = spec.pod.as_ref().map_or(0, |member| self.job_failures(&member.pod));
        let pod_at_limit = pod.filter(|pod| pod.backoff_limit.is_some_and(|limit| pod_failures > u64::from(limit)));
        let limit = |key: &str, value: Option<u32>| {
            value.map_or_else(|| format!("{key}, as it was then"), |value| format!("{key} = {value}"))
        };
        let (why, settings) = match by {
            Decider::Policy => ("The policy does not restart it after that.".to_owned(), process.policy()),
            Decider::Rule => ("A rule makes that exit final.".to_owned(), "rules".to_owned()),
            Decider::MaxRestarts => (
                format!("It has used all {} of its restarts.", tally.restarts),
                limit("max_restarts", spec.max_restarts),
            ),
            Decider::Pod if process.state() == State::Succeeded => {
                ("The main processes of its pod have finished.".to_owned(), "sidecars".to_owned())
            }
            Decider::Pod => {
                ("Another member of its pod has failed, and the pod with it.".to_owned(), "its pod".to_owned())
            }
            Decider::Deadline => ("Its pod has run out of time.".to_owned(), "its pod's timeout".to_owned()),
            Decider::BackoffLimit if let Some(pod) = pod_at_limit => (
                format!("Its pod has had {pod_failures} crashes, and has no retry left."),
                limit("its pod's backoff_limit", pod.backoff_limit),
            ),
            Decider::BackoffLimit => (
                format!("It has crashed {} times, and has no retry left.", tally.failures),
                limit("backoff_limit", spec.backoff_limit),
            ),
        };
        let again = !by.is_limit() && process.runs_again();
        let next =
            if again { "Nothing, until an operator starts it or the daemon starts again." } else { ONLY_BY_HAND };
        Story {
            why: format!("{} {why}", process.last_run()).trim().to_owned(),
            settings,
            next: if when.is_empty() {
                next.to_owned()
            } else {
                format!("Its next slot starts {when}, with limits of its own.")
            },
            commands: &[PREVIOUS, HISTORY, START],
        }
    }
}

impl Process {
    fn policy(&self) -> String {
        match self.spec.profile {
            Profile::Dacapo => format!("restart = {}", self.spec.restart),
            Profile::Kubelet => format!("restart = {}, profile = kubelet", self.spec.restart),
        }
    }

    fn last_run(&self) -> String {
        self.record.last_exit.as_ref().map_or_else(String::new, Exit::sentence)
    }

    fn totals(&self) -> String {
        let count = |outcome| -> u64 {
            let exits = self.record.counters.iter();
            exits
                .filter(|(counter, _)| matches!(counter, Counter::Exits(reason) if reason.outcome() == outcome))
                .map(|(_, n)| n)
                .sum()
        };
        let [clean, crash, stopped, lost] =
            [Outcome::Clean, Outcome::Crash, Outcome::Stopped, Outcome::Lost].map(count);
        format!("{} started: {clean} clean, {crash} crashed, {stopped} stopped, {lost} lost", self.record.runs)
    }
}

impl Exit {
    /// Such as "Run 3 crashed with code 1 after 2s (Error)."
    pub fn sentence(&self) -> String {
        let how = match (self.signal, self.code) {
            (Some(signal), _) => format!(" by {signal}"),
            (None, Some(code)) => format!(" with code {code}"),
            (None, None) => String::new(),
        };
        let (run, reason, length) = (self.run, self.reason, show(self.length()));
        let detail = self.message.as_ref().map_or_else(String::new, |message| format!(": {message}"));
        match self.outcome {
            Outcome::Clean => format!("Run {run} exited clean{how} after {length}."),
            Outcome::Crash => format!("Run {run} crashed{how} after {length} ({reason}){detail}."),
            Outcome::Stopped => format!("Run {run} was stopped after {length} ({reason})."),
            Outcome::Lost => format!("Run {run} was lost when the keeper or the machine died ({reason})."),
        }
    }
}
