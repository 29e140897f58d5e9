//! Accepting connections, with a limit on how many are open.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_local};

/// At the limit the oldest connection makes way, so that idle ones cannot keep others out.
pub async fn accept_forever<S, F: Future<Output = ()> + 'static>(
    most: usize,
    accept: impl AsyncFn() -> io::Result<S>,
    serve: impl Fn(S) -> F,
) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let accepted = accept().await;
        connections.retain(|connection| !connection.is_finished());
        if (connections.len() >= most || accepted.is_err())
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        match accepted {
            Ok(stream) => connections.push_back(spawn_local(serve(stream))),
            // Descriptors have most likely run out, and trying again at once would only spin.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        // The newcomer gets to read its request before others can push it out.
        tokio::task::yield_now().await;
    }
}
