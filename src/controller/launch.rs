//! Carrying out the core's actions, by asking the keeper.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use super::contain::{Provisions, Vehicle};
use super::notify::Inbox;
use super::program::Lookups;
use super::scratch::Scratch;
use super::thread::off_thread;
use super::{Controller, Departure};
use crate::keeper::protocol::{RUN_ID_VARIABLE, Request, RunId, Spawn, StopPlan, Stream};
use crate::policy::{Action, End, Event, News, Outcome, Reason, Start};
use crate::spec::words::Word;
use crate::spec::{LogTo, Name, ProcessSpec, StopTarget};
use crate::sys::describe;

impl Controller {
    pub(super) fn act(&mut self, action: Action) {
        match action {
            Action::Start(start) if Lookups::are_needed(&start.spec.exec) => {
                self.preparing.insert(start.name.clone(), start.run);
                let spec = start.spec.clone();
                self.spawn_task(async move |daemon| {
                    let lookups = off_thread(move || Lookups::make(&spec.exec)).await;
                    daemon.with(|controller| {
                        if controller.take_preparing(&start.name, start.run) {
                            controller.launch(&start, lookups);
                        }
                    });
                });
            }
            Action::Start(start) => self.launch(&start, Ok(Lookups::default())),
            Action::Stop { name, run, .. } if self.take_preparing(&name, run) => {
                self.end_unborn(name, run, End::Unknown(Reason::Requested))
            }
            Action::Stop { name, run, signal, target, deadline } => {
                let (id, deadline) = (RunId { slot: name, run }, self.clock.0.monotonic(deadline));
                self.ask(&Request::Stop { id, signal: signal.0, group: target == StopTarget::Group, deadline });
            }
            Action::Attend(name) => self.attend(&name),
            Action::Alert(hook, change) => self.alert(hook, *change),
            Action::EndLaunch(pod) => self.end_launch(&pod),
            Action::Contend(name) => self.contend(name, None),
            Action::Pull(name) => self.pull(name),
            Action::Exit(status) => drop(self.spawn_task(async move |daemon| {
                daemon.await_hooks().await;
                daemon.with(|controller| controller.departure = Some(Departure::Exit(status)));
            })),
        }
    }

    fn take_preparing(&mut self, name: &Name, run: u64) -> bool {
        self.preparing.get(name) == Some(&run) && self.preparing.remove(name).is_some()
    }

    /// Ends a run that never reached the keeper.
    fn end_unborn(&mut self, name: Name, run: u64, end: End) {
        let now = self.clock.now().time;
        self.pipes.tend(&RunId { slot: name.clone(), run }, true, true);
        self.apply(Event::Run { name, run, started: now, news: News::Ended { end, at: now } });
    }

    fn launch(&mut self, start: &Start, lookups: Result<Lookups, String>) {
        let prepared = lookups.and_then(|lookups| self.prepare(start, &lookups));
        self.lock_new_roots();
        match prepared {
            Ok((spawn, fds)) => self.keeper.send(&Request::Spawn(Box::new(spawn)), fds),
            Err(cause) => self.end_unborn(start.name.clone(), start.run, End::StartError(cause)),
        }
    }

    /// Has the keeper hold a lock on each root that has been made, so that it lasts while there is no controller.
    pub(super) fn lock_new_roots(&mut self) {
        for root in self.scratch.iter().chain(self.container_folders.iter().flatten()) {
            if let Some((path, lock)) = root.lock_if_new() {
                self.keeper.send(&Request::Hold(format!("lock on {}", path.display())), vec![lock]);
            }
        }
    }

