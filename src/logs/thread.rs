//! A thread that reads output pipes, a buffer from each in turn, and passes it to their sinks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::Errno;
use tokio::sync::oneshot;

use super::access::FileAccess;
use super::drops::Drops;
use super::line::{Cut, Stream};
use super::sink::{Output, Sink, Unfinished};
use crate::copy_on_write::CopyOnWrite;
use crate::spec::{LogSpec, Name};

/// In epoll this token stands for the waker. A pipe goes by its descriptor.
const WAKE_TOKEN: u64 = u64::MAX;
const READ_SIZE: usize = 64 << 10;
/// Starts that write nothing pile up their commands, and the room for more than these is given back.
const USUAL_COMMANDS: usize = 8;
/// This many reads empty the largest pipe, and are few enough that a stray writer cannot keep the thread there.
const LAST_READS: usize = 32;
/// While output is being dropped, the thread wakes this often to see whether that is to be reported.
const DROP_REPORT_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
/// While a log cannot be written, the thread looks this often whether it can again.
const RECHECK_INTERVAL: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// A write that has taken this long is taken to hang.
const STUCK_AFTER: Duration = Duration::from_secs(2);

pub enum LogCommand {
    Open {
        name: Name,
        run: u64,
        spec: CopyOnWrite<LogSpec>,
        pipes: [Arc<OwnedFd>; 2],
    },
    /// The run's tree is dead.
    Close {
        name: Name,
        run: u64,
    },
    Reconfigure {
        name: Name,
        spec: CopyOnWrite<LogSpec>,
    },
    Forget(Name),
    /// Let go of the files that have been moved or deleted.
    Reopen,
    /// Answer when all that has been written so far is in its files.
    Sync(oneshot::Sender<()>),
    /// Write what is held and read no more. The pipes are left to the next controller.
    Finish(oneshot::Sender<()>),
}

/// The controller's handle on one thread.
pub struct LogThread {
    inbox: Inbox,
    waker: OwnedFd,
    poller: Arc<OwnedFd>,
    drops: Arc<Drops>,
}

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    commands: VecDeque<LogCommand>,
    /// The write that is under way began at this time.
    writing_since: Option<Instant>,
}

impl Inbox {
    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Option<LogCommand> {
        let commands = &mut self.lock().commands;
        if commands.is_empty() {
            commands.shrink_to(USUAL_COMMANDS);
        }
        commands.pop_front()
    }
}

impl LogThread {
    pub fn start(state_dir: Option<Arc<Path>>, drops: Arc<Drops>) -> io::Result<Self> {
        let inbox = Inbox::default();
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let poller = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        // The waker is edge-triggered, so it never has to be read.
        epoll::add(&poller, &waker, EventData::new_u64(WAKE_TOKEN), EventFlags::IN | EventFlags::ET)?;

        let reader = PipeReader {
            poller: poller.clone(),
            inbox: inbox.clone(),
            state_dir,
            drops: drops.clone(),
            processes: BTreeMap::new(),
            pipes: BTreeMap::new(),
            throttled: BTreeSet::new(),
            unwritable: BTreeSet::new(),
            rechecked: Instant::now(),
            input: Vec::with_capacity(READ_SIZE),
            output: Vec::new(),
        };
        std::thread::Builder::new().name("logs".to_owned()).spawn(move || reader.run())?;
        Ok(Self { inbox, waker, poller, drops })
    }

    /// Hands over a run's pipes. The thread finds the command when a pipe first wakes it, unless it has a mode or an
    /// owner to set, which does not wait for output.
    pub fn open(&self, name: Name, run: u64, spec: CopyOnWrite<LogSpec>, pipes: [OwnedFd; 2]) -> io::Result<()> {
        let pipes = pipes.map(Arc::new);
        self.drop_earlier_runs_if_stuck(&name);
        let is_urgent = FileAccess::new(&spec).is_given();
        self.inbox.lock().commands.push_back(LogCommand::Open { name, run, spec, pipes: pipes.clone() });
        let watch = |pipe: &Arc<OwnedFd>| {
            epoll::add(&self.poller, pipe, EventData::new_u64(pipe.as_raw_fd() as u64), EventFlags::IN)
        };
        pipes.iter().try_for_each(watch)?;
        if is_urgent {
            self.wake();
        }
        Ok(())
    }

