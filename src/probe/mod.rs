//! Asking a server whether it is healthy, over TCP, HTTP or gRPC. The caller applies the timeout.

mod connection;
mod grpc;
mod http;
mod tcp;
mod tls;

pub use grpc::grpc;
pub use http::http;
pub use tcp::tcp;
pub use tls::install_ciphers;
