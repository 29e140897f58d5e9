//! Requests to a registry and its token server, with limits on their time and size.

use std::env;
use std::error::Error;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use ipnet::IpNet;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use reqwest::redirect::Policy;
use reqwest::{Client, Method, NoProxy, Proxy, RequestBuilder, Response, StatusCode};
use serde::Deserialize;

use super::tls;
use crate::container::error::Cannot;
use crate::container::source::{ImageError, LARGEST_DOCUMENT};

/// An index, a manifest or a config has to arrive within this long, however steadily it trickles.
const DOCUMENT_PATIENCE: Duration = Duration::from_secs(300);
const MOST_REDIRECTS: usize = 10;

pub struct Http {
    pub client: Client,
    /// The registry may have any certificate, or speak plain HTTP.
    pub is_insecure: bool,
    runtime: tokio::runtime::Runtime,
}

/// The body of a registry's refusal.
#[derive(Deserialize)]
struct Errors {
    errors: Vec<Message>,
}

#[derive(Deserialize)]
struct Message {
    message: String,
}

impl Http {
    pub fn new(registry: &str, insecure: &[String]) -> Result<Self, ImageError> {
        let is_insecure = is_loopback(registry) || insecure.iter().any(|entry| covers(entry, registry));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start")?;
        Ok(Self { client: client(registry, is_insecure)?, is_insecure, runtime })
    }

    /// Follows redirects, and gives the request's credentials only to the origin that it is addressed to.
    /// For a POST, a redirect to another origin is the answer.
    ///
    /// The client's own way compares each hop only with the one before, and loses the proxy's login.
    pub fn send(&self, request: RequestBuilder) -> Result<Response, ImageError> {
        let refused = |text: &str| ImageError::Registry(text.to_owned());
        let mut request = request.build().map_err(failed)?;
        let own = request.url().origin();
        self.in_time(async {
            for _ in 0..=MOST_REDIRECTS {
                let mut hop = request.try_clone().ok_or_else(|| refused("a request cannot be repeated"))?;
                if hop.url().origin() != own {
                    hop.headers_mut().remove(AUTHORIZATION);
                }
                let response = self.client.execute(hop).await.map_err(failed)?;
                let Some(next) = redirect_target(&response) else { return Ok(response) };
                // Only a token request is a POST, and its body is the credential.
                if request.method() == Method::POST && next.origin() != own {
                    return Ok(response);
                }
                *request.url_mut() = next;
                if request.method() == Method::POST && matches!(response.status().as_u16(), 301..=303) {
                    *request.method_mut() = Method::GET;
                    *request.body_mut() = None;
                    request.headers_mut().remove(CONTENT_TYPE);
                }
            }
            Err(refused(&format!("the registry redirects more than {MOST_REDIRECTS} times")))
        })
    }

    /// Reads a body into memory. `what` names it in an error.
    pub fn read(&self, mut response: Response, what: &str) -> Result<Vec<u8>, ImageError> {
        self.in_time(async {
            let mut bytes = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(failed)? {
                bytes.extend_from_slice(&chunk);
                if bytes.len() as u64 > LARGEST_DOCUMENT {
                    return Err(ImageError::DocumentTooLarge(what.to_owned()));
                }
            }
            Ok(bytes)
        })
    }

    /// Passes a body on for as long as it keeps coming. This process has nothing else to do, so `take` may block.
    pub fn stream(
        &self,
        mut response: Response,
        mut take: impl FnMut(&[u8]) -> Result<(), ImageError>,
    ) -> Result<(), ImageError> {
        self.runtime.block_on(async {
            while let Some(chunk) = response.chunk().await.map_err(failed)? {
                take(&chunk)?;
            }
            Ok(())
        })
    }

