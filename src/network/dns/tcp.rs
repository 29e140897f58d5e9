//! Serves TCP connections.

use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use rustix::net::sockopt::set_socket_send_buffer_size;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep, timeout_at};

use super::limits::{PAUSE_AFTER_ERROR, Permit};
use super::query::LONGEST_QUERY;
use super::resolver::{Forward, Handled, Resolver};
use super::upstream::with_length;
use crate::spec::Protocol;

/// A connection is closed this long after its last whole query. That is longer than the host's servers are given.
const IDLE: Duration = Duration::from_secs(5);
/// The kernel would otherwise keep megabytes for a client that does not read.
const SEND_BUFFER: usize = 64 * 1024;

pub async fn serve(listener: TcpListener, resolver: &Rc<Resolver>) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let Ok((stream, peer)) = accepted else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        if let Some(client) = resolver.admit(peer)
            && let Some(permit) = resolver.limits.connections.try_take(client)
        {
            connections.spawn_local(serve_connection(stream, client, resolver.clone(), permit));
        }
        yield_now().await;
    }
}

/// Replies go out as they are ready, so that one that waits for the host's servers holds up no other.
async fn serve_connection(
    mut stream: TcpStream,
    client: Ipv4Addr,
    resolver: Rc<Resolver>,
    _permit: Permit,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    set_socket_send_buffer_size(&stream, SEND_BUFFER).ok()?;
    let (mut forwards, mut received) = (JoinSet::<(Option<Vec<u8>>, Forward)>::new(), Vec::new());
    let (mut deadline, mut reading) = (Instant::now() + IDLE, true);
    loop {
        let reply = tokio::select! {
            biased;
            Some(done) = forwards.join_next() => done.ok()?.0,
            message = timeout_at(deadline, read_message(&mut stream, &mut received)), if reading => {
                let Some(message) = message.ok()? else {
                    // A client may close its half and still wait for its replies.
                    reading = false;
                    continue;
                };
                let now = Instant::now();
                resolver.limits.rate.allows(client, now.into_std()).then_some(())?;
                deadline = now + IDLE;
                match resolver.handle(&message, client, Protocol::Tcp) {
                    Handled::Now(reply) => reply,
                    Handled::Later(forward) => {
                        // A reply counts against the client's quota until it is taken to be written.
                        forwards.spawn_local(async move { (forward.reply().await, forward) });
                        None
                    }
                }
            }
            else => return None,
        };
        if let Some(reply) = reply {
            timeout_at(deadline, stream.write_all(&with_length(&reply))).await.ok()?.ok()?;
        }
        yield_now().await;
    }
}

/// What has come so far stays in `received`, so nothing is lost if this is cancelled.
async fn read_message(stream: &mut TcpStream, received: &mut Vec<u8>) -> Option<Vec<u8>> {
    loop {
        if let Some((length, rest)) = received.split_first_chunk() {
            let length = usize::from(u16::from_be_bytes(*length));
            if length > LONGEST_QUERY {
                return None;
            } else if rest.len() >= length {
                return Some(received.drain(..2 + length).skip(2).collect());
            }
        }
        let mut chunk = [0; 512];
        let length = stream.read(&mut chunk).await.ok().filter(|&length| length > 0)?;
        received.extend(&chunk[..length]);
    }
}
