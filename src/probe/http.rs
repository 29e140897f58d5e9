//! HTTP probes, which behave as the kubelet's do.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::SocketAddr;

use http_body_util::{BodyExt, Empty};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{ACCEPT, CONNECTION, HOST, HeaderName, HeaderValue, LOCATION, TRANSFER_ENCODING, USER_AGENT};
use hyper::http::response::Parts;
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

use super::connection::{connect, while_connected};
use super::error::{Error, classify, io_cause};
use super::metered::Allowance;
use super::tls;
use crate::policy::ProbeResult::{self, Failed, Passed};

const MOST_REQUESTS: usize = 10;
/// As on the kubelet, a body has to arrive up to its end or to this length.
const MOST_BODY: usize = 10 << 10;
/// This limit covers all that one connection brings: TLS, headers, and the body with its framing.
const MOST_BYTES: usize = 256 << 10;
const MOST_INFORMATIONAL_RESPONSES: usize = 16;
/// How much of a failure's body is shown.
const EXCERPT: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("the URL has no host")]
struct NoHost;

pub async fn http(url: &str, headers: &BTreeMap<String, String>, resolved: &[SocketAddr]) -> ProbeResult {
    follow(url, headers, resolved).await.unwrap_or_else(classify)
}

/// Whether the cause of a failure is the status of an answer, and not the lack of one.
pub fn is_bad_status(cause: &str) -> bool {
    cause.strip_prefix("HTTP ").is_some_and(|status| status.starts_with(|first: char| first.is_ascii_digit()))
}

async fn follow(url: &str, headers: &BTreeMap<String, String>, resolved: &[SocketAddr]) -> Result<ProbeResult, Error> {
    let mut url = Url::parse(url)?;
    for _ in 0..MOST_REQUESTS {
        let (Parts { status, headers: replied, .. }, excerpt) = get(&url, headers, resolved).await?;
        let location = replied.get(LOCATION).filter(|_| status.is_redirection());
        match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
            Some(next) if next.host() == url.host() => url = next,
            Some(_) => return Ok(Passed(format!("HTTP {status}, to another host, which is not followed"))),
            None if status.is_success() || status.is_redirection() => return Ok(Passed(format!("HTTP {status}"))),
            None if excerpt.is_empty() => return Ok(Failed(format!("HTTP {status}"))),
            None => return Ok(Failed(format!("HTTP {status}: {excerpt}"))),
        }
    }
    Ok(Failed(format!("it redirected {MOST_REQUESTS} times")))
}

async fn get(url: &Url, headers: &BTreeMap<String, String>, resolved: &[SocketAddr]) -> Result<(Parts, String), Error> {
    let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or(NoHost)?;
    let mut request = Request::get(url[Position::BeforePath..Position::AfterQuery].parse::<Uri>()?)
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, format!("dacapo-probe/{}", crate::VERSION))
        .header(ACCEPT, "*/*")
        .header(CONNECTION, "close")
        .body(Empty::new())?;
    for (name, value) in headers {
        request.headers_mut().insert(HeaderName::try_from(name)?, HeaderValue::from_bytes(value.as_bytes())?);
    }
    let (allowance, (stream, _)) = (Allowance::new(MOST_BYTES), connect(resolved, port).await?);
    let stream = allowance.meter(stream);
    hyper::ext::on_informational(&mut request, move |_| allowance.charge(MOST_BYTES / MOST_INFORMATIONAL_RESPONSES));
    match url.scheme() {
        "https" => exchange(tls::secure(stream, host).await?, request).await,
        _ => exchange(stream, request).await,
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
) -> Result<(Parts, String), Error> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request_and_reply = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let is_redirect = head.status.is_redirection() && head.headers.contains_key(LOCATION);
        let is_chunked = head.headers.contains_key(TRANSFER_ENCODING);
        let framing =
            if is_chunked || body.size_hint().exact().is_some() { Framing::Marked } else { Framing::UntilClose };
        let beginning = if is_redirect { Vec::new() } else { read_body(body, framing).await? };
        Ok((head, String::from_utf8_lossy(&beginning).split_whitespace().collect::<Vec<_>>().join(" ")))
    };
    while_connected(connection, request_and_reply).await
}

/// How the end of a body is known.
#[derive(Clone, Copy, PartialEq)]
enum Framing {
    /// The body has a length, or comes in chunks.
    Marked,
    UntilClose,
}

/// Returns the body's beginning.
async fn read_body(mut body: Incoming, framing: Framing) -> Result<Vec<u8>, Error> {
    // Many servers close without TLS's close_notify, which the kubelet takes for the end.
    let is_bare_close = |error: &hyper::Error| io_cause(error).is_some_and(|it| it.kind() == ErrorKind::UnexpectedEof);
    let (mut beginning, mut length) = (Vec::new(), 0);
    while length < MOST_BODY {
        let bytes = match body.frame().await {
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(error)) if framing == Framing::UntilClose && is_bare_close(&error) => break,
            Some(Err(error)) => return Err(error.into()),
            None => break,
        };
        length += bytes.len();
        beginning.extend(bytes.iter().take(EXCERPT - beginning.len()));
    }
    Ok(beginning)
}
