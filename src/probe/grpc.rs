//! gRPC probes: `grpc.health.v1.Health/Check`, in plain text.

use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, TE};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::connection::{connect, while_connected};
use crate::policy::Answer;

const LARGEST_REPLY: usize = 10 << 10;

pub async fn grpc(address: &str, service: &str) -> Answer {
    call(address, service).await.unwrap_or_else(|error| Err(error.to_string()))
}

async fn call(address: &str, service: &str) -> Result<Answer, Box<dyn std::error::Error + Send + Sync>> {
    // The request has the service as field 1, a string. Postcard writes a length as protobuf does.
    let message = postcard::to_stdvec(&(0x0a_u8, service))?;
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let request = Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .body(Full::new(Bytes::from(frame)))?;
    let stream = TokioIo::new(connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await?;
    let request_and_reply = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, LARGEST_REPLY).collect().await?;
        let trailers = body.trailers().unwrap_or(&head.headers);
        let text = |name| trailers.get(name).and_then(|value| value.to_str().ok());
        if text("grpc-status") != Some("0") {
            let (status, cause) = (text("grpc-status").unwrap_or("missing"), text("grpc-message").unwrap_or_default());
            return Ok(Err(format!("gRPC status {status} {cause}").trim_end().to_owned()));
        }
        // After the frame's head comes field 1, an enum.
        Ok(match body.to_bytes().get(5..7) {
            Some([0x08, 1]) => Ok("SERVING".to_owned()),
            Some([0x08, 2]) => Err("NOT_SERVING".to_owned()),
            _ => Err("UNKNOWN".to_owned()),
        })
    };
    while_connected(connection, request_and_reply).await
}
