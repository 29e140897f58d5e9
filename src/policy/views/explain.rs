//! `dacapo explain`: why a process is in its state and what comes next, in plain words.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::status::Status;
use crate::policy::model::{
    AfterStop, Awaits, Counter, Decider, Ending, Exit, Gate, LeaseStatus, Now, Outcome, Phase, Run, State, StopStep,
    Time, Wait,
};
use crate::policy::node::Core;
use crate::policy::process::{EndedRun, Process, backoff};
use crate::spec::duration::show;
use crate::spec::{Condition, Name, ProbeKind, Profile, Quarantine, split_replica};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub status: Status,
    pub why: String,
    /// The settings that decided.
    pub settings: String,
    pub next: String,
    pub totals: String,
    /// What the process's probes last said, its pod and its schedule, each under a label.
    #[serde(default)]
    pub notes: Vec<(String, String)>,
    /// Commands to type, each with what it does.
    pub commands: Vec<(String, String)>,
}

/// The parts of an [`Explanation`] that depend on the phase.
struct Description {
    why: String,
    settings: String,
    next: String,
    commands: &'static [Suggestion],
}

/// A command that an operator might type next.
struct Suggestion {
    verb: &'static str,
    effect: &'static str,
}

const START: Suggestion = Suggestion { verb: "start", effect: "start it now, with its counts cleared" };
const STOP: Suggestion = Suggestion { verb: "stop", effect: "keep it stopped" };
const RESTART: Suggestion = Suggestion { verb: "restart", effect: "end this run and start another" };
const RESUME: Suggestion = Suggestion { verb: "resume", effect: "undo the stop, and run no job now" };
const RESET: Suggestion = Suggestion { verb: "reset", effect: "clear its counts and start it now" };
const LOGS: Suggestion = Suggestion { verb: "logs -f", effect: "follow its output" };
const PREVIOUS: Suggestion = Suggestion { verb: "logs --previous", effect: "read the output of the last run" };
const HISTORY: Suggestion = Suggestion { verb: "history", effect: "list its runs" };
const ONLY_BY_HAND: &str = "Nothing, until an operator starts it.";
/// A program that daemonizes has exited within this time.
const AT_ONCE: Duration = Duration::from_secs(5);

impl Core {
    pub fn explain(&self, name: &Name, now: Now) -> Option<Explanation> {
        self.explanations(std::slice::from_ref(name), now).pop()
    }

    /// The explanation of each of these processes that exists.
    pub fn explanations(&self, names: &[Name], now: Now) -> Vec<Explanation> {
        self.statuses(names, now).into_iter().filter_map(|status| self.explain_status(status, now)).collect()
    }

