//! Carrying out the core's actions, by asking the keeper.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::OFlags;
use rustix::pipe::{PipeFlags, pipe_with};

use super::program::Lookups;
use super::thread::off_thread;
use super::{Controller, Departure};
use crate::keeper::protocol::{RUN_ID_VARIABLE, Request, RunId, Spawn, StopPlan, Stream};
use crate::policy::{Action, End, Event, News, Reason, Start};
use crate::spec::words::Word;
use crate::spec::{LogTo, Name, StopTarget};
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
            Action::Exit(status) => self.departure = Some(Departure::Exit(status)),
        }
    }

    fn take_preparing(&mut self, name: &Name, run: u64) -> bool {
        self.preparing.get(name) == Some(&run) && self.preparing.remove(name).is_some()
    }

    /// Ends a run that never reached the keeper.
    fn end_unborn(&mut self, name: Name, run: u64, end: End) {
        let now = self.clock.now().time;
        self.apply(Event::Run { name, run, started: now, news: News::Ended { end, at: now } });
    }

    fn launch(&mut self, start: &Start, lookups: Result<Lookups, String>) {
        match lookups.and_then(|lookups| self.prepare(start, &lookups)) {
            Ok((spawn, fds)) => self.keeper.send(&Request::Spawn(Box::new(spawn)), fds),
            Err(cause) => self.end_unborn(start.name.clone(), start.run, End::StartError(cause)),
        }
    }

    fn prepare(&mut self, start: &Start, lookups: &Lookups) -> Result<(Spawn, Vec<OwnedFd>), String> {
        let Start { name, run, spec, .. } = start;
        let id = RunId { slot: name.clone(), run: *run };
        let tmpdir = self.scratch.as_ref().and_then(|scratch| match scratch.make_fresh(name, lookups.owner()) {
            Ok(()) => Some(scratch.path(name)),
            // A full disk must not keep a workload down.
            Err(error) => {
                self.narrator.warn_once(name, format!("it has no TMPDIR of its own: {}", describe(&error)));
                None
            }
        });
        let defaults = Vec::from_iter(tmpdir.as_ref().map(|dir| ("TMPDIR", dir.as_os_str())));
        let fixed = [
            ("DACAPO_NAME", &**name),
            ("DACAPO_REPLICA", name.split_once(':').map_or("0", |(_, index)| index)),
            ("DACAPO_RUN", &run.to_string()),
            ("DACAPO_LAST_OUTCOME", start.last_outcome.map_or("", Word::as_str)),
            (RUN_ID_VARIABLE, &id.tag(&self.facts.identity.token())),
        ];
        let mut program = self.heritage.program(&spec.exec, lookups, &defaults, &fixed)?;
        program.new_session = !self.shares_terminal;
        program.cgroup = self.cgroup_of(name);

        let stdin = if self.facts.wrapper { Stream::Inherit } else { Stream::Null };
        let (stdio, fds) = match spec.log.to {
            LogTo::Inherit => ([stdin, Stream::Inherit, Stream::Inherit], Vec::new()),
            LogTo::None => ([stdin, Stream::Null, Stream::Null], Vec::new()),
            LogTo::File | LogTo::Stdout | LogTo::Both => {
                let fds = self
                    .capture(start, lookups.owner())
                    .map_err(|error| format!("cannot make its output pipes: {}", describe(&error)))?;
                ([stdin, Stream::Given(0), Stream::Given(1)], fds)
            }
        };
        let last_resort = StopPlan {
            signal: spec.stop.signal.0,
            group: spec.stop.target == StopTarget::Group,
            grace: spec.stop.grace,
        };
        Ok((Spawn { id, program, stdio, fds: fds.len(), last_resort, deadline: None }, fds))
    }

    /// The prefix keeps a name such as `memory.max` apart from the kernel's own files.
    pub(super) fn cgroup_of(&self, name: &str) -> Option<PathBuf> {
        self.setup.footprint.cgroup.as_ref().map(|root| root.join(format!("p.{name}")))
    }

    /// Makes the output pipes. Returns their write ends, then copies of their read ends for the keeper to keep.
    fn capture(&mut self, start: &Start, owner: Option<(u32, u32)>) -> io::Result<Vec<OwnedFd>> {
        let pipe = || {
            let (read, write) = pipe_with(PipeFlags::CLOEXEC)?;
            rustix::fs::fcntl_setfl(&read, OFlags::NONBLOCK)?;
            // Opening `/dev/stderr` opens the pipe again, which only its owner may do.
            if let Some((uid, gid)) = owner {
                let _ = std::os::unix::fs::fchown(&write, Some(uid), Some(gid));
            }
            io::Result::Ok((read, write))
        };
        let ((stdout, to_stdout), (stderr, to_stderr)) = (pipe()?, pipe()?);
        let fds = vec![to_stdout, to_stderr, stdout.try_clone()?, stderr.try_clone()?];
        self.logs.open(&start.name, start.run, &start.spec.log, [stdout, stderr])?;
        Ok(fds)
    }
}
