//! Serving `/metrics`, `/healthz` and `/readyz`.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::{JoinHandle, spawn_local};

use super::accept::{Eviction, accept_forever};
use super::scrapes::Scrapes;
use crate::controller::calls::{Caller, Query};
use crate::controller::keeper::KeeperClient;
use crate::keeper::protocol::Held;
use crate::metrics::Page;
use crate::metrics::http::{self, Route, Unavailable};
use crate::sys::descriptors;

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
    let scrapes = Scrapes::start(caller.clone());
    let serve = |stream, eviction| {
        let (caller, keeper, scrapes) = (caller.clone(), keeper.clone(), scrapes.clone());
        serve_connection(stream, eviction, async move |route| answer(route, &caller, &keeper, &scrapes).await)
    };
    accept_forever(http::MOST_CONNECTIONS, async || Ok(listener.accept().await?.0), serve).await;
}

async fn serve_connection(
    mut stream: TcpStream,
    mut eviction: Eviction,
    answer: impl AsyncFn(Route) -> Result<Page, Unavailable>,
) {
    if descriptors::check_outside_reserve(&stream).is_err() {
        return http::refuse(stream).await;
    }
    let has_answered = Cell::new(false);
    let noting_answers = async |route| {
        let answer = answer(route).await;
        has_answered.set(true);
        answer
    };
    tokio::select! {
        biased;
        () = http::serve(&mut stream, noting_answers) => {}
        // A refusal in the middle of an answer would be taken for part of it.
        () = eviction.wait() => if !has_answered.get() {
            let _ = stream.try_write(http::refusal().as_bytes());
        },
    }
}

async fn answer(route: Route, caller: &Caller, keeper: &KeeperClient, scrapes: &Scrapes) -> Result<Page, Unavailable> {
    match route {
        Route::Metrics => scrapes.page().await.ok_or(Unavailable::Exiting),
        Route::Health => match tokio::time::timeout(KEEPER_PATIENCE, keeper.ping()).await {
            Ok(()) => Ok("ok\n".to_owned().into()),
            Err(_) => Err(Unavailable::KeeperSilent),
        },
        Route::Readiness => match caller.query(Query::Unready).await {
            Some(name) => Err(Unavailable::NotReady(name)),
            None => Ok("ok\n".to_owned().into()),
        },
    }
}