    fn explain_status(&self, status: Status, now: Now) -> Option<Explanation> {
        let process = self.process(&status.name)?;
        let name = &process.name;
        let when = status.next_start.map_or_else(String::new, |start| {
            format!("in {}, at {start:.0}", show(start.duration_since(now.wall).try_into().unwrap_or_default()))
        });
        let Description { why, settings, next, commands } = match &process.record.phase {
            Phase::Pending { gate, .. } => {
                self.describe_gate(process, self.current_gate(process).as_ref().unwrap_or(gate), &when)?
            }
            Phase::Live(run) => process.describe_run(run, self.awaited_dependant(process), now),
            Phase::Waiting { wait, length, .. } => process.describe_wait(*wait, &show(*length), &when),
            Phase::Held => process.describe_flap(r#"flap.action = "hold""#, ONLY_BY_HAND.to_owned()),
            Phase::Done { .. } if process.record.is_rolled_back => Description {
                why: format!("{} A rollback has put back how it had finished before that.", process.last_run()),
                settings: "none; a rollback runs no finished job again".to_owned(),
                next: ONLY_BY_HAND.to_owned(),
                commands: &[PREVIOUS, START],
            },
            Phase::Done { by, .. } => self.describe_final(process, *by, &when),
            Phase::Quarantined => process.describe_quarantine(&when),
            Phase::Stopped => Description {
                why: "An operator stopped it.".to_owned(),
                settings: "none; a stop outranks the policy, and outlasts the daemon".to_owned(),
                next: ONLY_BY_HAND.to_owned(),
                commands: &[START, RESUME],
            },
            Phase::Dormant => Description {
                why: "Nobody has started it.".to_owned(),
                settings: "autostart = false".to_owned(),
                next: ONLY_BY_HAND.to_owned(),
                commands: &[START],
            },
        };
        let commands = commands
            .iter()
            .map(|Suggestion { verb, effect }| (format!("dacapo {verb} {name}"), (*effect).to_owned()))
            .collect();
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

    fn describe_gate(&self, process: &Process, gate: &Gate, when: &str) -> Option<Description> {
        let budget = self.spec().daemon.restart_budget;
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
                    Condition::Started | Condition::Ordered => "start",
                    Condition::Ready => "be ready",
                    Condition::Succeeded => "succeed",
                };
                (
                    format!("It waits for {other} to {goal}, and {other} is {state}{reason}."),
                    if *is_step {
                        "the order of its pod".into()
                    } else if self.replica_gate(process).is_some() {
                        "its StatefulSet's podManagementPolicy, OrderedReady".into()
                    } else {
                        let (base_name, _) = split_replica(other);
                        let condition = process.spec.after.get(base_name).unwrap_or(condition);
                        format!("after.{base_name} = \"{condition}\"")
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
                "relaunch_after, a restart-pod rule, schedule.overlap or a changed init step".into(),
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
                    LeaseStatus::Unknown | LeaseStatus::Held(_) | LeaseStatus::Standby(None) => {
                        "It is asking for its Lease.".into()
                    }
                },
                format!("singleton.lease = {:?}", process.spec.exec.singleton.as_ref()?.lease),
                "It starts when this node gets the Lease; no command goes round that.".into(),
            ),
            Gate::Schedule => (
                if self.pod_of(process)?.record.missed.is_some() {
                    "It is scheduled, and waits for its next slot.".into()
                } else {
                    "It is scheduled, and its first slot has not come.".into()
                },
                "schedule.cron".into(),
                format!("It starts {when}."),
            ),
        };
        Some(Description { why, settings, next, commands: &[START, STOP] })
    }
}

