//! Accepting connections, for the control socket and for HTTP.

use std::collections::VecDeque;
use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_local};

use super::setup::held;
use super::thread::off_thread;
use super::{Controller, Daemon};
use crate::control::server;
use crate::keeper::protocol::Request;
use crate::metrics::http::{self, Route};
use crate::metrics::{Sample, Snapshot};
use crate::sys::describe;

/// The file in the state directory that has the address that HTTP is served on.
pub const ADDRESS_FILE: &str = "listen";
const MOST_SILENT_CLIENTS: usize = 256;
const KEEPER_PATIENCE: Duration = Duration::from_secs(2);

pub fn bind_http(address: &str) -> Result<OwnedFd, String> {
    let listener = TcpListener::bind(address).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map(OwnedFd::from).map_err(|error| format!("cannot listen on {address}: {}", describe(&error)))
}

/// At the limit the oldest connection makes way, so that idle ones cannot keep others out.
async fn accept_forever<S, F: Future<Output = ()> + 'static>(
    most: usize,
    accept: impl AsyncFn() -> io::Result<S>,
    serve: impl Fn(S) -> F,
) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let accepted = accept().await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= most || accepted.is_err() {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        match accepted {
            Ok(stream) => connections.push_back(spawn_local(serve(stream))),
            // Out of descriptors, most likely; trying again at once would only spin.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        // The newcomer gets to read its request before others can push it out.
        tokio::task::yield_now().await;
    }
}

impl Controller {
    pub(super) fn serve_control(&mut self, socket: OwnedFd) -> io::Result<()> {
        let listener = tokio::net::UnixListener::from_std(socket.into())?;
        let task = self.spawn_task(async move |daemon| {
            let greet = |(stream, _)| {
                let daemon = daemon.clone();
                async move {
                    if let Some((request, hangup, replies)) = server::receive(stream).await {
                        spawn_local(daemon.answer(request, hangup, replies));
                    }
                }
            };
            accept_forever(MOST_SILENT_CLIENTS, async || listener.accept().await, greet).await;
        });
        self.control_task = Some(task);
        Ok(())
    }

    /// Serves HTTP on this socket, or on none, in place of any before.
    pub(super) fn serve_http(&mut self, socket: Option<OwnedFd>) -> io::Result<()> {
        let for_keeper = socket.iter().map(OwnedFd::try_clone).collect::<io::Result<_>>()?;
        let listener = socket.map(|socket| tokio::net::TcpListener::from_std(socket.into())).transpose()?;
        let address = listener.as_ref().map(tokio::net::TcpListener::local_addr).transpose()?;
        self.keeper.send(&Request::Hold(held::HTTP.to_owned()), for_keeper);
        self.http_task.take().inspect(|task| task.abort());
        self.http_task = listener.map(|listener| {
            self.spawn_task(async move |daemon| {
                let serve = |(stream, _)| {
                    let daemon = daemon.clone();
                    http::serve(stream, async move |route| daemon.answer_http(route).await)
                };
                accept_forever(http::MOST_CONNECTIONS, async || listener.accept().await, serve).await;
            })
        });

        if let Some(address) = address {
            tracing::info!("Serving /metrics on http://{address}");
        }
        if let Some(file) = self.setup.state_dir.as_ref().map(|dir| dir.join(ADDRESS_FILE)) {
            let draft = file.with_extension("new");
            let publish = |line: String| match std::fs::read_to_string(&file).is_ok_and(|there| there == line) {
                true => Ok(()),
                false => std::fs::write(&draft, line).and_then(|()| std::fs::rename(&draft, &file)),
            };
            match address.map(|address| publish(format!("{address}\n"))) {
                Some(Err(error)) => tracing::warn!("cannot write {}: {}", file.display(), describe(&error)),
                Some(Ok(())) => {}
                None => drop(std::fs::remove_file(&file)),
            }
        }
        Ok(())
    }
}

impl Daemon {
    async fn answer_http(&self, route: Route) -> Result<String, String> {
        match route {
            Route::Metrics => {
                let snapshot = self.with(|controller| Snapshot {
                    processes: controller.core.processes().map(Sample::from).collect(),
                    store_healthy: controller.store_trouble().is_none(),
                    controller_restarts: controller.facts.controller_restarts,
                    last_reload_ok: controller.setup.last_reload_ok,
                    cluster: controller.cluster_summary(),
                });
                Ok(off_thread(move || snapshot.render()).await)
            }
            Route::Health => {
                let answer = self.with(Controller::ping);
                tokio::time::timeout(KEEPER_PATIENCE, answer)
                    .await
                    .map(|_| "ok\n".to_owned())
                    .map_err(|_| "the keeper does not answer".to_owned())
            }
            Route::Readiness => self.with(|controller| {
                match controller.core.processes().find(|process| process.spec.essential && !process.is_ready()) {
                    Some(process) => Err(format!("the essential process {} is not ready", process.name)),
                    None => Ok("ok\n".to_owned()),
                }
            }),
        }
    }
}
