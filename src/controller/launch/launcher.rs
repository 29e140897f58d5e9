//! Carrying out the core's starts and stops, and clearing up after each run.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::UnixDatagram;
use tokio::task::JoinSet;

use super::container::Awaited;
use super::context::{Attachment, Context, PreparedRun, RunExtras};
use super::error::{StartError, explain_spawn_error};
use super::inherit::{Session, StandIns};
use super::lookups::Lookups;
use super::pipes::{self, OutputPipes};
use super::pod::PodLaunch;
use super::{container, host};
use crate::config::env_file;
use crate::controller::sockets::Sockets;
use crate::keeper::protocol::{Descriptor, Descriptors, Held, NamedBy, RunId, Slot, Spawn, StopPlan, Stream};
use crate::logs::Logs;
use crate::policy::{Core, Outcome, Process, Start};
use crate::spec::{LogTo, Name, PodNetwork, RunSettings, Signal, Spec, Stdin, StopTarget};
use crate::sys::cgroup;
use crate::sys::spawn::{SpawnError, SpawnStep};

pub struct Launcher {
    context: Rc<Context>,
    stdin: Stream,
    /// Runs on the host are in this session.
    session: Session,
    stand_ins: StandIns,
    /// These runs' users, env files, images and sockets are being looked up, by the tasks in `lookups`.
    preparing: BTreeMap<Name, u64>,
    lookups: JoinSet<PreparedStart>,
}

/// A start for which nothing is left to look up.
pub struct PreparedStart {
    pub start: Start,
    found: Result<Found, StartError>,
}

#[derive(Default)]
struct Found {
    lookups: Lookups,
    /// A container has this, and a run on the host does not.
    awaited: Option<Awaited>,
    /// A run that is granted ahead of time has the live run's `TMPDIR`, which must not be emptied now.
    live_tmpdir: Option<PathBuf>,
}

/// This gives a run its place on the private network, or waits until the process has left it.
pub type Attaching = Pin<Box<dyn Future<Output = Result<Option<Attachment>, StartError>>>>;

/// What a singleton's run gets from its Lease.
#[derive(Clone, Copy, Default)]
pub struct LeaseGrant {
    /// The process may run until then, by `CLOCK_BOOTTIME`.
    pub fence: Duration,
    pub token: u64,
}

/// What other parts need of a run that has gone to the keeper.
pub struct Launched {
    pub notify_socket: Option<UnixDatagram>,
    /// The STOPSIGNAL of the run's image.
    pub stop_signal: Option<Signal>,
    /// The digest of the variables that the run has from env files, if it has just read any.
    pub env_files: Option<u64>,
}

/// All that has been made for a run that has not gone to the keeper yet.
struct Request {
    spawn: Spawn,
    descriptors: Descriptors,
    /// The logs are to read the run's output from these.
    pipes: Option<[OwnedFd; 2]>,
    launched: Launched,
}

impl Launcher {
    pub fn new(context: Rc<Context>, stdin: Stream, session: Session) -> Self {
        Self {
            context,
            stdin,
            session,
            stand_ins: StandIns::default(),
            preparing: BTreeMap::new(),
            lookups: JoinSet::new(),
        }
    }

    pub fn sockets(&self) -> &Sockets {
        &self.context.sockets
    }

    /// Returns the start if it can be launched at once. Otherwise it comes from [`Self::next_prepared`].
    pub fn prepare(&mut self, start: Start, attaching: Option<Attaching>, core: &Core) -> Option<PreparedStart> {
        let exec = &start.spec.exec;
        if attaching.is_none() && exec.container.is_none() && exec.sockets.is_empty() && !Lookups::are_needed(exec) {
            return Some(PreparedStart { start, found: Ok(Found::default()) });
        }
        self.context.sockets.expect(&exec.sockets, core);
        self.preparing.insert(start.name.clone(), start.run);
        let (context, pod) = (self.context.clone(), PodLaunch::of(&start.spec, core));
        self.lookups.spawn_local(async move {
            PreparedStart { found: look_up(&context, &start, pod, attaching).await, start }
        });
        None
    }

    pub async fn next_prepared(&mut self) -> Option<PreparedStart> {
        loop {
            let prepared = self.lookups.join_next().await?.ok()?;
            if self.stop_preparing(&prepared.start.name, prepared.start.run) {
                return Some(prepared);
            }
        }
    }

    /// Returns whether the run was still being prepared, and so has not reached the keeper.
    pub fn stop_preparing(&mut self, name: &Name, run: u64) -> bool {
        self.preparing.get(name) == Some(&run) && self.preparing.remove(name).is_some()
    }

