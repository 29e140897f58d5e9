//! Asking a server whether it is well: over TCP, HTTP or gRPC. The caller keeps the time.

mod grpc;
mod http;
mod tls;

use tokio::net::TcpStream;

use crate::policy::Answer;
use crate::sys::describe;
pub use grpc::grpc;
pub use http::http;
pub use tls::install_ciphers;

pub async fn tcp(address: &str) -> Answer {
    connect(address).await.map(|_| format!("connected to {address}"))
}

async fn connect(address: &str) -> Result<TcpStream, String> {
    TcpStream::connect(address).await.map_err(|error| format!("cannot connect to {address}: {}", describe(&error)))
}

/// Does `talk` while `connection` moves its bytes. Both end together, so nothing outlives a probe.
async fn over<T>(connection: impl Future, talk: impl Future<Output = T>) -> T {
    let drive = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        result = talk => result,
        never = drive => never,
    }
}
