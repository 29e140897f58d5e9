//! Images in a registry.

mod http;
mod login;
mod session;
mod tls;

use std::io::{self, Read, Seek, Write};

use indicatif::ProgressBar;
use oci_client::Reference;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use reqwest::{Method, Response};
use sha2::{Digest, Sha256};

pub use self::login::matching as matching_logins;
use self::session::Session;
use super::digest::VerifyingReader;
use super::error::Cannot;
use super::images::Images;
use super::platform;
use super::source::{Blob, DEEPEST_INDEX, Document, ImageError, LARGEST_DOCUMENT, Manifest, Source};
use crate::spec::PullLogin;

const MEDIA_TYPES: [&str; 4] =
    [IMAGE_MANIFEST_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE];

pub struct Registry {
    /// The image's digest if its name has one, or else its tag.
    reference: String,
    session: Session,
}

impl Registry {
    /// Without `login`, the host's files are searched for one.
    pub fn new(name: &str, insecure: &[String], login: Option<&PullLogin>) -> Result<Self, ImageError> {
        let image: Reference = name.parse()?;
        let reference = image.digest().or(image.tag()).unwrap_or("latest").to_owned();
        Ok(Self { reference, session: Session::new(image, insecure, login)? })
    }

    /// Asks by HEAD, which Docker Hub does not count as a pull. If that is refused, a GET will tell why.
    pub fn still_has(&self, digest: &str) -> Result<bool, ImageError> {
        let path = format!("manifests/{}", self.reference);
        let response = self.session.ask(&Method::HEAD, &path, &MEDIA_TYPES.join(", "))?;
        Ok(response.status().is_success() && stated_digest(&response) == Some(digest))
    }

    fn manifest_bytes(&self, reference: &str) -> Result<Vec<u8>, ImageError> {
        let response = self.session.get(&format!("manifests/{reference}"), &MEDIA_TYPES.join(", "))?;
        // No tag has a colon.
        let digest = Some(reference).filter(|it| it.contains(':')).or(stated_digest(&response)).map(str::to_owned);
        let bytes = self.session.http.read(response, "registry's answer")?;
        if let Some(digest) = digest {
            verify(&bytes[..], &digest).cannot("read its manifest")?;
        }
        Ok(bytes)
    }

    fn get_blob(&self, blob: &Blob) -> Result<Response, ImageError> {
        self.session.get(&format!("blobs/{}", checked(&blob.digest)?), "*/*")
    }

    fn config(&self, blob: &Blob) -> Result<Vec<u8>, ImageError> {
        if blob.size > LARGEST_DOCUMENT {
            return Err(ImageError::DocumentTooLarge("config".to_owned()));
        }
        let bytes = self.session.http.read(self.get_blob(blob)?, "config")?;
        if bytes.len() as u64 > blob.size {
            return Err(larger_than_said());
        }
        verify(&bytes[..], &blob.digest).cannot("read its config")?;
        Ok(bytes)
    }
}

impl Source for Registry {
    fn manifest(&mut self) -> Result<Manifest, ImageError> {
        let mut bytes = self.manifest_bytes(&self.reference)?;
        let digest = Some(format!("sha256:{:x}", Sha256::digest(&bytes)));
        for _ in 0..DEEPEST_INDEX {
            let Document { manifests, config, layers } = serde_json::from_slice(&bytes).cannot("read its manifest")?;
            if let Some(blob) = config {
                return Ok(Manifest { config: self.config(&blob)?, layers, digest });
            }
            let Some(next) = platform::choose(&manifests) else { break };
            bytes = self.manifest_bytes(checked(&next)?)?;
        }
        Err(ImageError::WrongPlatform)
    }

    /// Nothing is unpacked before its digest has been checked. The file has no name, so it cannot be left behind.
    fn open(&self, blob: &Blob, images: &Images, bar: &ProgressBar) -> Result<Box<dyn Read + Send>, ImageError> {
        let mut file = tempfile::tempfile_in(images.partial()).cannot("make a file for a layer")?;
        let (mut to, mut left) = (bar.wrap_write(&file), blob.size);
        self.session.http.stream(self.get_blob(blob)?, |bytes| {
            left = left.checked_sub(bytes.len() as u64).ok_or_else(larger_than_said)?;
            Ok(to.write_all(bytes).cannot("store a layer")?)
        })?;
        file.rewind().and_then(|()| verify(&file, &blob.digest)).and_then(|()| file.rewind()).cannot("read a layer")?;
        Ok(Box::new(file))
    }
}

fn stated_digest(response: &Response) -> Option<&str> {
    response.headers().get("docker-content-digest")?.to_str().ok()
}

/// A digest becomes part of a URL, so it may be nothing else.
fn checked(digest: &str) -> Result<&str, ImageError> {
    match digest.split_once(':') {
        Some(("sha256" | "sha512", hex)) if hex.bytes().all(|byte| byte.is_ascii_hexdigit()) => Ok(digest),
        _ => Err(ImageError::Registry(format!("{digest:?} is not a SHA-256 or SHA-512 digest"))),
    }
}

fn verify(bytes: impl Read, digest: &str) -> io::Result<()> {
    io::copy(&mut VerifyingReader::new(bytes, digest), &mut io::sink()).map(drop)
}

fn larger_than_said() -> ImageError {
    ImageError::Registry("a blob is larger than its manifest says".to_owned())
}
