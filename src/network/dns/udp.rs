//! Serves the UDP socket.

use std::net::SocketAddr;
use std::rc::Rc;

use tokio::net::UdpSocket;
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use super::limits::PAUSE_AFTER_ERROR;
use super::query::LONGEST_QUERY;
use super::resolver::{Handled, Resolver};
use crate::spec::Protocol;

/// After this many datagrams, the controller's other tasks have their turn.
const BATCH: usize = 16;

pub async fn serve(socket: UdpSocket, resolver: &Rc<Resolver>) {
    // The tasks do not hold the socket, so that it is closed as soon as this future is dropped.
    let mut forwards = JoinSet::new();
    // The extra byte shows that a query was too long.
    let mut message = vec![0; LONGEST_QUERY + 1];
    loop {
        for _ in 0..BATCH {
            let received = tokio::select! {
                biased;
                Some(done) = forwards.join_next() => {
                    if let Ok((reply, peer)) = done {
                        send(&socket, reply, peer);
                    }
                    continue;
                }
                received = socket.recv_from(&mut message) => received,
            };
            let Ok((length, peer)) = received else {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            let Some(client) = resolver.admit(peer) else { continue };
            match resolver.handle(&message[..length], client, Protocol::Udp) {
                Handled::Now(reply) => send(&socket, reply, peer),
                Handled::Later(forward) => drop(forwards.spawn_local(async move { (forward.reply().await, peer) })),
            }
        }
        yield_now().await;
    }
}

fn send(socket: &UdpSocket, reply: Option<Vec<u8>>, peer: SocketAddr) {
    if let Some(reply) = reply {
        // The client asks again if this is lost, and waiting for room would hold up all the others.
        let _ = socket.try_send_to(&reply, peer);
    }
}
