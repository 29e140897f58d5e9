//! Asking a server whether it is healthy, over TCP, HTTP or gRPC. The caller looks names up, and applies the timeout.

mod connection;
mod error;
mod grpc;
mod host;
mod http;
mod metered;
mod tcp;
mod tls;

pub use error::is_shortage;
pub use grpc::grpc;
pub use host::Host;
pub use http::{http, is_bad_status};
pub use tcp::tcp;
pub use tls::install_ciphers;