    pub fn launch(
        &mut self,
        PreparedStart { start, found }: PreparedStart,
        core: &Core,
        lease: LeaseGrant,
        logs: &mut Logs,
    ) -> Result<Launched, StartError> {
        let Request { mut spawn, descriptors, pipes, launched } = self.request(&start, found?, core, lease, logs)?;
        if let Some(meter) = &mut spawn.meter {
            meter.zero();
        }
        if let Some(pipes) = pipes {
            let opened = logs.open(&start.name, start.run, &start.spec.log, pipes);
            opened.map_err(|error| StartError::CannotMake("output pipes", error))?;
        }
        self.context.keeper.spawn(spawn, descriptors);
        Ok(launched)
    }

    /// Lets the keeper start a run once the live one has exited clean. Returns the pipes that are then to be logged.
    pub fn grant(&mut self, start: &Start, core: &Core, logs: &mut Logs) -> Result<Option<[OwnedFd; 2]>, StartError> {
        let tmpdir = match self.context.folders.scratch() {
            // The keeper will look into the folder, and must not hang there.
            Ok(scratch) => Some(
                scratch.existing(&start.name).filter(|_| scratch.is_local()).ok_or(StartError::NoTemporaryDirectory)?,
            ),
            Err(_) => None,
        };
        let found = Found { live_tmpdir: tmpdir.clone(), ..Found::default() };
        let Request { spawn, descriptors, pipes, .. } =
            self.request(start, found, core, LeaseGrant::default(), logs)?;
        self.context.keeper.grant(spawn, descriptors, tmpdir);
        Ok(pipes)
    }

    fn request(
        &mut self,
        start: &Start,
        Found { lookups, awaited, live_tmpdir }: Found,
        core: &Core,
        lease: LeaseGrant,
        logs: &mut Logs,
    ) -> Result<Request, StartError> {
        let context = &*self.context;
        let Start { name, run, spec, last_outcome, .. } = start;
        let id = RunId::of_process(name, *run);
        let lease = spec.exec.singleton.as_ref().map(|_| lease);
        let mut extras = RunExtras {
            variables: context.identity(name, *run, *last_outcome, &id),
            pod_dir: PodLaunch::of(spec, core)
                .map_or(Ok(None), |launch| launch.directory(&context.folders, lookups.owner()))?,
            notify_socket: None,
        };
        extras.variables.extend(lease.map(|lease| ("DACAPO_FENCING_TOKEN", lease.token.to_string())));

        let (mut descriptors, mut notify_socket) = (context.sockets.for_run(&spec.exec.sockets, core)?, None);
        if spec.speaks_sd_notify() {
            let cannot = |error| StartError::CannotMake("notify socket", error);
            let scratch = context.folders.scratch().map_err(cannot)?;
            let (path, socket) = scratch.bind_socket(name, lookups.owner()).map_err(cannot)?;
            descriptors.insert(Descriptor::NotifySocket, socket.try_clone().map_err(cannot)?);
            notify_socket = Some(UnixDatagram::from_std(socket.into()).map_err(cannot)?);
            extras.notify_socket = Some(path);
            extras.variables.extend(spec.watchdog.map(|watchdog| ("WATCHDOG_USEC", watchdog.as_micros().to_string())));
        }

        let settings = RunSettings::new(&spec.exec, &lookups.from_env_files);
        let PreparedRun { mut program, oom, pid_file, stop_signal, namespaces } =
            match spec.exec.container.as_ref().zip(awaited).filter(|_| !cfg!(run_only)) {
                Some((container, awaited)) => {
                    container::prepare(context, core, start, container, awaited, settings, extras)?
                }
                None => {
                    let tmpdir = live_tmpdir.or_else(|| host::fresh_tmpdir(context, name, &lookups));
                    host::prepare(context, name, *run, &settings, &lookups, tmpdir, extras)?
                }
            };
        descriptors.extend((0..).map(Descriptor::Namespace).zip(namespaces));
        program.new_session = self.session == Session::New || spec.exec.container.is_some();

        let stdin = match spec.exec.stdin {
            Some(Stdin::Open) => {
                let pipe =
                    pipes::open_stdin(lookups.owner()).map_err(|error| StartError::CannotMake("stdin", error))?;
                descriptors.insert(Descriptor::Stdin, pipe);
                Stream::Given(Descriptor::Stdin)
            }
            Some(Stdin::Null) => Stream::Null,
            None => self.stdin,
        };
        let mut pipes = None;
        let mut capture = |OutputPipes { readers, for_keeper }| {
            descriptors.extend(for_keeper);
            pipes = Some(readers);
            [Descriptor::Stdout, Descriptor::Stderr].map(Stream::Given)
        };
        let [stdout, stderr] = match spec.log.to {
            // Wherever the output goes, somebody has to read the terminals.
            _ if spec.exec.tty => capture(
                OutputPipes::terminals(lookups.owner()).map_err(|error| StartError::CannotMake("terminals", error))?,
            ),
            LogTo::Inherit => {
                let session = if spec.exec.container.is_some() { Session::Container } else { self.session };
                let streams = self.stand_ins.streams(name, lookups.owner(), session, &mut logs.relays);
                let (streams, given) = streams.map_err(|error| StartError::CannotMake("output pipes", error))?;
                descriptors.extend(given);
                streams
            }
            LogTo::None => [Stream::Null; 2],
            LogTo::File | LogTo::Stdout | LogTo::Both | LogTo::Journal => capture(
                OutputPipes::new(lookups.owner()).map_err(|error| StartError::CannotMake("output pipes", error))?,
            ),
        };
        let signal = stop_signal.filter(|_| spec.stop.defers_to_image).unwrap_or(spec.stop.signal);
        // A container's pids are of a namespace of its own.
        let by_notify = (spec.speaks_sd_notify() && spec.exec.container.is_none()).then_some(NamedBy::Notify);
        let spawn = Spawn {
            id,
            program,
            stdio: [stdin, stdout, stderr],
            last_resort: StopPlan {
                signal: signal.0,
                group: spec.stop.target == StopTarget::Group,
                grace: spec.stop.grace,
            },
            time_limit: None,
            oom,
            meter: Some(Box::new(context.cgroups.meter(name, &spec.exec))),
            pid_file,
            named_by: spec.exec.pid_file.as_ref().map(|_| NamedBy::PidFile).or(by_notify),
            fence: lease.map(|lease| lease.fence),
        };
        let env_files = (!spec.exec.env_file.is_empty()).then(|| env_file::digest(&lookups.from_env_files));
        Ok(Request { spawn, descriptors, pipes, launched: Launched { notify_socket, stop_signal, env_files } })
    }