impl Process {
    fn describe_run(&self, run: &Run, dependant: Option<&Name>, now: Now) -> Description {
        let (number, age) = (self.record.runs, show(now.time.since(run.started)));
        let (why, settings, next) = match (run.ending.as_deref(), run.main) {
            _ if run.unkillable => (
                format!(
                    "Part of run {number} has outlived SIGKILL. It is stuck in the kernel, most often on a dead mount or device."
                ),
                "none; two copies never run at once".to_owned(),
                "Nothing, until the kernel lets it die.".to_owned(),
            ),
            (Some(Ending { reason, .. }), _) if run.post_stop.is_some() => (
                format!("Run {number} has ended ({reason}), and its post_stop hook is running."),
                "hooks.post_stop".to_owned(),
                "The run counts as over when the hook ends, or at its timeout.".to_owned(),
            ),
            (Some(Ending { reason, .. }), _) if run.awaits.pre_start => (
                format!("dacapo is ending run {number} ({reason}), and is killing its pre_start hook."),
                "hooks.pre_start".to_owned(),
                "The run ends without its program having been executed.".to_owned(),
            ),
            (None, _) if run.awaits.clean => (
                format!("Run {number} was begun {age} ago, and its folders are being emptied. {}", self.last_run()),
                "clean".to_owned(),
                "It goes on once they are empty. If they cannot be emptied, that is a StartError.".to_owned(),
            ),
            (None, _) if run.awaits.pre_start => (
                format!("Run {number} was begun {age} ago, and its pre_start hook is running. {}", self.last_run()),
                "hooks.pre_start".to_owned(),
                "Its program is executed if the hook passes. Otherwise that is a HookFailed crash.".to_owned(),
            ),
            (Some(Ending { reason, step: StopStep::Queued(_), .. }), _) => (
                format!(
                    "dacapo is to end run {number} ({reason}), after {}, which depends on it.",
                    dependant.map_or("another", |name| name)
                ),
                "after, or the order of its pod".to_owned(),
                format!("It is sent {} when that one has ended.", run.stop.signal),
            ),
            (Some(Ending { reason, step: StopStep::PreStop, deadline, .. }), _) => (
                format!("dacapo is ending run {number} ({reason}), and its pre_stop hook is running."),
                format!("hooks.pre_stop, stop.grace = {}", show(run.stop.grace)),
                format!("It is sent {} when the hook ends, or in {}.", run.stop.signal, show(deadline.since(now.time))),
            ),
            (Some(ending), _) => (
                format!(
                    "dacapo is ending run {number} ({}{}), and has sent {}.",
                    ending.reason,
                    ending.message.as_ref().map_or_else(String::new, |message| format!(": {message}")),
                    run.stop.signal
                ),
                format!("stop.signal = {}, stop.grace = {}", run.stop.signal, show(run.stop.grace)),
                format!(
                    "SIGKILL in {}, unless it exits first. {}",
                    show(ending.deadline.since(now.time)),
                    match ending.then {
                        AfterStop::Start(_) if self.record.removed.is_some() => "It has left the config.",
                        AfterStop::Start(_) => "Then it may start again.",
                        AfterStop::StayStopped => "Then it stays stopped.",
                        AfterStop::Policy => "That is a crash, whatever its exit code.",
                        AfterStop::Finish { .. } => "Its pod is over.",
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
            (None, Some(_)) if run.awaits.pid_file => (
                format!(
                    "Run {number} began {age} ago, and has no main process yet{}. {}",
                    self.pid_file_trouble().map(|cause| format!(": {cause}")).unwrap_or_default(),
                    self.last_run()
                ),
                "pid_file, startup_timeout".to_owned(),
                "It goes on once the file names one of its processes, and crashes if that takes too long.".to_owned(),
            ),
            (None, Some(main)) if run.has_main_ended => (
                format!("Pid {}, the main process of run {number}, has ended, and may have handed over.", main.pid),
                if run.pid_file.is_some() { "pid_file" } else { "notify" }.to_owned(),
                "The run ends within seconds, unless it names a new main process.".to_owned(),
            ),
            (None, Some(main)) if !run.is_up() => {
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
                    format!("Run {number} began {age} ago as pid {}, and {what}. {}", main.pid, self.last_run()),
                    setting.to_owned(),
                    format!("It is Running once that is so.{}", limit.unwrap_or_default()),
                )
            }
            (None, Some(main)) => (
                format!(
                    "Run {number} has been up for {age} as pid {}, and is {}ready. {}",
                    main.pid,
                    if run.ready { "" } else { "not yet " },
                    self.last_run()
                ),
                if self.spec.probes.contains_key(&ProbeKind::Readiness) {
                    format!("{}, probe.readiness", self.policy())
                } else if run.notifies {
                    format!("{}, notify = true", self.policy())
                } else {
                    format!("{}, ready_after = {}", self.policy(), show(self.spec.ready_after))
                },
                self.describe_next_exit(),
            ),
        };
        Description { why: why.trim_end().to_owned(), settings, next, commands: &[LOGS, RESTART, STOP] }
    }

    /// What the policy would make of an exit now.
    fn describe_next_exit(&self) -> String {
        let after = |outcome| {
            let run =
                EndedRun { outcome, rule: None, length: Duration::ZERO, at: Time::default(), random_fraction: 0.0 };
            match self.record.tally.clone().decide(&self.spec, &run) {
                Phase::Done { succeeded: true, .. } => "it has succeeded",
                Phase::Done { succeeded: false, .. } => "it has failed",
                Phase::Waiting { wait: Wait::Pace, .. } => "it runs again",
                Phase::Waiting { wait: Wait::Backoff | Wait::Cooldown, .. }
                | Phase::Held
                | Phase::Pending { .. }
                | Phase::Live(_)
                | Phase::Quarantined
                | Phase::Stopped
                | Phase::Dormant => "it restarts after a back-off",
            }
        };
        let rules = if self.spec.rules.is_empty() { "" } else { " Its rules may say otherwise." };
        format!("If it exits clean, {}; if it crashes, {}.{rules}", after(Outcome::Clean), after(Outcome::Crash))
    }

    fn describe_wait(&self, wait: Wait, length: &str, when: &str) -> Description {
        let (spec, tally) = (&self.spec, &self.record.tally);
        match wait {
            Wait::Pace => Description {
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
            Wait::Backoff => Description {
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
                    show(backoff(&spec.backoff, tally.series)),
                    show(spec.backoff.reset_after),
                    spec.backoff_limit
                        .map_or_else(String::new, |limit| format!(" That is retry {} of {limit}.", tally.failures))
                ),
                commands: &[PREVIOUS, START, STOP],
            },
            Wait::Cooldown => self.describe_flap(
                &format!("flap.cooldown = {}", show(spec.flap.cooldown)),
                format!(
                    "One trial run starts {when}. If that crashes within {}, it is Flapping again.",
                    show(spec.flap.window)
                ),
            ),
        }
    }

    fn describe_quarantine(&self, when: &str) -> Description {
        let Quarantine { strikes, window, retry } = self.spec.quarantine;
        let (window, retry) = (show(window), show(retry));
        Description {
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

    fn describe_flap(&self, setting: &str, next: String) -> Description {
        let (flap, tally) = (&self.spec.flap, &self.record.tally);
        let count = if tally.recent_crashes.len() >= flap.crashes as usize {
            format!("It crashed {} times within {}", tally.recent_crashes.len(), show(flap.window))
        } else if tally.series_crashes >= flap.crashes {
            format!("It crashed {} times in one back-off series", tally.series_crashes)
        } else {
            "It crashed on its trial run".to_owned()
        };
        Description {
            why: format!("{} {count}, which trips the flap cap.", self.last_run()),
            settings: format!("flap.crashes = {}, flap.window = {}, {setting}", flap.crashes, show(flap.window)),
            next,
            commands: &[PREVIOUS, HISTORY, RESET, STOP],
        }
    }
}

impl Core {
    fn notes(&self, process: &Process, now: Now) -> Vec<(String, String)> {
        let mut notes = Vec::new();
        for (kind, streak) in &process.check_history.probes {
            let (verb, said) = streak.last.as_ref().map_or_else(|cause| ("failed", cause), |said| ("passed", said));
            let (ago, length) = (show(now.time.since(streak.at)), streak.length);
            notes.push(("Probe", format!("The {kind} probe {verb} {ago} ago ({length} in a row): {said}")));
        }
        for (kind, cause) in process.inconclusive_probes() {
            notes.push(("Probe", format!("The {kind} probe is inconclusive, and counts for nothing: {cause}")));
        }
        notes.extend(process.check_history.status.clone().map(|status| ("Status", status)));
        notes.extend(process.daemonizing_hint().map(|hint| ("Hint", hint)));
        if process.has_outdated_run() {
            notes.push(("Config", "This run has the old settings: a reload has not restarted it yet.".to_owned()));
        }
        notes.extend(self.describe_rollout(process).map(|text| ("Rollout", text)));
        if let Some(image) = process.spec.image().filter(|_| process.awaits_next_image()) {
            let how = process
                .pulls
                .error
                .as_ref()
                .map_or_else(|| "is being pulled".to_owned(), |cause| format!("cannot be pulled: {cause}"));
            notes.push(("Image", format!("Nothing is stopped until {image} is here, and it {how}")));
        }
        if let Some(other) = self.restart_waits_for(process) {
            notes.push((
                "Restart",
                format!("This run goes on until {other} is as its `after` asks, since the next could not start."),
            ));
        }
        let awaited = self.renewal_awaited_by(process);
        notes.extend(process.memory_note(awaited.map(|name| &**name), now.time).map(|note| ("Memory", note)));
        if let Some(other) = awaited.filter(|_| process.run().is_some_and(|run| run.is_expired)) {
            notes.push((
                "Lifetime",
                format!("This run has reached max_lifetime, and is restarted when {other} is back."),
            ));
        }
        if let Some((member, pod)) = process.spec.pod.as_ref().zip(self.pod_of(process))
            && member.pod != process.name
        {
            let (role, launch) = (member.role, pod.record.launch);
            notes.push(("Pod", format!("{}, as {role}; launches so far: {launch}", member.pod)));
        }
        notes.extend(self.describe_schedule(process, now));
        notes.into_iter().map(|(label, note)| (label.to_owned(), note)).collect()
    }

    fn describe_final(&self, process: &Process, by: Decider, when: &str) -> Description {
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
        Description {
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

    fn daemonizing_hint(&self) -> Option<String> {
        let (exit, exec) = (self.record.last_exit.as_ref()?, &self.spec.exec);
        let is_like_daemon = self.record.left_processes_in >= Some(exit.run)
            && exit.outcome == Outcome::Clean
            && exit.length() < AT_ONCE;
        let or_else =
            if exec.container.is_some() { "" } else { ", or set pid_file to the file that it writes its pid to" };
        (is_like_daemon && exec.pid_file.is_none()).then(|| {
            format!(
                "It exited at once and left processes behind. That looks like a program that daemonizes: \
                keep it in the foreground{or_else}."
            )
        })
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
