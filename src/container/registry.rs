//! Images in a registry.

use std::env;
use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use indicatif::{ProgressBar, ProgressBarIter};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

use super::error::Cannot;
use super::images::Images;
use super::source::{Blob, ImageError, Manifest, Source};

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
        match docker_credential::get_credential(server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
            Ok(DockerCredential::IdentityToken(token)) => Ok(RegistryAuth::Basic("<token>".to_owned(), token)),
            Err(CredentialRetrievalError::CredentialDecodingError) => {
                Err(ImageError::InvalidLogin { server: server.to_owned() })
            }
            // The registry says whether it wants any.
            Err(_) => Ok(RegistryAuth::Anonymous),
        }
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
        let mut pulled = self.runtime.block_on(self.client.pull_manifest_and_config(&self.image, &credentials));
        if self.may_be_plain && matches!(pulled, Err(OciDistributionError::RequestError(_))) {
            self.client = client(ClientProtocol::Http, self.image.registry())?;
            pulled = self.runtime.block_on(self.client.pull_manifest_and_config(&self.image, &credentials));
        }
        let with_hint = |cause: String| {
            if cause.contains("corrupt message") {
                format!("{cause}; if it speaks plain HTTP, add it to daemon.insecure_registries")
            } else if cause.contains("UnknownIssuer") {
                format!("{cause}; is its authority in ca-certificates, or in any $SSL_CERT_FILE?")
            } else {
                cause
            }
        };
        let (manifest, _, config) = pulled.map_err(|error| ImageError::Registry(with_hint(explain(error))))?;
        let layers = manifest.layers.into_iter().map(|layer| Blob { digest: layer.digest, size: layer.size as u64 });
        Ok(Manifest { config: config.into_bytes(), layers: layers.collect() })
    }

    /// Nothing is unpacked before its digest has been checked. The file has no name, so it cannot be left behind.
    fn open(&self, blob: &Blob, images: &Images, bar: &ProgressBar) -> Result<Box<dyn Read + Send>, ImageError> {
        let mut file = tempfile::tempfile_in(images.partial()).cannot("make a file for a layer")?;
        let download = Download(bar.wrap_write(&file));
        self.runtime
            .block_on(self.client.pull_blob(&self.image, blob.digest.as_str(), download))
            .map_err(|error| ImageError::Registry(explain(error)))?;
        file.rewind().cannot("read a layer")?;
        Ok(Box::new(file))
    }
}

/// This process has nothing else to do, so its writes may block.
struct Download<'a>(ProgressBarIter<&'a File>);

impl tokio::io::AsyncWrite for Download<'_> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.0.write(bytes))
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
