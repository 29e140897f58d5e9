//! Running the commands of `dacapo exec`, and following each to its end.
//!
//! The keeper runs the command and holds the client's connection, so a new controller carries on with both.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::task::spawn_local;

use super::seats::Seats;
use crate::control::Failure;
use crate::control::exec::{ExecItem, ExecRequest};
use crate::control::server::{self, Hangup, Replies};
use crate::controller::calls::{Caller, Query};
use crate::controller::keeper::KeeperClient;
use crate::controller::launch::{Helpers, PreparedExec, Purpose, RunInfo, explain_spawn_error};
use crate::keeper::protocol::{Held, Progress, Request, RunEnd, RunId, Slot};
use crate::spec::{Exec, Name, Text};
use crate::sys::process::own::WaitStatus;
use crate::sys::spawn::SpawnStep;
use crate::sys::{clock, describe};

/// A command whose client has gone has this long to act on SIGHUP.
const HANGUP_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Execs {
    caller: Caller,
    keeper: KeeperClient,
    helpers: Helpers,
    /// Each command has a slot to itself, and the number of the run that it is beside.
    live: Rc<RefCell<BTreeSet<RunId>>>,
}

impl Execs {
    pub fn new(caller: Caller, keeper: KeeperClient, helpers: Helpers) -> Self {
        Self { caller, keeper, helpers, live: Rc::default() }
    }

    /// Carries on with the clients of an earlier controller.
    pub fn inherit(&self, held: &mut BTreeMap<Held, OwnedFd>, seats: &Seats) {
        for (key, connection) in held.extract_if(.., |key, _| matches!(key, Held::Exec(_))) {
            let Held::Exec(id) = key else { continue };
            let (execs, connection) = (self.clone(), UnixStream::from_std(connection.into()));
            let seat = seats.for_inherited_watcher();
            spawn_local(async move {
                let _held = seat;
                let Ok((reader, mut replies)) = connection.map(server::split) else {
                    execs.kill(&id);
                    return execs.release(&id);
                };
                execs.see_through(&id, &Exec::default(), Hangup::new(reader), &mut replies).await;
            });
        }
    }

    /// Kills the commands beside a run. Without a cgroup or a container, nothing else would.
    pub fn run_has_ended(&self, name: &Name, run: u64) {
        for id in self.live.borrow().iter().filter(|id| id.slot.process() == Some(name) && id.run <= run) {
            self.kill(id);
        }
    }

    pub(super) async fn answer(&self, request: ExecRequest, hangup: Hangup, replies: &mut Replies) {
        match self.start(request, replies).await {
            Ok((id, exec)) => self.see_through(&id, &exec, hangup, replies).await,
            Err(failure) => replies.conclude(Err(failure)).await,
        }
    }

    async fn start(&self, request: ExecRequest, replies: &Replies) -> Result<(RunId, Exec), Failure> {
        let ExecRequest { name, command, stdio } = request;
        let cannot = |cause: &str| Failure::new(format!("cannot run a command in {name}: {cause}"));
        if !replies.is_to_our_user_or_root() {
            return Err(cannot("only the daemon's user and root may"));
        }
        let run: RunInfo = self.caller.query(|reply| Query::RunForExec(name.clone(), reply)).await?;
        let exec = run.exec_for(&Vec::from_iter(command.into_iter().map(Text::from)), &Purpose::Probe);
        let label = format!("exec-{}", clock::monotonic().as_nanos());
        let id = RunId { slot: Slot::helper(Some(&run.name), &label), run: run.run };
        let start = async {
            let prepared = self.helpers.prepare_exec(&run, &id, &exec, &stdio).await;
            if !self.is_run_live(&id).await {
                return Err(cannot("its run has ended"));
            }
            let PreparedExec { spawn, descriptors, for_client } = prepared.map_err(|it| cannot(&it.to_string()))?;
            let connection = replies.as_fd().try_clone_to_owned().map_err(|error| cannot(&describe(&error)))?;
            let (ends, fds): (_, Vec<_>) = for_client.into_iter().unzip();
            let streams = ExecItem::Streams { ends, has_secrets: run.has_secrets };
            replies.item_with(&streams, &fds).map_err(|error| cannot(&describe(&error)))?;
            // The connection goes first, so that there is never a command whose client a new controller cannot find.
            self.keeper.hold(Held::Exec(id.clone()), Some(connection));
            self.keeper.spawn_watched(spawn, descriptors);
            Ok(())
        };
        start.await.inspect_err(|_| self.helpers.clear_exec(&id))?;
        Ok((id, exec))
    }

