//! gRPC probes: `grpc.health.v1.Health/Check`, in plain text.

use std::net::SocketAddr;

use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, TE};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::connection::{connect, port_of, while_connected};
use super::error::{Error, classify};
use super::metered::Allowance;
use crate::policy::ProbeResult::{self, Failed, Passed};

const LARGEST_REPLY: usize = 10 << 10;
/// This limit covers every frame, including those that are no part of the reply.
const MOST_BYTES: usize = 32 << 10;

pub async fn grpc(address: &str, service: &str, resolved: &[SocketAddr]) -> ProbeResult {
    call(address, service, resolved).await.unwrap_or_else(classify)
}

async fn call(address: &str, service: &str, resolved: &[SocketAddr]) -> Result<ProbeResult, Error> {
    let (stream, peer) = connect(resolved, port_of(address)?).await?;
    let authority = if address.starts_with(':') { peer.to_string() } else { address.to_owned() };
    // The request has the service as field 1, a string. Postcard writes a length as protobuf does.
    let message = postcard::to_stdvec(&(0x0a_u8, service))?;
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let request = Request::post(format!("http://{authority}/grpc.health.v1.Health/Check"))
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .body(Full::new(Bytes::from(frame)))?;
    let stream = TokioIo::new(Allowance::new(MOST_BYTES).meter(stream));
    let (mut sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await?;
    let request_and_reply = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, LARGEST_REPLY).collect().await?;
        let trailers = body.trailers().unwrap_or(&head.headers);
        let text = |name| trailers.get(name).and_then(|value| value.to_str().ok());
        if text("grpc-status") != Some("0") {
            let (status, cause) = (text("grpc-status").unwrap_or("missing"), text("grpc-message").unwrap_or_default());
            return Ok(Failed(format!("gRPC status {status} {cause}").trim_end().to_owned()));
        }
        // After the frame's head comes field 1, an enum.
        Ok(match body.to_bytes().get(5..7) {
            Some([0x08, 1]) => Passed("SERVING".to_owned()),
            Some([0x08, 2]) => Failed("NOT_SERVING".to_owned()),
            _ => Failed("UNKNOWN".to_owned()),
        })
    };
    while_connected(connection, request_and_reply).await
}
