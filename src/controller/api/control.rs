//! Serving the control socket: who may use it, its connections, and the commands that wait for a result.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;
use std::{fs, io};

use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};

use super::accept::accept_forever;
use super::requests::Session;
use crate::control::server;
use crate::controller::calls::{Reply, reply};
use crate::policy::{OperationError, OperationId};
use crate::sys::{describe, user};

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

    /// Lets a group use the socket and read the logs, or with `None` nobody but the daemon's user and root.
    pub fn admit(state_dir: &Path, group: Option<&str>) {
        let cause = match group.map(user::find_group).transpose() {
            Ok(group) => share(state_dir, group).err().map(|error| describe(&error)),
            Err(error) => Some(error.to_string()),
        };
        if let Some(cause) = cause {
            tracing::warn!("cannot set who may use {}: {cause}", state_dir.display());
        }
    }
}

fn share(state_dir: &Path, group: Option<u32>) -> io::Result<()> {
    server::admit(state_dir, group)?;
    // Clients read the logs themselves.
    for folder in crate::logs::FOLDERS.map(|folder| state_dir.join(folder)) {
        fs::create_dir_all(&folder)?;
        if let Some(group) = group
            && folder.metadata()?.gid() != group
        {
            give_to(group, &folder)?;
        }
        fs::set_permissions(&folder, fs::Permissions::from_mode(if group.is_some() { 0o2750 } else { 0o700 }))?;
    }
    Ok(())
}

/// Gives a file to a group; or a folder, with all that is in it now and all that will be.
fn give_to(group: u32, path: &Path) -> io::Result<()> {
    lchown(path, None, Some(group))?;
    if path.symlink_metadata()?.is_dir() {
        fs::set_permissions(path, fs::Permissions::from_mode(0o2750))?;
        for entry in fs::read_dir(path)? {
            give_to(group, &entry?.path())?;
        }
    }
    Ok(())
}