    async fn see_through(&self, id: &RunId, exec: &Exec, hangup: Hangup, replies: &mut Replies) {
        self.live.borrow_mut().insert(id.clone());
        if !self.is_run_live(id).await {
            self.kill(id);
        }
        let end = self.await_end(id, hangup, replies).await;
        self.helpers.clear_exec(id);
        let result = async {
            replies.item(&last_item(end?, exec)?).await?;
            Ok(())
        };
        let result = result.await;
        replies.conclude(result).await;
        self.release(id);
    }

    async fn await_end(&self, id: &RunId, mut hangup: Hangup, replies: &mut Replies) -> Result<RunEnd, Failure> {
        let never_started = || Failure::new("the daemon's controller ended before it started the command");
        let mut progress = self.keeper.watch(id).await.ok_or_else(never_started)?;
        let (mut has_client, mut has_started) = (true, false);
        loop {
            let latest = progress.borrow_and_update().clone();
            match latest {
                Progress::Ended { end, .. } => return Ok(end),
                Progress::Executed { .. } if !has_started => {
                    has_started = true;
                    // A client that has gone is noticed by reading.
                    let _ = replies.item(&ExecItem::Started).await;
                }
                Progress::Spawning | Progress::Executed { .. } | Progress::AwaitsMain { .. } | Progress::Unkillable => {
                }
            }
            tokio::select! {
                changed = progress.changed() => if changed.is_err() {
                    // The process has been forgotten, so its run has ended and the command has been killed.
                    return Ok(RunEnd::Signal(libc::SIGKILL));
                },
                byte = hangup.next_byte(), if has_client => match byte {
                    Some(signal) => self.keeper.send(Request::SignalGroup { id: id.clone(), signal: signal.into() }),
                    None => {
                        has_client = false;
                        let deadline = clock::monotonic() + HANGUP_GRACE;
                        self.keeper.send(Request::Stop { id: id.clone(), signal: libc::SIGHUP, group: true, deadline });
                    }
                },
            }
        }
    }

    async fn is_run_live(&self, id: &RunId) -> bool {
        let Some(name) = id.slot.process() else { return false };
        self.caller.query(|reply| Query::LiveRun(name.clone(), reply)).await == Some(id.run)
    }

    fn kill(&self, id: &RunId) {
        self.keeper.send(Request::Stop {
            id: id.clone(),
            signal: libc::SIGKILL,
            group: true,
            deadline: Duration::ZERO,
        });
    }

    fn release(&self, id: &RunId) {
        self.live.borrow_mut().remove(id);
        self.keeper.forget_helper(id.slot.clone());
        self.keeper.hold(Held::Exec(id.clone()), None);
    }
}

fn last_item(end: RunEnd, exec: &Exec) -> Result<ExecItem, Failure> {
    match end {
        RunEnd::Code(code) | RunEnd::OutOfMemory(WaitStatus::Code(code)) => Ok(ExecItem::Exited(code)),
        RunEnd::Signal(signal) | RunEnd::OutOfMemory(WaitStatus::Signal(signal)) => Ok(ExecItem::Exited(128 + signal)),
        RunEnd::Fenced => Ok(ExecItem::Exited(128 + libc::SIGKILL)),
        RunEnd::NotStarted(error) if error.step == SpawnStep::Runtime => Ok(ExecItem::RuntimeFailed),
        RunEnd::NotStarted(error) => {
            // For a container it is the shim that was to be executed, and not the command.
            let is_about_command = error.step == SpawnStep::Exec && exec.container.is_none();
            let status = match error.errno {
                libc::ENOENT if is_about_command => 127,
                _ if is_about_command => 126,
                _ => 1,
            };
            Err(Failure { status, message: explain_spawn_error(error, exec) })
        }
    }
}
