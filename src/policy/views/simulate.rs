//! Running the core against a script of exits, on a made-up clock.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::policy::model::{
    Action, ChangeKind, Effect, Event, MainPid, Now, Outcome, RunUpdate, State, Termination, Time,
};
use crate::policy::node::{Core, Mode, Resume};
use crate::spec::duration::{optional_seconds, seconds};
use crate::spec::{DaemonSpec, Exec, Name, ProcessSpec, Signal, Spec, duration};

const MOST_RUNS: usize = 100_000;
/// No run starts later than this. The core's timeline ends after 292 years, and the last run and its wait must fit.
pub const MOST_YEARS: u64 = 250;

/// One scripted run: it ends with this code after this long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scripted {
    pub code: u8,
    pub length: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum ScriptError {
    #[error("in {item:?}, {problem}; an exit is CODE[@DURATION][*COUNT], such as 0@2s*3")]
    InvalidItem { item: String, problem: String },
    #[error("at most {MOST_RUNS} runs can be simulated")]
    TooLong,
}

/// Reads `CODE[@DURATION][*COUNT]` items, separated by commas.
pub fn parse_exits(list: &str) -> Result<Vec<Scripted>, ScriptError> {
    let mut script = Vec::new();
    for item in list.split(',') {
        let invalid = |problem: String| ScriptError::InvalidItem { item: item.to_owned(), problem };
        let (run, count) = item.split_once('*').unwrap_or((item, "1"));
        let (code, length) = run.split_once('@').unwrap_or((run, "0"));
        let code = code.trim().parse().map_err(|_| invalid("the code is not a number from 0 to 255".to_owned()))?;
        let length = duration::parse(length).map_err(|error| invalid(error.to_string()))?;
        let count = count.trim().parse::<usize>().ok().filter(|count| *count > 0);
        let count = count.ok_or_else(|| invalid("the count is not a number above 0".to_owned()))?;
        if count > MOST_RUNS - script.len() {
            return Err(ScriptError::TooLong);
        }
        script.extend(std::iter::repeat_n(Scripted { code, length }, count));
    }
    Ok(script)
}

/// A run, and what follows it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    pub run: u64,
    #[serde(serialize_with = "seconds")]
    pub start: Duration,
    pub code: Option<i32>,
    pub outcome: Outcome,
    pub state: State,
    #[serde(serialize_with = "optional_seconds")]
    pub delay: Option<Duration>,
    #[serde(skip)]
    pub length: Duration,
}

/// The timeline of one process that is alone on its node. It ends early where no start follows, or after
/// [`MOST_YEARS`].
pub fn timeline(daemon: &DaemonSpec, process: &ProcessSpec, script: &[Scripted]) -> Vec<Row> {
    let name = Name::from("simulated");
    // Whatever waits for the outside world is taken to go well at once.
    let alone = ProcessSpec {
        exec: Exec::default(),
        autostart: true,
        essential: false,
        probes: Default::default(),
        hooks: Default::default(),
        after: Default::default(),
        pod: None,
        notify: false,
        watchdog: None,
        ..process.clone()
    };
    let spec = Spec { daemon: daemon.clone(), processes: [(name.clone(), Arc::new(alone))].into(), ..Spec::default() };
    let (core, effects) = Core::resume(Now::default(), Resume::fresh(Arc::new(spec), Mode::Daemon));
    let mut simulation = Simulation { core, name, now: Now::default(), effects };
    let mut rows: Vec<Row> = Vec::new();
    let mut running = simulation.await_start();
    let horizon = Time::default() + Duration::from_secs(MOST_YEARS * 365 * 86_400);
    for scripted in script {
        if simulation.now.time > horizon {
            break;
        }
        let Some(mut row) = running.and_then(|run| simulation.play(run, *scripted)) else { break };
        let ended = simulation.now.time;
        if simulation.core.process(&simulation.name).is_some_and(|process| process.state() == State::Throttled) {
            row.state = State::Throttled;
        }
        running = simulation.await_start();
        row.delay = running.map(|_| simulation.now.time.since(ended));
        rows.push(row);
    }
    rows
}

/// Whether a timeline has left out runs because they come after [`MOST_YEARS`].
pub fn is_cut_short(rows: &[Row], script: &[Scripted]) -> bool {
    rows.len() < script.len() && rows.last().is_some_and(|row| row.delay.is_some())
}

struct Simulation {
    core: Core,
    name: Name,
    now: Now,
    /// The effects of the last event.
    effects: Vec<Effect>,
}

impl Simulation {
    fn send(&mut self, at: Time, event: Event) {
        self.now = self.now.advanced_to(at);
        self.effects = self.core.handle(self.now, event);
    }

    fn find<T>(&self, pick: impl Fn(&Effect) -> Option<T>) -> Option<T> {
        self.effects.iter().find_map(pick)
    }

    fn await_start(&mut self) -> Option<u64> {
        loop {
            match self
                .find(|effect| if let Effect::Act(Action::Start(start)) = effect { Some(start.run) } else { None })
            {
                Some(run) => return Some(run),
                None => self.send(self.core.deadline()?, Event::Tick),
            }
        }
    }

    fn play(&mut self, run: u64, scripted: Scripted) -> Option<Row> {
        let (name, started) = (self.name.clone(), self.now.time);
        let run_event = |update| Event::Run { name: name.clone(), run, started, update };
        self.send(started, run_event(RunUpdate::Executed(MainPid { pid: 0, born: 0 })));
        let code = i32::from(scripted.code);
        let (mut at, mut end) = (started + scripted.length, Termination::Code(code));
        // As in a shell, 137 stands for SIGKILL, so that rules on signals can be tried.
        if (129..=192).contains(&code) && !self.core.process(&name)?.spec.success_codes.contains(&code) {
            end = Termination::Signal(Signal(code - 128));
        }
        while let Some(deadline) = self.core.deadline().filter(|deadline| *deadline < at) {
            self.send(deadline, Event::Tick);
            if let Some(signal) = self
                .find(|effect| if let Effect::Act(Action::Stop { signal, .. }) = effect { Some(*signal) } else { None })
            {
                (at, end) = (deadline, Termination::Signal(signal));
            }
        }
        self.send(at, run_event(RunUpdate::Ended { end, at, used: Default::default() }));
        let (state, exit) = self.find(|effect| {
            let Effect::Announce(change) = effect else { return None };
            let exit = change.last_exit.clone().filter(|_| change.event == ChangeKind::Exited)?;
            Some((change.state, exit))
        })?;
        let (start, length) = (started.since(Time::default()), at.since(started));
        Some(Row { run, start, code: exit.code, outcome: exit.outcome, state, delay: None, length })
    }
}