    /// Turns any answer but a success into an error. `server` says whose answer it is.
    pub fn accept(&self, response: Response, server: &str) -> Result<Response, ImageError> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status == StatusCode::UNAUTHORIZED {
            let hint = "is the name right, and is there a login in Docker's config.json or podman's auth.json?";
            return Err(ImageError::Registry(format!("{server} does not authorize it; {hint}")));
        }
        let body = self.read(response, "registry's answer").unwrap_or_default();
        let errors = serde_json::from_slice(&body).map_or_else(|_| Vec::new(), |body: Errors| body.errors);
        let messages = errors.into_iter().map(|error| error.message).collect::<Vec<_>>().join("; ");
        let messages: String = messages.chars().filter(|letter| !letter.is_control()).take(500).collect();
        let text = match messages.as_str() {
            "" => format!("{server} answers {status}"),
            _ => format!("{server} says: {messages} ({status})"),
        };
        let is_down = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Err(if is_down { ImageError::RegistryDown(text) } else { ImageError::Registry(text) })
    }

    fn in_time<T>(&self, work: impl Future<Output = Result<T, ImageError>>) -> Result<T, ImageError> {
        let seconds = DOCUMENT_PATIENCE.as_secs();
        let too_slow = |_| ImageError::RegistryUnreachable(format!("the registry has not answered in {seconds}s"));
        self.runtime.block_on(async { tokio::time::timeout(DOCUMENT_PATIENCE, work).await }).map_err(too_slow)?
    }
}

fn redirect_target(response: &Response) -> Option<url::Url> {
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    let location = response.headers().get(LOCATION).filter(|_| is_redirect)?;
    response.url().join(str::from_utf8(location.as_bytes()).ok()?).ok()
}

fn failed(mut error: reqwest::Error) -> ImageError {
    // The query of a URL that a registry redirects to is often a credential.
    if let Some(url) = error.url_mut() {
        url.set_query(None);
    }
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    let mut texts: Vec<_> = causes.map(ToString::to_string).collect();
    texts.dedup_by(|cause, effect| effect.ends_with(&*cause));
    let text = texts.join(": ");
    if error.is_builder() {
        ImageError::Registry(text)
    } else if error.is_connect() || error.is_timeout() {
        ImageError::RegistryUnreachable(text)
    } else {
        ImageError::RegistryDown(text)
    }
}

fn client(registry: &str, is_insecure: bool) -> Result<Client, ImageError> {
    let variable = |name: &str| {
        [name.to_uppercase(), name.to_owned()].into_iter().find_map(|name| {
            let value = env::var(&name).ok().filter(|value| !value.is_empty())?;
            Some((name, value))
        })
    };
    let proxy = |name: &str| match variable(name).or_else(|| variable("all_proxy")) {
        Some((_, url)) if [url.clone(), format!("http://{url}")].iter().any(|it| is_proxy_url(it)) => Ok(Some(url)),
        Some((variable, _)) if !is_loopback(registry) => Err(ImageError::InvalidProxy { variable }),
        Some(_) | None => Ok(None),
    };
    let no_proxy = variable("no_proxy").map(|(_, hosts)| hosts).unwrap_or_default();
    // A proxy's loopback is not ours.
    let no_proxy = NoProxy::from_string(&format!("localhost,127.0.0.0/8,::1,{no_proxy}"));
    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls::config(registry, is_insecure)?)
        .user_agent(concat!("dacapo/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(60))
        .no_proxy();
    for proxy in [proxy("https_proxy")?.map(Proxy::https), proxy("http_proxy")?.map(Proxy::http)].into_iter().flatten()
    {
        builder = builder.proxy(proxy.map_err(failed)?.no_proxy(no_proxy.clone()));
    }
    builder.build().map_err(failed)
}

fn is_proxy_url(text: &str) -> bool {
    url::Url::parse(text).is_ok_and(|url| url.has_host() && !url.path().starts_with("//"))
}

fn host_of(registry: &str) -> &str {
    let host = registry.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(registry, |(host, _)| host);
    host.trim_matches(['[', ']'])
}

fn is_loopback(registry: &str) -> bool {
    let host = host_of(registry);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// An entry of `insecure_registries` is a registry's name, or a subnet that has one of its addresses.
fn covers(entry: &str, registry: &str) -> bool {
    let Ok(subnet) = entry.parse::<IpNet>() else {
        return entry.trim_start_matches("http://").trim_start_matches("https://") == registry;
    };
    (host_of(registry), 0).to_socket_addrs().is_ok_and(|mut found| found.any(|it| subnet.contains(&it.ip())))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_loopback_is_trusted_with_plain_http() {
        for registry in ["localhost", "localhost:5000", "127.0.0.2:80", "[::1]", "[::1]:5000"] {
            assert!(super::is_loopback(registry), "{registry}");
        }
        for registry in ["localhost.example.com", "127.0.0.1.example.com:5000", "10.0.0.1:5000"] {
            assert!(!super::is_loopback(registry), "{registry}");
        }
    }
}
