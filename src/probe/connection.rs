//! The TCP connection that every probe begins with.

use std::io;

use tokio::net::TcpStream;

use crate::sys::describe;

#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {address}: {}", describe(.source))]
pub struct ConnectError {
    address: String,
    source: io::Error,
}

pub async fn connect(address: &str) -> Result<TcpStream, ConnectError> {
    TcpStream::connect(address).await.map_err(|source| ConnectError { address: address.to_owned(), source })
}

/// Awaits `request_and_reply` while `connection` moves its bytes. Both end together, so nothing outlives a probe.
pub async fn while_connected<T>(connection: impl Future, request_and_reply: impl Future<Output = T>) -> T {
    let drive = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        result = request_and_reply => result,
        never = drive => never,
    }
}
