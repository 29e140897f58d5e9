//! HTTP probes, which behave as the kubelet's do.

use std::collections::BTreeMap;

use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper::header::{ACCEPT, CONNECTION, HOST, HeaderName, HeaderValue, LOCATION, USER_AGENT};
use hyper::http::response::Parts;
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

use super::connection::{connect, while_connected};
use super::tls;
use crate::policy::Answer;

const MOST_REQUESTS: usize = 10;
/// How much of a failure's body is shown.
const EXCERPT: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("the URL has no host")]
struct NoHost;

/// Any error of the libraries fails the probe, and is only ever shown.
type Error = Box<dyn std::error::Error>;

pub async fn http(url: &str, headers: &BTreeMap<String, String>) -> Answer {
    follow(url, headers).await.unwrap_or_else(|error| Err(error.to_string()))
}

async fn follow(url: &str, headers: &BTreeMap<String, String>) -> Result<Answer, Error> {
    let mut url = Url::parse(url)?;
    for _ in 0..MOST_REQUESTS {
        let (Parts { status, headers: replied, .. }, excerpt) = get(&url, headers).await?;
        let location = replied.get(LOCATION).filter(|_| status.is_redirection());
        match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
            Some(next) if next.host() == url.host() => url = next,
            Some(_) => return Ok(Ok(format!("HTTP {status}, to another host, which is not followed"))),
            None if status.is_success() || status.is_redirection() => return Ok(Ok(format!("HTTP {status}"))),
            None if excerpt.is_empty() => return Ok(Err(format!("HTTP {status}"))),
            None => return Ok(Err(format!("HTTP {status}: {excerpt}"))),
        }
    }
    Ok(Err(format!("it redirected {MOST_REQUESTS} times")))
}

async fn get(url: &Url, headers: &BTreeMap<String, String>) -> Result<(Parts, String), Error> {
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
    let stream = connect(&format!("{host}:{port}")).await?;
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
        let (head, mut body) = sender.send_request(request).await?.into_parts();
        let is_failure = head.status.as_u16() >= 400;
        let first = if is_failure { body.frame().await.and_then(|frame| frame.ok()?.into_data().ok()) } else { None };
        let text = first.map(|bytes| String::from_utf8_lossy(&bytes[..bytes.len().min(EXCERPT)]).into_owned());
        Ok((head, text.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")))
    };
    while_connected(connection, request_and_reply).await
}
