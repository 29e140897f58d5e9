//! Serving `/metrics`, `/healthz` and `/readyz`.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::task::{JoinHandle, spawn_local};

use super::accept::accept_forever;
use crate::controller::calls::{Caller, Query};
use crate::controller::keeper::KeeperClient;
use crate::controller::thread::off_thread;
use crate::keeper::protocol::Held;
use crate::metrics::http::{self, Route, Unavailable};
use crate::sys::describe;

/// This file in the state directory has the address that HTTP is served on.
pub const ADDRESS_FILE: &str = "listen";
const KEEPER_PATIENCE: Duration = Duration::from_secs(2);

pub struct HttpServer {
    caller: Caller,
    keeper: KeeperClient,
    address_file: Option<PathBuf>,
    task: Option<JoinHandle<()>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {}", describe(.cause))]
pub struct BindError {
    address: String,
    cause: io::Error,
}

pub fn bind_http(address: &str) -> Result<OwnedFd, BindError> {
    let listener = TcpListener::bind(address).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map(OwnedFd::from).map_err(|cause| BindError { address: address.to_owned(), cause })
}

impl HttpServer {
    pub fn new(caller: Caller, keeper: KeeperClient, state_dir: Option<&Path>) -> Self {
        Self { caller, keeper, address_file: state_dir.map(|dir| dir.join(ADDRESS_FILE)), task: None }
    }

    /// Serves on this socket, or on none, in place of any before.
    pub fn serve(&mut self, socket: Option<OwnedFd>) -> io::Result<()> {
        let for_keeper = socket.as_ref().map(OwnedFd::try_clone).transpose()?;
        let listener = socket.map(|socket| tokio::net::TcpListener::from_std(socket.into())).transpose()?;
        let address = listener.as_ref().map(tokio::net::TcpListener::local_addr).transpose()?;
        self.keeper.hold(Held::Http, for_keeper);
        if let Some(earlier) = self.task.take() {
            earlier.abort();
        }
        self.task = listener.map(|listener| spawn_local(accept(listener, self.caller.clone(), self.keeper.clone())));

        if let Some(address) = address {
            tracing::info!("Serving /metrics on http://{address}");
        }
        if let Some(file) = &self.address_file
            && let Err(error) = publish(file, address)
        {
            tracing::warn!("cannot write {}: {}", file.display(), describe(&error));
        }
        Ok(())
    }
}

fn publish(file: &Path, address: Option<SocketAddr>) -> io::Result<()> {
    let Some(address) = address else {
        let _ = fs::remove_file(file);
        return Ok(());
    };
    let (line, draft) = (format!("{address}\n"), file.with_extension("new"));
    if fs::read_to_string(file).is_ok_and(|there| there == line) {
        return Ok(());
    }
    fs::write(&draft, line)?;
    fs::rename(&draft, file)
}

async fn accept(listener: tokio::net::TcpListener, caller: Caller, keeper: KeeperClient) {
    let serve = |(stream, _)| {
        let (caller, keeper) = (caller.clone(), keeper.clone());
        http::serve(stream, async move |route| answer(route, &caller, &keeper).await)
    };
    accept_forever(http::MOST_CONNECTIONS, async || listener.accept().await, serve).await;
}

async fn answer(route: Route, caller: &Caller, keeper: &KeeperClient) -> Result<String, Unavailable> {
    match route {
        Route::Metrics => {
            let snapshot = caller.query(Query::Metrics).await;
            Ok(off_thread(move || snapshot.render()).await)
        }
        Route::Health => match tokio::time::timeout(KEEPER_PATIENCE, keeper.ping()).await {
            Ok(()) => Ok("ok\n".to_owned()),
            Err(_) => Err(Unavailable::KeeperSilent),
        },
        Route::Readiness => match caller.query(Query::Unready).await {
            Some(name) => Err(Unavailable::NotReady(name)),
            None => Ok("ok\n".to_owned()),
        },
    }
}
