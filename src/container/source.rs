//! What a pull needs from a registry or an archive.

use std::io::Read;
use std::path::PathBuf;

use indicatif::ProgressBar;
use oci_client::manifest::ImageIndexEntry;
use serde::Deserialize;

use super::error::SystemError;
use super::images::Images;

/// An image may have this many layers.
pub const MOST_LAYERS: usize = 128;
/// An index, a manifest or a config may have this size.
pub const LARGEST_DOCUMENT: u64 = 8 << 20;
/// This many indexes may lead from one to the next.
pub const DEEPEST_INDEX: usize = 8;

pub trait Source {
    fn manifest(&mut self) -> Result<Manifest, ImageError>;
    /// Opens a layer, and shows any download on `bar`.
    fn open(&self, blob: &Blob, images: &Images, bar: &ProgressBar) -> Result<Box<dyn Read + Send>, ImageError>;
}

pub struct Manifest {
    pub config: Vec<u8>,
    pub layers: Vec<Blob>,
    /// The digest of what a registry has under the image's name.
    pub digest: Option<String>,
}

/// An index, or else a manifest.
#[derive(Deserialize)]
pub struct Document {
    #[serde(default)]
    pub manifests: Vec<ImageIndexEntry>,
    pub config: Option<Blob>,
    #[serde(default)]
    pub layers: Vec<Blob>,
}

#[derive(Deserialize)]
pub struct Blob {
    /// The blob's digest, or its path in the output of `docker save`.
    pub digest: String,
    pub size: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error(transparent)]
    System(#[from] SystemError),
    #[error("unpacking an image takes root")]
    NotRoot,
    #[error("it has {found} layers and its config lists {listed}; they must agree, and be 1 to {MOST_LAYERS}")]
    LayerCount { found: usize, listed: usize },
    #[error("it has more than {0} {1}")]
    TooMany(usize, &'static str),
    #[error("its {0} is larger than {mebibytes} MiB", mebibytes = LARGEST_DOCUMENT >> 20)]
    DocumentTooLarge(String),
    #[error("its config has more variables and arguments than a program can be given")]
    SettingsTooLarge,
    #[error("its name must end in :TAG, with one of the tags that it has: {}", .available.join(", "))]
    NeedsTag { available: Vec<String> },
    #[error("it has no image for linux on {}", std::env::consts::ARCH)]
    WrongPlatform,
    #[error(transparent)]
    InvalidName(#[from] oci_client::ParseError),
    #[error("the `auth` of {server} in {} is not USER:PASSWORD in base64", .file.display())]
    InvalidLogin { server: String, file: PathBuf },
    /// The variable's value is not shown, because it may have a password in it.
    #[error("${variable} is not a proxy's URL")]
    InvalidProxy { variable: String },
    /// The text is what the registry or its client said, with any hint.
    #[error("{0}")]
    Registry(String),
    /// The registry or its token server takes no connection, or does not answer in time.
    #[error("{0}")]
    RegistryUnreachable(String),
    /// The registry or its token server has broken a request off, or cannot serve anyone just now.
    #[error("{0}")]
    RegistryDown(String),
}