    /// A loop whose log hangs would otherwise use up the daemon's descriptors, two for each run.
    fn drop_earlier_runs_if_stuck(&self, process: &Name) {
        let mut waiting = self.inbox.lock();
        if waiting.writing_since.is_none_or(|since| since.elapsed() < STUCK_AFTER) {
            return;
        }
        waiting.commands.retain(|command| match command {
            LogCommand::Open { name, pipes, .. } if name == process => {
                for pipe in pipes {
                    self.drops.add(name, rustix::io::ioctl_fionread(pipe).unwrap_or(0));
                    let _ = epoll::delete(&self.poller, pipe);
                }
                false
            }
            LogCommand::Close { name, .. } => name != process,
            LogCommand::Sync(done) => !done.is_closed(),
            LogCommand::Open { .. }
            | LogCommand::Reconfigure { .. }
            | LogCommand::Forget(_)
            | LogCommand::Reopen
            | LogCommand::Finish(_) => true,
        });
    }

    pub fn send(&self, command: LogCommand) {
        // The pipes of a dead tree close by themselves, which wakes the thread anyway.
        let urgent = !matches!(command, LogCommand::Close { .. });
        self.inbox.lock().commands.push_back(command);
        if urgent {
            self.wake();
        }
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &1_u64.to_ne_bytes());
    }
}

/// The state that the thread itself owns.
struct PipeReader {
    inbox: Inbox,
    poller: Arc<OwnedFd>,
    state_dir: Option<Arc<Path>>,
    drops: Arc<Drops>,
    processes: BTreeMap<Name, Box<Process>>,
    pipes: BTreeMap<RawFd, Box<Pipe>>,
    /// These processes have dropped output that has yet to be reported.
    throttled: BTreeSet<Name>,
    /// The logs of these processes cannot be written.
    unwritable: BTreeSet<Name>,
    rechecked: Instant,
    input: Vec<u8>,
    output: Vec<u8>,
}

struct Process {
    sink: Sink,
    run: u64,
    pipes: Vec<RawFd>,
}

struct Pipe {
    fd: Arc<OwnedFd>,
    name: Name,
    stream: Stream,
    line: Unfinished,
}

impl PipeReader {
    fn run(mut self) {
        loop {
            let recheck = Some(&RECHECK_INTERVAL).filter(|_| !self.unwritable.is_empty());
            self.read_ready(Some(&DROP_REPORT_INTERVAL).filter(|_| !self.throttled.is_empty()).or(recheck));
            self.recheck_if_due();
            self.throttled.retain(|name| {
                self.processes.get_mut(name).is_some_and(|process| {
                    process.sink.report_drops_if_due(process.run, &mut self.output);
                    process.sink.limiter.has_unreported_drops()
                })
            });
            while let Some(command) = self.inbox.take() {
                match command {
                    LogCommand::Open { name, run, spec, pipes } => self.open(name, run, spec, pipes),
                    LogCommand::Close { name, run } => self.close(&name, run),
                    LogCommand::Reconfigure { name, spec } => {
                        if let Some(process) = self.processes.get_mut(&name) {
                            self.inbox.lock().writing_since = Some(Instant::now());
                            process.sink.reconfigure(spec);
                            self.inbox.lock().writing_since = None;
                        }
                        self.report_error(&name);
                    }
                    LogCommand::Forget(name) => {
                        self.close(&name, u64::MAX);
                        self.processes.remove(&name);
                        self.report_error(&name);
                    }
                    LogCommand::Reopen => {
                        self.inbox.lock().writing_since = Some(Instant::now());
                        for process in self.processes.values_mut() {
                            process.sink.reopen();
                        }
                        self.inbox.lock().writing_since = None;
                    }
                    LogCommand::Sync(done) => {
                        self.read_ready(Some(&Timespec::default()));
                        let _ = done.send(());
                    }
                    LogCommand::Finish(done) => {
                        for fd in self.pipes.keys().copied().collect::<Vec<_>>() {
                            self.read(fd, Some(Cut::Continued));
                        }
                        let _ = done.send(());
                        return;
                    }
                }
            }
        }
    }