    /// Clears up after a run whose end the core has heard of. `process` may be on to its next run already.
    pub fn run_has_ended(&mut self, name: &Name, process: Option<&Process>) {
        if process.is_some_and(|process| process.run().is_some()) {
            return;
        }
        if process.is_none_or(|process| process.state().is_final()) {
            self.stand_ins.forget(name);
        }
        container::clear(&self.context, name);
        // A clean loop uses its `TMPDIR` again.
        if process.is_none_or(|process| process.last_outcome() != Some(Outcome::Clean) || process.state().is_final()) {
            host::clear(&self.context, name);
        }
    }

    /// Clears up after a run that has not reached the keeper. The core must not have started the next one yet.
    pub fn abandon(&self, name: &Name, process: Option<&Process>) {
        if process.is_some_and(|process| process.spec.exec.container.is_some()) {
            self.context.folders.discard_for_containers(name);
        }
    }

    pub fn end_launch(&self, pod: &str) {
        PodLaunch::end(pod, &self.context);
    }

    /// Takes up what the keeper holds for runs.
    pub fn inherit(&self, held: &mut BTreeMap<Held, OwnedFd>, core: &Core) {
        self.context.sockets.inherit(held, core);
        self.context.pod_namespaces.inherit(held, core);
    }

    /// The private network that a live run was started on.
    pub fn network(&self, name: &str) -> Option<PodNetwork> {
        container::network(&self.context, name)
    }

    /// Removes what is left of a process that is forgotten, and of its helpers.
    pub fn forget(&mut self, name: &str, helpers: &[Slot]) {
        self.stand_ins.forget(&name.into());
        self.context.cgroups.remove(name);
        for path in helpers.iter().filter_map(|slot| self.context.cgroups.of_helper(slot)) {
            cgroup::remove(&path);
        }
    }

    /// The STOPSIGNAL of the image that a live run was started from.
    pub fn stop_signal(&self, name: &str) -> Option<Signal> {
        container::stop_signal(&self.context, name)
    }

    pub fn explain(&self, spec: &Spec, name: &str, error: SpawnError) -> String {
        let exec = &spec.processes.get(name).cloned().unwrap_or_default().exec;
        let from_runtime = (error.step == SpawnStep::Runtime).then(|| container::last_error(&self.context, name, exec));
        from_runtime.flatten().unwrap_or_else(|| explain_spawn_error(error, exec))
    }
}

async fn look_up(
    context: &Context,
    start: &Start,
    pod: Option<PodLaunch>,
    attaching: Option<Attaching>,
) -> Result<Found, StartError> {
    // The job on disk is queued before anything is awaited, so that it stays ahead of any removal that follows.
    let on_disk = match &start.spec.exec.container {
        #[cfg(not(run_only))]
        Some(container) => Some(container::prepare_disk(context, start.name.clone(), container, pod).await?),
        _ => None,
    };
    #[cfg(not(run_only))]
    for socket in &start.spec.exec.sockets {
        context.sockets.open(socket).await?;
    }
    let attachment = match attaching {
        Some(attaching) => attaching.await?,
        None => None,
    };
    let awaited = on_disk.map(|on_disk| Awaited { on_disk, attachment });
    Ok(Found { lookups: Lookups::make(&start.spec.exec, &context.lookups).await?, awaited, live_tmpdir: None })
}
