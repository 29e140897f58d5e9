//! The one match from a call to the part that answers it.

use std::io;
use std::sync::Arc;

use super::api::View;
use super::calls::{Begun, Call, Configured, Intervention, NewConfig, reply};
use super::lifecycle::{ExitReason, PendingExit, upgrade};
use super::{Controller, own_log};
use crate::control::{Failure, Targets};
use crate::keeper::protocol::{Held, Request, RunId};
use crate::policy::{Event, Operation};
use crate::spec::{Name, Signal};
use crate::sys::describe;

impl Controller {
    pub(super) fn intervene(&mut self, intervention: Intervention) {
        match self.grants.revoke_before(intervention) {
            Some(Intervention::Call(call)) => self.answer(call),
            Some(Intervention::Signal(signal)) => {
                if signal == libc::SIGQUIT {
                    self.apply(Event::Quit(crate::config::MAIN.into()));
                }
                self.signal(&crate::config::MAIN.into(), Signal(signal));
                self.keeper.send(Request::SignalHandled(signal));
            }
            None => {}
        }
    }

    pub(super) fn answer(&mut self, call: Call) {
        // A task that has sent an event and then asks must find the event applied.
        self.receive_all();
        self.network.sync(self.driver.core());
        match call {
            Call::Query(query) => {
                let view = View {
                    core: self.driver.core(),
                    now: self.now(),
                    setup: &self.setup,
                    notices: &self.notices,
                    http_address: self.http.address(),
                    keeper: &self.info,
                    storage: &self.storage,
                    store_trouble: self.store_trouble(),
                    sockets: self.launcher.sockets(),
                    network: &self.network,
                    logs: &self.logs,
                    meters: &self.meters,
                    cluster: &self.cluster,
                    events: &mut self.recent_events,
                };
                view.answer(query);
            }
            // These come only from the control socket.
            Call::Begin { .. } | Call::Abandon(_) | Call::Signal { .. } if cfg!(run_only) => {}
            Call::Configure(..) | Call::ReloadRefused | Call::Upgrade(_) if cfg!(run_only) => {}
            Call::Begin { operation, targets, by, reply } => {
                if let Err(Ok(Begun { id, .. })) = reply.send(self.begin(operation, &targets, by)) {
                    self.answer(Call::Abandon(id));
                }
            }
            Call::Abandon(id) => {
                self.driver.abandon(id);
                self.control.abandon(id);
            }
            Call::Signal { targets, signal, by, reply: to } => {
                let names = targets.resolve(self.driver.core());
                let send = |name: Name| {
                    let was_sent = self.signal(&name, signal);
                    if let Some(by) = by.as_ref().filter(|_| was_sent) {
                        self.driver.note_command(self.now(), &name, &format!("signal {signal}"), Some(signal), by);
                    }
                    (name, was_sent)
                };
                reply(to, names.map(|names| names.into_iter().map(send).collect()));
            }
            Call::ProcessReloaded { name, by } => self.driver.note_command(self.now(), &name, "reload", None, &by),
            Call::Shutdown { by } => self.apply_by(Event::Shutdown, by),
            Call::Configure(config, to) => {
                self.logs.reopen();
                reply(to, self.configure(*config))
            }
            Call::ReloadRefused => {
                self.logs.reopen();
                self.setup.last_reload_ok = false;
                if let Ok(setup) = self.setup.to_fd() {
                    self.keeper.hold(Held::Setup, Some(setup));
                }
            }
            Call::Count(events, stored) => {
                for event in events {
                    self.apply(event);
                }
                self.driver.after_commit(self.now(), stored);
            }
            Call::Upgrade(to) => reply(to, self.begin_upgrade().map_err(Failure::from)),
        }
    }

    fn begin(&mut self, operation: Operation, targets: &Targets, by: Option<Name>) -> Result<Begun, Failure> {
        let selection = targets.select(self.driver.core(), operation)?;
        let id = self
            .driver
            .begin_by(self.now(), operation, &selection.names, by.as_ref())
            .map_err(|error| Failure::new(error.to_string()))?;
        let rollout =
            matches!(operation, Operation::RollingRestart { .. }).then_some(self.driver.core().node().last_rollout);
        let result = self.control.await_result(id);
        self.announce();
        Ok(Begun { id, selection, rollout, result })
    }

    /// Returns whether the process has a run to signal.
    pub(super) fn signal(&self, name: &Name, signal: Signal) -> bool {
        let running = self.driver.core().process(name).filter(|process| process.can_be_signalled());
        let Some(process) = running else { return false };
        self.keeper.send(Request::Signal { id: RunId::of_process(name, process.record.runs), signal: signal.0 });
        true
    }

    /// Gives each part its share of a new config. If this fails, nothing has changed.
    fn configure(
        &mut self,
        NewConfig { spec, input, mode, by, http_socket }: NewConfig,
    ) -> Result<Configured, Failure> {
        if self.driver.core().node().shutdown.is_some() {
            return Err(Failure::new("cannot reload: the daemon is shutting down"));
        }
        let (before, plan) = (self.driver.core().spec().clone(), self.driver.core().plan(&spec));
        let (setup, reload) = self.setup.reloaded(input, &spec, mode, self.driver.core());
        let cannot = |error: io::Error| Failure::new(format!("cannot reload: {}", describe(&error)));
        let for_keeper = setup.to_fd().map_err(cannot)?;
        if spec.daemon.listen != before.daemon.listen {
            self.http.serve(http_socket).map_err(cannot)?;
        }
        // The keeper has this before anything is done or stored for the new config, so that the next controller carries on with it.
        self.keeper.hold(Held::Setup, Some(for_keeper));
        self.link.flush();
        self.setup = setup;
        own_log::configure(&spec.daemon);
        self.grants.configure(&spec);
        if spec.kubernetes != before.kubernetes {
            self.leases.set_api(self.cluster.restart(spec.kubernetes.clone()));
        }
        for (name, process) in &spec.processes {
            if before.processes.get(name).is_some_and(|earlier| earlier.log != process.log) {
                self.logs.reconfigure(name, &process.log);
            }
        }
        let last_rollout = self.driver.core().node().last_rollout;
        self.apply_by(Event::Reload { spec: Arc::new(spec), reload }, by);
        self.memory_watch.wake();
        // The reload is about to give up its hold on the sockets that it has bound.
        self.launcher.sockets().sync_all(self.driver.core());
        Ok(Configured { plan, rollout: Some(self.driver.core().node().last_rollout).filter(|id| *id != last_rollout) })
    }

    fn begin_upgrade(&mut self) -> Result<(), upgrade::Refusal> {
        if let Some(trouble) = self.store_trouble() {
            return Err(upgrade::Refusal::StoreTrouble(trouble));
        }
        if self.driver.core().node().shutdown.is_some() {
            return Err(upgrade::Refusal::ShuttingDown);
        }
        tracing::info!("Upgrading to {}", self.info.installed.display());
        self.control.stop_accepting();
        self.exit = Some(PendingExit::new(ExitReason::Upgrade, self.now().time));
        Ok(())
    }
}
