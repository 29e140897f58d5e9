//! Serving the control socket: its connections, and the commands that wait for a result.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use super::accept::{Eviction, accept_forever};
use super::operations::Steps;
use super::requests::Session;
use super::seats::{Seats, no_room};
use crate::control::{Request, server};
use crate::controller::calls::{Reply, reply};
use crate::policy::{OperationError, OperationId, RolloutStep};

const MOST_SILENT_CLIENTS: usize = 256;
/// A command that has no seat gets at least this long before it has to make way.
const STANDING_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ControlServer {
    task: Option<JoinHandle<()>>,
    /// This channel has a receiver for each request that is being answered.
    answering: watch::Sender<()>,
    seats: Rc<Seats>,
    waiting: BTreeMap<OperationId, Reply<Result<(), OperationError>>>,
    steps: Steps,
}

impl ControlServer {
    pub fn serve(&mut self, socket: OwnedFd, session: Session) -> io::Result<()> {
        let listener = tokio::net::UnixListener::from_std(socket.into())?;
        let (answering, seats) = (self.answering.clone(), self.seats.clone());
        self.stop_accepting();
        self.task = Some(spawn_local(async move {
            let accept = async || Ok(listener.accept().await?.0);
            let serve = |stream, eviction| greet(stream, eviction, session.clone(), seats.clone(), answering.clone());
            accept_forever(MOST_SILENT_CLIENTS, accept, serve).await;
        }));
        Ok(())
    }

    /// From now on, clients wait in the socket's queue for the next controller.
    pub fn stop_accepting(&mut self) {
        if let Some(task) = self.task.take() {
            task.abort();
        }
    }

    pub fn all_answered(&self) -> impl Future<Output = ()> + use<> {
        let answering = self.answering.clone();
        async move { answering.closed().await }
    }

    pub fn seats(&self) -> &Seats {
        &self.seats
    }

    pub fn steps(&self) -> Steps {
        self.steps.clone()
    }

    pub fn publish(&self, step: RolloutStep) {
        self.steps.publish(step);
    }

    pub fn await_result(&mut self, id: OperationId) -> oneshot::Receiver<Result<(), OperationError>> {
        let (sender, result) = oneshot::channel();
        self.waiting.insert(id, sender);
        result
    }

    pub fn conclude(&mut self, id: OperationId, result: Result<(), OperationError>) {
        if let Some(waiting) = self.waiting.remove(&id) {
            reply(waiting, result);
        }
    }

    pub fn abandon(&mut self, id: OperationId) {
        self.waiting.remove(&id);
    }
}

async fn greet(
    stream: UnixStream,
    mut eviction: Eviction,
    session: Session,
    seats: Rc<Seats>,
    answering: watch::Sender<()>,
) {
    let (reader, mut replies) = server::split(stream);
    let received = tokio::select! {
        biased;
        received = server::receive(reader) => received,
        () = eviction.wait() => Err(no_room("it could not wait for the request")),
    };
    let (request, hangup) = match received {
        Ok(received) => received,
        Err(failure) => return replies.refuse(failure),
    };
    if let Request::Exec(exec) = request {
        let Some(seat) = seats.for_watcher(&replies) else { return replies.refuse(no_room("it has refused this one")) };
        // A controller that exits does not wait for this answer, which the next one carries on with.
        spawn_local(async move {
            let _held = seat;
            session.execs.answer(exec, hangup, &mut replies).await;
        });
        return;
    }
    let answering = answering.subscribe();
    let is_watcher = matches!(request, Request::Wait { .. } | Request::Follow { .. }) || request.follows_events();
    let seat = if is_watcher { seats.for_watcher(&replies) } else { seats.for_command(&replies) };
    // These requests would be left half done if they had to make way.
    let must_finish = matches!(
        request,
        Request::Reload { .. }
            | Request::ReloadAndWait { .. }
            | Request::Upgrade
            | Request::Operate { rolling: Some(_), .. }
            | Request::OperateUntilDone { rolling: Some(_), .. }
    );
    if seat.is_some() || matches!(request, Request::Shutdown) {
        // The answer has a task of its own, so that it never has to make way.
        spawn_local(async move {
            let _held = (seat, answering);
            session.answer(&request, hangup, &mut replies).await;
            session.dismiss(&request, replies);
        });
    } else if is_watcher || must_finish {
        replies.refuse(no_room("it has refused this one"));
    } else {
        tokio::select! {
            biased;
            () = session.answer(&request, hangup, &mut replies) => {}
            _ = async { tokio::join!(eviction.wait(), sleep(STANDING_TIME)) } => {
                replies.refuse(no_room("it has taken the command, but cannot keep this one waiting for the result"));
            }
        }
    }
}