    fn recheck_if_due(&mut self) {
        if self.unwritable.is_empty() || self.rechecked.elapsed().as_secs() < RECHECK_INTERVAL.tv_sec.unsigned_abs() {
            return;
        }
        self.rechecked = Instant::now();
        self.inbox.lock().writing_since = Some(self.rechecked);
        for name in self.unwritable.clone() {
            if let Some(process) = self.processes.get_mut(&name) {
                process.sink.recheck();
            }
            self.report_error(&name);
        }
        self.inbox.lock().writing_since = None;
    }

    /// Lets the controller see whether the process's log can be written.
    fn report_error(&mut self, name: &Name) {
        let error = self.processes.get(name).and_then(|process| process.sink.error());
        if error.is_some() {
            self.unwritable.insert(name.clone());
        } else if !self.unwritable.remove(name) {
            return;
        }
        self.drops.set_error(name, error);
    }

    fn read_ready(&mut self, timeout: Option<&Timespec>) {
        let mut events = Vec::with_capacity(64);
        let _ = epoll::wait(&self.poller, rustix::buffer::spare_capacity(&mut events), timeout);
        for fd in events.iter().map(|event| event.data.u64()).filter(|token| *token != WAKE_TOKEN) {
            self.read(fd as RawFd, None);
        }
    }

    fn open(&mut self, name: Name, run: u64, spec: CopyOnWrite<LogSpec>, pipes: [Arc<OwnedFd>; 2]) {
        self.close(&name, u64::MAX);
        self.inbox.lock().writing_since = Some(Instant::now());
        let new = || {
            Box::new(Process {
                sink: Sink::new(name.clone(), spec.clone(), self.state_dir.clone()),
                run,
                pipes: Vec::new(),
            })
        };
        let process = self.processes.entry(name.clone()).or_insert_with(new);
        process.sink.reconfigure(spec);
        self.inbox.lock().writing_since = None;
        process.run = run;
        for (fd, stream) in pipes.into_iter().zip([Stream::Stdout, Stream::Stderr]) {
            let number = fd.as_raw_fd();
            process.pipes.push(number);
            self.pipes.insert(number, Box::new(Pipe { fd, name: name.clone(), stream, line: Unfinished::default() }));
        }
    }

    /// Empties and closes the pipes of a process's run, unless that is later than `run`.
    fn close(&mut self, name: &Name, run: u64) {
        let Some(process) = self.processes.get(name).filter(|process| process.run <= run) else { return };
        for fd in process.pipes.clone() {
            for _ in 0..LAST_READS {
                if !self.read(fd, None) {
                    break;
                }
            }
            self.read(fd, Some(Cut::EndOfOutput));
        }
    }

    /// Reads once, and closes the pipe if that is its end or if `last` is given. Returns whether there may be more.
    fn read(&mut self, fd: RawFd, last: Option<Cut>) -> bool {
        let Some(pipe) = self.pipes.get_mut(&fd) else { return false };
        let Some(process) = self.processes.get_mut(&pipe.name) else { return false };
        self.input.clear();
        let then = match rustix::io::read(&pipe.fd, rustix::buffer::spare_capacity(&mut self.input)) {
            Ok(1..) | Err(Errno::AGAIN | Errno::INTR) => last,
            Ok(0) | Err(_) => Some(Cut::EndOfOutput),
        };
        let output = Output { run: process.run, stream: pipe.stream, bytes: &self.input, then };
        self.inbox.lock().writing_since = Some(Instant::now());
        self.drops.add(&pipe.name, process.sink.write(&output, &mut pipe.line, &mut self.output));
        if process.sink.limiter.has_unreported_drops() {
            self.throttled.insert(pipe.name.clone());
        }
        let name = pipe.name.clone();
        if then.is_some() {
            // The keeper has the pipe too, so closing ours would not take it off the list.
            let _ = epoll::delete(&self.poller, &pipe.fd);
            self.pipes.remove(&fd);
            process.pipes.retain(|other| *other != fd);
            if process.pipes.is_empty() {
                process.sink.end_run(process.run, &mut self.output);
            }
        }
        self.report_error(&name);
        self.inbox.lock().writing_since = None;
        !self.input.is_empty()
    }
}