    fn prepare(&mut self, start: &Start, lookups: &Lookups) -> Result<(Spawn, Vec<OwnedFd>), String> {
        let Start { name, run, spec, .. } = start;
        let id = RunId { slot: name.clone(), run: *run };
        let mut given = Provisions {
            variables: self.identity(name, *run, start.last_outcome, &id),
            pod_dir: self.pod_dir(spec)?,
            notify_socket: None,
        };
        let claim = spec
            .exec
            .singleton
            .as_ref()
            .map(|_| self.claims.get(name).and_then(|it| Some((it.fence?, it.token))).unwrap_or_default());
        given.variables.extend(claim.map(|(_, token)| ("DACAPO_FENCING_TOKEN", token.to_string())));
        let mut notify_socket = None;
        if spec.speaks_sd_notify() {
            let inbox = self
                .open_inbox(name, lookups.owner())
                .map_err(|error| format!("cannot make its notify socket: {}", describe(&error)))?;
            (given.notify_socket, notify_socket) = Some(inbox).unzip();
            given.variables.extend(spec.watchdog.map(|watchdog| ("WATCHDOG_USEC", watchdog.as_micros().to_string())));
        }
        let Vehicle { program, oom, pid_file, stop_signal } = match &spec.exec.container {
            Some(container) => self.contain(start, container, lookups, given)?,
            None => self.on_host(start, lookups, given)?,
        };

        let stdin = if self.facts.wrapper { Stream::Inherit } else { Stream::Null };
        let (stdio, mut fds) = match spec.log.to {
            LogTo::Inherit => ([stdin, Stream::Inherit, Stream::Inherit], Vec::new()),
            LogTo::None => ([stdin, Stream::Null, Stream::Null], Vec::new()),
            LogTo::File | LogTo::Stdout | LogTo::Both => {
                let fds = self
                    .capture(start, lookups.owner())
                    .map_err(|error| format!("cannot make its output pipes: {}", describe(&error)))?;
                ([stdin, Stream::Given(0), Stream::Given(1)], fds)
            }
        };
        fds.extend(notify_socket);
        let last_resort =
            StopPlan { signal: stop_signal.0, group: spec.stop.target == StopTarget::Group, grace: spec.stop.grace };
        Ok((
            Spawn {
                id,
                program,
                stdio,
                fds: fds.len(),
                last_resort,
                deadline: None,
                oom,
                pid_file,
                fence: claim.map(|(fence, _)| fence),
            },
            fds,
        ))
    }

    fn on_host(
        &mut self,
        Start { name, spec, .. }: &Start,
        lookups: &Lookups,
        given: Provisions,
    ) -> Result<Vehicle, String> {
        let tmpdir = self.scratch.as_ref().and_then(|scratch| match scratch.make_fresh(name, lookups.owner()) {
            Ok(()) => Some(scratch.path(name)),
            // A full disk must not keep a workload down.
            Err(error) => {
                self.narrator.warn_once(name, format!("it has no TMPDIR of its own: {}", describe(&error)));
                None
            }
        });
        let defaults = Vec::from_iter(tmpdir.map(|dir| ("TMPDIR", dir)));
        let mut fixed = given.variables;
        for (variable, path) in [("DACAPO_POD_DIR", given.pod_dir), ("NOTIFY_SOCKET", given.notify_socket)] {
            fixed.extend(path.map(|path| (variable, path.to_string_lossy().into_owned())));
        }
        let mut program = self.heritage.program(&spec.exec, lookups, &defaults, &fixed)?;
        program.new_session = !self.shares_terminal;
        let oom = self.confine(name, spec.exec.resources, &mut program)?;
        Ok(Vehicle { program, oom, pid_file: None, stop_signal: spec.stop.signal })
    }

    /// The variables that tell a run, or a command beside it, who it is.
    pub(super) fn identity(
        &self,
        name: &str,
        run: u64,
        last: Option<Outcome>,
        id: &RunId,
    ) -> Vec<(&'static str, String)> {
        vec![
            ("DACAPO_NAME", name.to_owned()),
            ("DACAPO_REPLICA", name.split_once(':').map_or("0", |(_, index)| index).to_owned()),
            ("DACAPO_RUN", run.to_string()),
            ("DACAPO_LAST_OUTCOME", last.map_or("", Word::as_str).to_owned()),
            (RUN_ID_VARIABLE, id.tag(&self.facts.identity.token())),
        ]
    }

    /// The directory that the members of its pod share, if it is in one.
    pub(super) fn pod_dir(&self, spec: &ProcessSpec) -> Result<Option<PathBuf>, String> {
        let Some((member, pod)) = spec.pod.as_ref().and_then(|member| Some((member, self.core.pod(&member.pod)?)))
        else {
            return Ok(None);
        };
        let made = self.scratch().and_then(|scratch| scratch.pod_dir(&member.pod, pod.record.launch));
        match made {
            Ok(dir) => Ok(Some(dir)),
            // Alone in its pod, it has nobody to share with.
            Err(_) if pod.spec.members().count() == 1 => Ok(None),
            Err(error) => Err(format!("cannot make its pod's directory: {}", describe(&error))),
        }
    }

    fn scratch(&self) -> io::Result<&Scratch> {
        self.scratch.as_ref().ok_or_else(|| io::Error::other("no temporary directory can be written"))
    }

    /// Returns the socket's path, and a copy of it for the keeper to keep.
    fn open_inbox(&mut self, name: &Name, owner: Option<(u32, u32)>) -> io::Result<(PathBuf, OwnedFd)> {
        let (path, socket) = self.scratch()?.bind_socket(name, owner)?;
        self.inboxes.insert(name.clone(), Inbox::new(socket.try_clone()?)?);
        Ok((path, socket))
    }
}
