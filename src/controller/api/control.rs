//! Serving the control socket: its connections, and the commands that wait for a result.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};

use super::accept::accept_forever;
use super::requests::Session;
use crate::control::server;
use crate::controller::calls::{Reply, reply};
use crate::policy::{OperationError, OperationId};

const MOST_SILENT_CLIENTS: usize = 256;

#[derive(Default)]
pub struct ControlServer {
    task: Option<JoinHandle<()>>,
    /// This has a receiver for each request that is being answered.
    answering: watch::Sender<()>,
    waiting: BTreeMap<OperationId, Reply<Result<(), OperationError>>>,
}

impl ControlServer {
    pub fn serve(&mut self, socket: OwnedFd, session: Session) -> io::Result<()> {
        let listener = tokio::net::UnixListener::from_std(socket.into())?;
        let answering = self.answering.clone();
        self.stop_accepting();
        self.task = Some(spawn_local(async move {
            let greet = |(stream, _)| {
                let (session, answering) = (session.clone(), answering.clone());
                async move {
                    let Some((request, hangup, replies)) = server::receive(stream).await else { return };
                    // It is a task of its own, so that the limit on silent clients never ends it.
                    spawn_local(async move {
                        let _answering = answering.subscribe();
                        session.answer(request, hangup, replies).await;
                    });
                }
            };
            accept_forever(MOST_SILENT_CLIENTS, async || listener.accept().await, greet).await;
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
