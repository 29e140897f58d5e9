//! Serving `/metrics`, `/healthz` and `/readyz`.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_local};

use super::accept::accept_forever;
use crate::controller::calls::{Caller, Query};
use crate::controller::keeper::KeeperClient;
use crate::controller::thread::off_thread;
use crate::keeper::protocol::Held;
use crate::metrics::http::{self, Route, Unavailable};

const KEEPER_PATIENCE: Duration = Duration::from_secs(2);

pub struct HttpServer {
    caller: Caller,
    keeper: KeeperClient,
    address: Option<SocketAddr>,
    task: Option<JoinHandle<()>>,
}

impl HttpServer {
    pub fn new(caller: Caller, keeper: KeeperClient) -> Self {
        Self { caller, keeper, address: None, task: None }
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
        self.address = address;
        Ok(())
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }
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
