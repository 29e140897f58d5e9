//! Accepting connections, with a limit on how many are open.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout_at};

use crate::sys::descriptors;

/// Each listener's connections get one descriptor in this many.
const SHARE: u64 = 8;
/// When only the reserve is left, the newcomer and this many before it are kept.
const MOST_IN_RESERVE: usize = 1;
/// A newcomer has this long to send its request before others can push it out.
const GRACE: Duration = Duration::from_millis(50);

/// The notice to a connection that it has to make way. Nothing more is accepted until it has.
pub struct Eviction(oneshot::Receiver<()>);

struct Connection {
    accepted: Instant,
    evict: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Eviction {
    pub async fn wait(&mut self) {
        // A connection outlives its listener.
        if self.0.is_terminated() || (&mut self.0).await.is_err() {
            std::future::pending().await
        }
    }
}

impl Connection {
    async fn make_way(mut self) {
        if timeout_at(self.accepted + GRACE, &mut self.task).await.is_err() {
            let _ = self.evict.send(());
            let _ = self.task.await;
        }
    }
}

/// At the limit the oldest connection makes way, so that idle ones cannot keep others out.
pub async fn accept_forever<S: AsFd, F: Future<Output = ()> + 'static>(
    most: usize,
    accept: impl AsyncFn() -> io::Result<S>,
    serve: impl Fn(S, Eviction) -> F,
) {
    let mut connections: VecDeque<Connection> = VecDeque::new();
    loop {
        let accepted = accept().await;
        connections.retain(|connection| !connection.task.is_finished());
        let most_others = match &accepted {
            Ok(stream) if descriptors::check_outside_reserve(stream).is_err() => MOST_IN_RESERVE,
            Ok(_) => most.min((descriptors::limit() / SHARE) as usize).saturating_sub(1),
            Err(_) => connections.len().saturating_sub(1),
        };
        // One connection makes way for each that comes, which is enough to keep their number from growing.
        let oldest = if connections.len() > most_others { connections.pop_front() } else { None };
        match accepted {
            Ok(stream) => {
                let (evict, eviction) = oneshot::channel();
                let task = spawn_local(serve(stream, Eviction(eviction)));
                connections.push_back(Connection { accepted: Instant::now(), evict, task });
            }
            // Descriptors have most likely run out, and trying again at once would only spin.
            Err(_) => sleep(GRACE).await,
        }
        if let Some(oldest) = oldest {
            oldest.make_way().await;
        }
        tokio::task::yield_now().await;
    }
}
