//! Asking things of the keeper, from any part or task. Requests reach it in the order in which they are made.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::pipe::{PipeFlags, pipe_with};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{oneshot, watch};

use crate::keeper::protocol::{
    Descriptor, Descriptors, Held, Progress, Request, RunEnd, RunId, Slot, Spawn, StopPlan, Stream,
};
use crate::sys::descriptors;
use crate::sys::files::memfd;
use crate::sys::spawn::Program;

const MOST_OUTPUT: usize = 4096;
/// Further output is thrown away a pipeful at a time, with a pause before each, so that a flood costs little.
const PIPEFUL: usize = 64 << 10;
const PAUSE_IN_FLOOD: Duration = Duration::from_millis(1);
/// A helper that is killed is normally gone well within this time.
const KILL_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct KeeperClient(UnboundedSender<Queued>);

/// A short command that the controller needs the output of: a probe, a hook, a pull or an upgrade's check.
pub struct HelperCommand {
    /// An id that has been run before is not run again. The output is then that of the first time, even if an earlier
    /// controller asked.
    pub id: RunId,
    pub program: Program,
    pub stdin: Vec<u8>,
    pub timeout: Duration,
    /// A command in a container leaves its pid here.
    pub pid_file: Option<PathBuf>,
}

pub struct HelperOutput {
    pub end: RunEnd,
    pub timed_out: bool,
    /// The keeper was late with its timeout, so it was held up, and the helper may have been too.
    pub is_late: bool,
    /// The beginning of the helper's stdout and stderr.
    pub text: String,
}

/// A channel that comes to hold how a helper ended, and after how long.
pub type HelperEnd = watch::Receiver<Option<(RunEnd, Duration)>>;

pub enum Queued {
    Request(Request, Vec<OwnedFd>),
    Ping(oneshot::Sender<()>),
    /// A helper is about to be spawned whose progress will be asked for.
    Expect(RunId),
    Watch(RunId, oneshot::Sender<Option<watch::Receiver<Progress>>>),
    Forget(Slot),
    /// The reply has the end of any other helper in the same slot.
    Predecessor(RunId, oneshot::Sender<Option<HelperEnd>>),
    /// The helpers whose slots begin as this one does are to be killed. The reply has their ends.
    KillAll(Slot, oneshot::Sender<Vec<HelperEnd>>),
    /// The reply has the pipe to read: `output`, or the first one's if the id has been run before.
    Helper {
        spawn: Box<Spawn>,
        descriptors: Descriptors,
        output: OwnedFd,
        reply: oneshot::Sender<(HelperEnd, Option<OwnedFd>)>,
    },
}

impl HelperOutput {
    fn unkillable(text: &str) -> Self {
        Self { end: RunEnd::Signal(libc::SIGKILL), timed_out: true, is_late: false, text: text.to_owned() }
    }
}

impl KeeperClient {
    pub fn new() -> (Self, UnboundedReceiver<Queued>) {
        let (sender, queue) = mpsc::unbounded_channel();
        (Self(sender), queue)
    }

    pub fn send(&self, request: Request) {
        self.queue(Queued::Request(request, Vec::new()));
    }

    pub fn spawn(&self, spawn: Spawn, descriptors: Descriptors) {
        let (request, fds) = Request::spawn(Box::new(spawn), descriptors);
        self.queue(Queued::Request(request, fds));
    }

    pub fn grant(&self, spawn: Spawn, descriptors: Descriptors, tmpdir: Option<PathBuf>) {
        let (names, fds) = descriptors.into_iter().unzip();
        self.queue(Queued::Request(Request::Grant { spawn: Box::new(spawn), names, tmpdir }, fds));
    }

    /// Starts a helper for [`Self::watch`].
    pub fn spawn_watched(&self, spawn: Spawn, descriptors: Descriptors) {
        self.queue(Queued::Expect(spawn.id.clone()));
        self.spawn(spawn, descriptors);
    }

    /// Follows a helper, which may be an earlier controller's. Returns none if it was never started.
    pub async fn watch(&self, id: &RunId) -> Option<watch::Receiver<Progress>> {
        let (reply, progress) = oneshot::channel();
        self.queue(Queued::Watch(id.clone(), reply));
        progress.await.ok()?
    }

    /// Drops all memory of a helper that has ended, and whose slot will not be used again.
    pub fn forget_helper(&self, slot: Slot) {
        self.queue(Queued::Forget(slot));
    }

    /// Has the keeper keep a descriptor for later controllers, or with `None` drop the one that it has.
    pub fn hold(&self, key: Held, fd: Option<OwnedFd>) {
        self.queue(Queued::Request(Request::Hold(key), Vec::from_iter(fd)));
    }

    /// Returns once the keeper has done all that it was asked before.
    pub async fn ping(&self) {
        let (reply, answered) = oneshot::channel();
        self.queue(Queued::Ping(reply));
        let _ = answered.await;
    }

