//! Which certificates a registry may show, and which one it is shown.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::container::error::{Cannot, SystemError};
use crate::container::source::LARGEST_DOCUMENT;
use crate::safe_path;

/// Each of these has a folder for a registry, named as in the names of its images.
const FOLDERS: [&str; 2] = ["/etc/docker/certs.d", "/etc/containers/certs.d"];

pub fn config(registry: &str, is_insecure: bool) -> Result<ClientConfig, SystemError> {
    let files = files_for(registry)?;
    let ending_in = |ending: &'static str| files.iter().filter(move |file| file.extension() == Some(ending.as_ref()));
    let mut listed = Vec::new();
    for file in ending_in("crt") {
        listed.extend(certificates(file)?);
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs.into_iter().chain(listed.clone()));
    let provider = CryptoProvider::get_default().ok_or(io::ErrorKind::Unsupported).cannot("set up TLS")?;
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Arc::new(Verifier { roots, listed, is_insecure, algorithms });
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(io::Error::other).cannot("set up TLS")?.dangerous().with_custom_certificate_verifier(verifier);

    let Some(file) = ending_in("cert").next() else { return Ok(builder.with_no_client_auth()) };
    let key_file = file.with_extension("key");
    let key = safe_path::read(&key_file, LARGEST_DOCUMENT)
        .and_then(|pem| PrivateKeyDer::from_pem_slice(&pem).map_err(|_| io::Error::other("it has no key in PEM")))
        .cannot(format_args!("read {}", key_file.display()))?;
    let config = builder.with_client_auth_cert(certificates(file)?, key);
    config.map_err(io::Error::other).cannot(format_args!("use {}", file.display()))
}

fn files_for(registry: &str) -> Result<Vec<PathBuf>, SystemError> {
    let mut files = Vec::new();
    for folder in FOLDERS.map(|folder| Path::new(folder).join(registry)).iter().filter(|folder| folder.is_dir()) {
        let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<_> = paths.cannot(format_args!("read {}", folder.display()))?;
        paths.sort();
        files.extend(paths);
    }
    Ok(files)
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, SystemError> {
    let parse = |pem: Vec<u8>| {
        let found = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().ok();
        found.filter(|found| !found.is_empty()).ok_or_else(|| io::Error::other("it has no certificate in PEM"))
    };
    safe_path::read(file, LARGEST_DOCUMENT).and_then(parse).cannot(format_args!("read {}", file.display()))
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// The certificates in the registry's own folders.
    listed: Vec<CertificateDer<'static>>,
    is_insecure: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.is_insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(shown)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all) {
            // `openssl req -x509` marks a self-signed certificate as an authority, which rustls lets no server show.
            // Its dates have been checked by then.
            Err(error) if self.listed.contains(shown) && format!("{error:?}").contains("CaUsedAsEndEntity") => {}
            result => result?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
