//! A core with a made-up clock, and a keeper that does as it is told at once.

use std::sync::Arc;
use std::time::Duration;

use dacapo::config::{Input, Origin, ReportStyle, Source};
use dacapo::policy::*;
use dacapo::spec::{Name, Spec};

pub fn spec(toml: &str) -> Arc<Spec> {
    let source = Source { path: "/test.toml".into(), text: format!("defaults.command = 'x'\n{toml}") };
    let origin = Origin::Files { path: source.path.clone(), sources: vec![source], is_pid_one: false };
    let loaded = Input::new(origin).replay();
    Arc::new(loaded.spec.unwrap_or_else(|| panic!("{toml}\n{}", loaded.report.render(ReportStyle::Plain))))
}

pub fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub struct Bench {
    pub core: Core,
    pub operations: Operations,
    pub now: Now,
    /// Each start and stop so far, such as `start web`.
    pub actions: Vec<String>,
    pub exit_status: Option<i32>,
    /// Each step of a rollout so far, as its client is told it.
    pub steps: Vec<String>,
    pub synced_sockets: Vec<String>,
}

impl Bench {
    pub fn new(toml: &str) -> Self {
        Self::from(Now::default(), Resume::fresh(spec(toml), Mode::Daemon))
    }

    pub fn from(now: Now, resume: Resume) -> Self {
        let (core, effects) = Core::resume(now, resume);
        let mut bench = Self {
            core,
            operations: Operations::default(),
            now,
            actions: Vec::new(),
            exit_status: None,
            steps: Vec::new(),
            synced_sockets: Vec::new(),
        };
        bench.carry_out(effects);
        bench
    }

    /// The keeper dies, and a new daemon starts at once.
    pub fn lose_keeper(&mut self) {
        let lost_keeper = Some(LostKeeper { reason: Reason::KeeperLost, last_seen: self.now.time });
        *self = Self::from(
            self.now,
            Resume { saved: self.core.saved(), lost_keeper, ..Resume::fresh(self.core.spec().clone(), Mode::Daemon) },
        );
    }

    pub fn send(&mut self, event: Event) {
        let effects = self.operations.handle(&mut self.core, self.now, event);
        self.carry_out(effects);
    }

    pub fn begin(&mut self, operation: Operation, names: &str) -> OperationId {
        let names: Vec<Name> = names.split(' ').map(Name::from).collect();
        let (id, effects) = self.operations.begin(&mut self.core, self.now, operation, &names).unwrap();
        self.carry_out(effects);
        id
    }

    /// The results of operations since the last call, each as `ok` or its error.
    pub fn take_results(&mut self) -> String {
        let results = self.operations.take_results().into_iter();
        results.map(|(_, result)| result.map_or_else(|error| error.to_string(), |()| "ok".to_owned())).collect()
    }

    fn carry_out(&mut self, effects: Vec<Effect>) {
        let mut started = Vec::new();
        for effect in effects {
            match effect {
                Effect::Act(Action::Start(start)) => {
                    self.actions.push(format!("start {}", start.name));
                    started.push(start.name);
                }
                Effect::Act(Action::Stop { name, .. }) => self.actions.push(format!("stop {name}")),
                Effect::Act(Action::Pull(name)) => self.actions.push(format!("pull {name}")),
                Effect::Act(Action::RollBack) => self.actions.push("roll back".to_owned()),
                Effect::AnnounceStep(step) => self.steps.push(step.text),
                Effect::Act(Action::SyncSocket(address)) => self.synced_sockets.push(address.to_string()),
                Effect::Act(Action::Exit(status)) => self.exit_status = Some(status),
                Effect::Act(
                    Action::SyncChecks(_) | Action::SyncLease(_) | Action::RunHook(..) | Action::EndLaunch(_),
                ) => {}
                Effect::Store(_)
                | Effect::StorePod(_)
                | Effect::StoreNode
                | Effect::Archive(..)
                | Effect::Forget(_)
                | Effect::Announce(_) => {}
            }
        }
        started.iter().for_each(|name| self.report_run(name, RunUpdate::Executed(MainPid { pid: 2, born: 0 })));
    }

    pub fn report_run(&mut self, name: &str, update: RunUpdate) {
        let run = self.process(name).record.runs;
        self.send(Event::Run { name: name.into(), run, started: self.now.time, update });
    }

    #[track_caller]
    pub fn end(&mut self, name: &str, end: Termination) {
        assert!(self.process(name).run().is_some(), "{name} is {}", self.state(name));
        self.report_run(name, RunUpdate::Ended { end, at: self.now.time, used: Default::default() });
    }

    #[track_caller]
    pub fn exit(&mut self, name: &str, code: i32) {
        self.end(name, Termination::Code(code));
    }

    pub fn pass(&mut self, span: f64) {
        let until = self.now.time + seconds(span);
        while let Some(deadline) = self.core.deadline().filter(|deadline| *deadline <= until) {
            self.now = self.now.advanced_to(deadline);
            self.send(Event::Tick);
        }
        self.now = self.now.advanced_to(until);
    }

    pub fn command(&mut self, command: Command, names: &str) {
        self.send(Event::Operator { command, names: names.split(' ').map(Name::from).collect() });
    }

    pub fn reload(&mut self, toml: &str) {
        self.reload_as(spec(toml), ReloadMode::AtOnce);
    }

    pub fn reload_as(&mut self, spec: Arc<Spec>, mode: ReloadMode) {
        self.send(Event::Reload { spec, reload: Reload { number: self.core.node().last_reload + 1, mode } });
    }

    pub fn process(&self, name: &str) -> &Process {
        self.core.process(name).unwrap()
    }

    /// A process's state and reason, such as `Failed/RestartLimit` or `Running`.
    pub fn state(&self, name: &str) -> String {
        match self.process(name).state_and_reason() {
            (state, Some(reason)) => format!("{state}/{reason}"),
            (state, None) => state.to_string(),
        }
    }

    /// The starts, stops and pulls since the last call.
    pub fn take_actions(&mut self) -> String {
        std::mem::take(&mut self.actions).join(", ")
    }
}
