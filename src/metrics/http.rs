//! The read-only HTTP server.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::page::Page;

pub const MOST_CONNECTIONS: usize = 128;
const LARGEST_HEADER: usize = 16 << 10;
/// A request's head must arrive within this time, which also limits how long a connection stands idle.
const IDLE: Duration = Duration::from_secs(10);
/// However busy it is, a connection is asked to close after this long, and is cut after twice as long.
const LIFETIME: Duration = Duration::from_secs(30);

const REFUSAL_PATIENCE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Route {
    Metrics,
    Health,
    Readiness,
}

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("the keeper does not answer")]
    KeeperSilent,
    #[error("the controller is exiting")]
    Exiting,
    #[error("the essential process {0} is not ready")]
    NotReady(crate::spec::Name),
}

/// Serves one connection. `answer` gives a route's text, or why it is unavailable.
pub async fn serve(stream: &mut TcpStream, answer: impl AsyncFn(Route) -> Result<Page, Unavailable>) {
    let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(respond(request, &answer).await) });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(LARGEST_HEADER).half_close(true);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LIFETIME, connection).await;
    }
}

/// Tells a client that there is no room for it, without keeping its connection for long.
pub async fn refuse(mut stream: TcpStream) {
    // Closing with a request unread would reset the connection, and the answer might be lost.
    let _ = timeout(REFUSAL_PATIENCE, stream.read(&mut [0; 4096])).await;
    let _ = timeout(REFUSAL_PATIENCE, stream.write_all(refusal().as_bytes())).await;
}

/// The whole response for a client for which there is no room.
pub fn refusal() -> String {
    let why = "dacapo has too many connections, or too few descriptors\n";
    format!("HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{why}", why.len())
}

async fn respond(
    request: Request<Incoming>,
    answer: &impl AsyncFn(Route) -> Result<Page, Unavailable>,
) -> Response<Page> {
    let route = match request.uri().path() {
        "/metrics" => Route::Metrics,
        "/healthz" => Route::Health,
        "/readyz" => Route::Readiness,
        _ => return text(StatusCode::NOT_FOUND, "not found; there are /metrics, /healthz and /readyz\n".to_owned()),
    };
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "this server is read-only\n".to_owned());
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let mut response = match answer(route).await {
        Ok(body) => text(StatusCode::OK, body),
        Err(why) => text(StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    };
    if matches!(route, Route::Metrics) {
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    }
    response
}

fn text(status: StatusCode, body: impl Into<Page>) -> Response<Page> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
