//! The one match from what the core has decided to the part that carries it out.

use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::Controller;
use super::journal::Released;
use super::launch::{Launched, PreparedStart};
use super::lifecycle::{ExitReason, PendingExit};
use crate::keeper::protocol::{Request, RunId};
use crate::policy::{Action, Check, CheckResult, Event, Reason, Termination};
use crate::spec::{HookKind, Name, StopTarget};
use crate::sys::clock;

impl Controller {
    /// Acts on what the journal has released, now that all that came before it is stored.
    pub(super) fn release(&mut self, released: Released<oneshot::Sender<()>>) {
        match released {
            Released::Act(action) => self.actions.push_back(action),
            Released::Acknowledge(name, run) => self.keeper.send(Request::Acknowledge(RunId::of_process(&name, run))),
            Released::ClosePipes(name, run) => self.keeper.send(Request::ClosePipes(RunId::of_process(&name, run))),
            Released::Waiter(waiter) => super::calls::reply(waiter, ()),
            Released::Forget(name) => {
                self.logs.forget(&name);
                self.hooks.forget(&name);
                self.launcher.forget(&name, &self.link.forget(&name));
            }
        }
    }

    pub(super) fn act(&mut self, action: Action) {
        let (core, now) = (self.driver.core(), self.now().time);
        match action {
            Action::Start(start) => {
                let (name, run, follows_clean_run) = (start.name.clone(), start.run, start.at_once);
                if !self.grants.take_used(&name, run) {
                    let attaching = self.network.attach(&start);
                    if let Some(prepared) = self.launcher.prepare(start, attaching, core) {
                        self.launch(prepared);
                    }
                }
                if follows_clean_run {
                    self.grant_after(name, run);
                }
            }
            Action::Stop { name, run, signal, target, deadline } => {
                if self.launcher.stop_preparing(&name, run) {
                    return self.end_unspawned(name, run, Termination::Unknown(Reason::Requested));
                }
                let (id, keeper) = (RunId::of_process(&name, run), self.keeper.clone());
                let group = target == StopTarget::Group;
                let stop = move |deadline| keeper.send(Request::Stop { id, signal: signal.0, group, deadline });
                let grace = deadline.since(now);
                match self.network.leaving(&name).filter(|_| !grace.is_zero()) {
                    None => stop(self.driver.monotonic(deadline)),
                    // The time that it takes to leave its Services is not taken from the process's grace.
                    Some(leaving) => drop(spawn_local(async move {
                        leaving.await;
                        stop(clock::monotonic() + grace);
                    })),
                }
            }
            Action::SyncChecks(name) => {
                let had_post_stop = self.checks.has_post_stop(&name);
                let begun = self.checks.sync(&name, core, now);
                if let Some(process) = core.process(&name) {
                    // What the run left has been kept for its `post_stop`.
                    if had_post_stop && process.run().is_none() {
                        self.launcher.run_has_ended(&name, Some(process));
                    }
                    if begun.contains(&Check::PostStop) && self.has_announced_shutdown {
                        let hooks = process.spec.hooks_of(HookKind::PostStop);
                        let deadline = hooks.iter().fold(now, |deadline, hook| deadline + hook.timeout);
                        self.keeper.send(Request::ExtendShutdown(self.driver.monotonic(deadline)));
                    }
                }
                let has_begun_pre_stop = begun.contains(&Check::PreStop);
                let ending = core.process(&name).and_then(|process| process.run()?.ending.as_ref());
                // The keeper has no stop yet, and so would not know how long systemd is to wait.
                if let Some(ending) = ending.filter(|_| has_begun_pre_stop && self.has_announced_shutdown) {
                    self.keeper.send(Request::ExtendShutdown(self.driver.monotonic(ending.deadline)));
                }
            }
            Action::RunHook(hook, change) => self.hooks.push(hook, *change, now),
            // The run-only build has refused every setting that leads to these.
            Action::Pull(_) | Action::SyncLease(_) | Action::SyncSocket(_) | Action::RollBack if cfg!(run_only) => {}
            Action::Pull(name) => self.images.get(name, core),
            Action::SyncLease(name) => self.leases.sync(name, None, core),
            Action::SyncSocket(address) => self.launcher.sockets().sync(&address, core),
            Action::EndLaunch(pod) => self.launcher.end_launch(&pod),
            Action::RollBack => {
                spawn_local(self.lifecycle.clone().roll_back());
            }
            Action::Exit(status) => {
                self.network.close();
                self.exit = Some(PendingExit::new(ExitReason::Shutdown(status), now));
            }
        }
    }

    pub(super) fn launch(&mut self, prepared: PreparedStart) {
        let (name, run) = (prepared.start.name.clone(), prepared.start.run);
        match self.launcher.launch(prepared, self.driver.core(), self.leases.grant(&name), &mut self.logs) {
            Ok(launched) => self.follow(name, run, launched),
            Err(error) => self.end_unspawned(name, run, Termination::StartError(error.to_string())),
        }
    }

    fn grant_after(&mut self, name: Name, run: u64) {
        let may_grant = self.grants.has_room() && self.exit.is_none();
        let Some(next) = self.driver.core().grant_after(&name, run).filter(|_| may_grant) else { return };
        // The run before it is not to wait for this one's preparation.
        self.link.flush();
        // What cannot be prepared now is tried again at its start, which then reports the failure.
        if let Ok(pipes) = self.launcher.grant(&next, self.driver.core(), &mut self.logs) {
            self.grants.add(name, pipes);
        }
    }

    /// Passes on what is known of a run that this controller or an earlier one has launched.
    pub(super) fn follow(
        &mut self,
        name: Name,
        run: u64,
        Launched { notify_socket, stop_signal, env_files }: Launched,
    ) {
        if let Some(socket) = notify_socket {
            self.checks.add_notify_socket(&name, socket);
        }
        for result in stop_signal.map(CheckResult::StopSignal).into_iter().chain(env_files.map(CheckResult::EnvFiles)) {
            self.apply(Event::Checked { name: name.clone(), run, result });
        }
    }

    fn end_unspawned(&mut self, name: Name, run: u64, end: Termination) {
        self.launcher.abandon(&name, self.driver.core().process(&name));
        self.network.run_has_ended(&name, run);
        self.driver.end_unspawned(self.now(), name, run, end);
        self.announce();
    }
}
