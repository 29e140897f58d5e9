//! Images in a registry.

use std::env;
use std::error::Error;
use std::future::poll_fn;
use std::io::{self, Read, Seek, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use indicatif::ProgressBar;
use oci_client::client::{ClientConfig, ClientProtocol, current_platform_resolver};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

use super::error::Cannot;
use super::images::Images;
use super::source::{Blob, DEEPEST_INDEX, Document, ImageError, LARGEST_DOCUMENT, Manifest, Source};
use crate::safe_path;

const MEDIA_TYPES: [&str; 4] =
    [IMAGE_MANIFEST_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE];
/// One request may make our memory grow by this much.
const MOST_GROWTH: u64 = 3 * LARGEST_DOCUMENT;
/// An index, a manifest or a config has to arrive within this long, however steadily it trickles.
const DOCUMENT_PATIENCE: Duration = Duration::from_secs(300);

pub struct Registry {
    image: Reference,
    client: Client,
    may_be_plain: bool,
    runtime: tokio::runtime::Runtime,
}

impl Registry {
    pub fn new(name: &str, insecure: &[String]) -> Result<Self, ImageError> {
        let image: Reference = name.parse()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start")?;
        let may_be_plain = is_loopback(image.registry()) || insecure.iter().any(|it| it == image.registry());
        Ok(Self { client: client(ClientProtocol::Https, image.registry())?, image, may_be_plain, runtime })
    }

    fn credentials(&self) -> Result<RegistryAuth, ImageError> {
        let server = match self.image.registry() {
            "docker.io" => "https://index.docker.io/v1/",
            other => other,
        };
        let usual = || Some(Path::new(&env::var_os("HOME")?).join(".docker"));
        let folder = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(usual);
        let Some(logins) = folder.and_then(|it| safe_path::read(&it.join("config.json"), LARGEST_DOCUMENT).ok()) else {
            return Ok(RegistryAuth::Anonymous);
        };
        match docker_credential::get_credential_from_reader(&logins[..], server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
            Ok(DockerCredential::IdentityToken(token)) => Ok(RegistryAuth::Basic("<token>".to_owned(), token)),
            Err(CredentialRetrievalError::CredentialDecodingError) => {
                Err(ImageError::InvalidLogin { server: server.to_owned() })
            }
            // The registry says whether it wants a login.
            Err(_) => Ok(RegistryAuth::Anonymous),
        }
    }

    /// The client reads a manifest, a token or an error into memory whatever its size, and has no setting against that.
    /// So a request is given up once it has made this process grow too much.
    fn request<T>(&self, patience: Duration, request: impl Future<Output = T>) -> Result<T, ImageError> {
        let (mut request, most) = (pin!(request), private_memory() + MOST_GROWTH);
        let watched = poll_fn(|context| {
            if private_memory() > most {
                return Poll::Ready(Err(ImageError::DocumentTooLarge("registry's answer".to_owned())));
            }
            request.as_mut().poll(context).map(Ok)
        });
        let too_slow = |_| ImageError::Registry(format!("the registry has not answered in {}s", patience.as_secs()));
        self.runtime.block_on(async { tokio::time::timeout(patience, watched).await }).map_err(too_slow)?
    }

    fn document(&mut self, image: &Reference, credentials: &RegistryAuth) -> Result<Document, ImageError> {
        let get =
            |it: &Self| it.request(DOCUMENT_PATIENCE, it.client.pull_manifest_raw(image, credentials, &MEDIA_TYPES));
        let mut pulled = get(self)?;
        if std::mem::take(&mut self.may_be_plain) && matches!(pulled, Err(OciDistributionError::RequestError(_))) {
            self.client = client(ClientProtocol::Http, self.image.registry())?;
            pulled = get(self)?;
        }
        let (bytes, _) = pulled.map_err(|error| ImageError::Registry(with_hint(explain(error))))?;
        if bytes.len() as u64 > LARGEST_DOCUMENT {
            return Err(ImageError::DocumentTooLarge("manifest".to_owned()));
        }
        Ok(serde_json::from_slice(&bytes).cannot("read its manifest")?)
    }

    fn download(&self, blob: &Blob, to: impl Write + Unpin, patience: Duration) -> Result<(), ImageError> {
        let download = Download { to, left: blob.size };
        self.request(patience, self.client.pull_blob(&self.image, blob.digest.as_str(), download))?
            .map_err(|error| ImageError::Registry(explain(error)))
    }
}

/// The resident memory that no file backs, in bytes.
fn private_memory() -> u64 {
    let text = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let mut pages = text.split(' ').skip(1).map(|field| field.parse::<u64>().unwrap_or(0));
    let (resident, shared) = (pages.next().unwrap_or(0), pages.next().unwrap_or(0));
    resident.saturating_sub(shared) * rustix::param::page_size() as u64
}

fn with_hint(cause: String) -> String {
    if cause.contains("corrupt message") {
        format!("{cause}; if it speaks plain HTTP, add it to daemon.insecure_registries")
    } else if cause.contains("UnknownIssuer") {
        format!("{cause}; is its authority in ca-certificates, or in any $SSL_CERT_FILE?")
    } else {
        cause
    }
}

fn client(protocol: ClientProtocol, registry: &str) -> Result<Client, ImageError> {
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
    let config = ClientConfig {
        protocol,
        connect_timeout: Some(Duration::from_secs(30)),
        read_timeout: Some(Duration::from_secs(60)),
        https_proxy: proxy("https_proxy")?,
        http_proxy: proxy("http_proxy")?,
        // A proxy's loopback is not ours.
        no_proxy: Some(format!("localhost,127.0.0.0/8,::1,{no_proxy}")),
        ..ClientConfig::default()
    };
    Client::try_from(config).map_err(|error| ImageError::Registry(explain(error)))
}

fn is_proxy_url(text: &str) -> bool {
    url::Url::parse(text).is_ok_and(|url| url.has_host() && !url.path().starts_with("//"))
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(registry, |(host, _)| host);
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Source for Registry {
    fn manifest(&mut self) -> Result<Manifest, ImageError> {
        let credentials = self.credentials()?;
        let mut image = self.image.clone();
        for _ in 0..DEEPEST_INDEX {
            let Document { manifests, config, layers } = self.document(&image, &credentials)?;
            if let Some(blob) = config {
                if blob.size > LARGEST_DOCUMENT {
                    return Err(ImageError::DocumentTooLarge("config".to_owned()));
                }
                let mut config = Vec::new();
                self.download(&blob, &mut config, DOCUMENT_PATIENCE)?;
                return Ok(Manifest { config, layers });
            }
            let Some(digest) = current_platform_resolver(&manifests) else { break };
            image = image.clone_with_digest(digest);
        }
        Err(ImageError::WrongPlatform)
    }

    /// Nothing is unpacked before its digest has been checked. The file has no name, so it cannot be left behind.
    fn open(&self, blob: &Blob, images: &Images, bar: &ProgressBar) -> Result<Box<dyn Read + Send>, ImageError> {
        let mut file = tempfile::tempfile_in(images.partial()).cannot("make a file for a layer")?;
        self.download(blob, bar.wrap_write(&file), Duration::MAX)?;
        file.rewind().cannot("read a layer")?;
        Ok(Box::new(file))
    }
}

/// This process has nothing else to do, so its writes may block.
struct Download<W> {
    to: W,
    /// What is left of the size that the manifest gives.
    left: u64,
}

impl<W: Write + Unpin> tokio::io::AsyncWrite for Download<W> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Some(left) = self.left.checked_sub(bytes.len() as u64) else {
            return Poll::Ready(Err(io::Error::other("a blob is larger than its manifest says")));
        };
        self.left = left;
        Poll::Ready(self.to.write_all(bytes).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

fn explain(error: OciDistributionError) -> String {
    match error {
        OciDistributionError::UnauthorizedError { .. } | OciDistributionError::AuthenticationFailure(_) => {
            "the registry does not authorize it; is the name right, and is there a login in Docker's config.json?"
                .to_owned()
        }
        OciDistributionError::RegistryError { envelope, .. } => {
            let messages: Vec<_> = envelope.errors.iter().map(|error| error.message.as_str()).collect();
            format!("the registry says: {}", messages.join("; "))
        }
        error => {
            let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
            let mut texts: Vec<_> = causes.map(ToString::to_string).collect();
            texts.dedup_by(|cause, effect| effect.ends_with(&*cause));
            texts.join(": ")
        }
    }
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