    /// If the future is dropped, the helper is killed with its tree.
    pub async fn run_helper(&self, command: HelperCommand) -> io::Result<HelperOutput> {
        let (id, timeout) = (command.id.clone(), command.timeout);
        if !self.await_predecessor(&id, timeout).await {
            return Ok(HelperOutput::unkillable("the one before it has not ended"));
        }
        let mut guard = KillOnDrop { keeper: self, id: Some(id) };
        let (mut ended, output) = self.start_helper(command).await?;
        let mut output = output.map(pipe::Receiver::from_owned_fd).transpose()?;

        let (mut text, mut buffer) = (Vec::new(), vec![0; MOST_OUTPUT]);
        let mut overdue = std::pin::pin!(self.overdue(timeout));
        let (end, length) = loop {
            let is_flood = text.len() == MOST_OUTPUT;
            let read = async {
                if is_flood {
                    buffer.resize(PIPEFUL, 0);
                    tokio::time::sleep(PAUSE_IN_FLOOD).await;
                }
                output.as_mut()?.read(&mut buffer).await.ok().filter(|length| *length > 0)
            };
            tokio::select! {
                biased;
                end = ended.wait_for(Option::is_some) => {
                    break end.ok().and_then(|end| *end).ok_or(io::ErrorKind::Interrupted)?;
                }
                () = &mut overdue => return Ok(HelperOutput::unkillable("it has not ended on SIGKILL")),
                Some(length) = read => {
                    text.extend(buffer[..length].iter().take(MOST_OUTPUT - text.len()));
                }
            }
        };
        guard.id = None;
        // The runtime may not have noticed yet that there is more output.
        let more = output.and_then(|output| rustix::io::read(&output, &mut buffer[..MOST_OUTPUT - text.len()]).ok());
        text.extend(&buffer[..more.unwrap_or(0)]);
        let timed_out = end == RunEnd::Signal(libc::SIGKILL) && length + Duration::from_millis(100) >= timeout;
        let is_late = timed_out && length > timeout + KILL_PATIENCE;
        Ok(HelperOutput { end, timed_out, is_late, text: String::from_utf8_lossy(&text).trim().to_owned() })
    }

    /// Kills the helpers whose slots begin as this one does, whichever controller started them, and waits for their ends.
    pub async fn kill_helpers(&self, first: Slot) {
        let (reply, ends) = oneshot::channel();
        self.queue(Queued::KillAll(first, reply));
        for mut ended in ends.await.unwrap_or_default() {
            tokio::select! {
                biased;
                _ = ended.wait_for(Option::is_some) => {}
                () = self.overdue(KILL_PATIENCE) => {}
            }
        }
    }

    /// Returns once a keeper that is answering has had the time to start a helper, time it out and report its end.
    async fn overdue(&self, timeout: Duration) {
        tokio::time::sleep(timeout).await;
        // The first answer shows that the helper has started, and the later ones that no end is waiting to be read.
        for wait in [timeout, KILL_PATIENCE] {
            self.ping().await;
            tokio::time::sleep(wait).await;
        }
        self.ping().await;
    }

    /// Returns whether the slot is free.
    async fn await_predecessor(&self, id: &RunId, timeout: Duration) -> bool {
        let (reply, predecessor) = oneshot::channel();
        self.queue(Queued::Predecessor(id.clone(), reply));
        let Ok(Some(mut ended)) = predecessor.await else { return true };
        tokio::select! {
            biased;
            _ = ended.wait_for(Option::is_some) => true,
            () = self.overdue(timeout) => false,
        }
    }

    async fn start_helper(&self, command: HelperCommand) -> io::Result<(HelperEnd, Option<OwnedFd>)> {
        let HelperCommand { id, program, stdin, timeout, pid_file } = command;
        let (output, to_output) = pipe_with(PipeFlags::CLOEXEC)?;
        descriptors::check_outside_reserve(&to_output)?;
        let descriptors = Descriptors::from([
            (Descriptor::Stdin, memfd::holding(&stdin)?),
            (Descriptor::Stdout, to_output),
            // The keeper has the read end too, so that a hook outlives a controller without SIGPIPE.
            (Descriptor::StdoutReader, output.try_clone()?),
        ]);
        let spawn = Box::new(Spawn {
            id,
            program,
            stdio: [Descriptor::Stdin, Descriptor::Stdout, Descriptor::Stdout].map(Stream::Given),
            last_resort: StopPlan { signal: libc::SIGKILL, group: true, grace: Duration::ZERO },
            time_limit: Some(timeout),
            oom: None,
            meter: None,
            fence: None,
            named_by: None,
            pid_file,
        });
        let (reply, started) = oneshot::channel();
        self.queue(Queued::Helper { spawn, descriptors, output, reply });
        started.await.map_err(|_| io::ErrorKind::Interrupted.into())
    }

    fn queue(&self, queued: Queued) {
        // The link outlives every client.
        let _ = self.0.send(queued);
    }
}

struct KillOnDrop<'a> {
    keeper: &'a KeeperClient,
    id: Option<RunId>,
}

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            self.keeper.send(Request::Stop { id, signal: libc::SIGKILL, group: true, deadline: Duration::ZERO });
        }
    }
}
