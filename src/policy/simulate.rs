//! Running the core against a script of exits, on a made-up clock.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{
    Action, ChangeKind, Core, Effect, Event, MainPid, Mode, Now, Outcome, Resume, RunUpdate, State, Termination, Time,
};
use crate::spec::duration::{self, optional_seconds, seconds};
use crate::spec::{DaemonSpec, Name, ProcessSpec, Signal, Spec};

const MOST_RUNS: usize = 100_000;

/// One scripted run: it ends with this code after this long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scripted {
    pub code: u8,
    pub length: Duration,
}

/// Reads `CODE[@DURATION][*COUNT]` items, separated by commas.
pub fn parse_exits(list: &str) -> Result<Vec<Scripted>, String> {
    let mut script = Vec::new();
    for item in list.split(',') {
        let invalid = |what: &str| format!("in {item:?}, {what}; an exit is CODE[@DURATION][*COUNT], such as 0@2s*3");
        let (run, count) = item.split_once('*').unwrap_or((item, "1"));
        let (code, length) = run.split_once('@').unwrap_or((run, "0"));
        let code = code.trim().parse().map_err(|_| invalid("the code is not a number from 0 to 255"))?;
        let length = duration::parse(length).map_err(|error| invalid(&error))?;
        let count = count.trim().parse::<usize>().ok().filter(|count| *count > 0);
        let count = count.ok_or_else(|| invalid("the count is not a number above 0"))?;
        if count > MOST_RUNS - script.len() {
            return Err(format!("at most {MOST_RUNS} runs can be simulated"));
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

/// The timeline of one process that is alone on its node. It ends early where no start follows.
pub fn timeline(daemon: &DaemonSpec, process: &ProcessSpec, script: &[Scripted]) -> Vec<Row> {
    let name = Name::from("simulated");
    // Whatever waits for the outside world is taken to go well at once.
    let (probes, hooks, after, pod, notify, watchdog) = Default::default();
    let alone = ProcessSpec {
        autostart: true,
        essential: false,
        probes,
        hooks,
        after,
        pod,
        notify,
        watchdog,
        ..process.clone()
    };
    let spec = Spec { daemon: daemon.clone(), processes: [(name.clone(), Arc::new(alone))].into(), ..Spec::default() };
    let (core, effects) = Core::resume(Now::default(), Resume::fresh(Arc::new(spec), Mode::Daemon));
    let mut world = World { core, name, now: Now::default(), effects };
    let mut rows: Vec<Row> = Vec::new();
    let mut running = world.await_start();
    for scripted in script {
        let Some(mut row) = running.and_then(|run| world.play(run, *scripted)) else { break };
        let ended = world.now.time;
        if world.core.process(&world.name).is_some_and(|process| process.state() == State::Throttled) {
            row.state = State::Throttled;
        }
        running = world.await_start();
        row.delay = running.map(|_| world.now.time.since(ended));
        rows.push(row);
    }
    rows
}

struct World {
    core: Core,
    name: Name,
    now: Now,
    /// Those of the last event.
    effects: Vec<Effect>,
}

impl World {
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
        let news = |update| Event::Run { name: name.clone(), run, started, update };
        self.send(started, news(RunUpdate::Executed(MainPid { pid: 0, born: 0 })));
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
        self.send(at, news(RunUpdate::Ended { end, at }));
        let (state, exit) = self.find(|effect| match effect {
            Effect::Announce(change) if change.event == ChangeKind::Exited => {
                Some((change.state, change.last_exit.clone()?))
            }
            _ => None,
        })?;
        let (start, length) = (started.since(Time::default()), at.since(started));
        Some(Row { run, start, code: exit.code, outcome: exit.outcome, state, delay: None, length })
    }
}
