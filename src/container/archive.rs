//! Images on disk: an OCI layout, a tar of one, or what `docker save` writes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use indicatif::ProgressBar;
use oci_client::manifest::ImageIndexEntry;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags};
use serde::Deserialize;

use super::digest::VerifyingReader;
use super::error::Cannot;
use super::headers::HeaderLimit;
use super::images::Images;
use super::source::{Blob, DEEPEST_INDEX, Document, ImageError, LARGEST_DOCUMENT, MOST_LAYERS, Manifest, Source};
use super::{layer, platform};
use crate::safe_path::{Access, Place};
use crate::spec::reference;

const MOST_TAGS: usize = 10_000;
/// The list of a tar's files is kept in memory. Each entry is charged a block, and its names.
const LARGEST_LISTING: usize = 32 << 20;
/// A FIFO's writer gets this long to begin.
const FIFO_PATIENCE: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

pub struct Archive {
    files: Files,
    tag: Option<String>,
}

enum Files {
    Folder(PathBuf),
    Tar(File, BTreeMap<PathBuf, Extent>),
}

/// Where a file is in a tar.
#[derive(Clone, Copy)]
struct Extent {
    start: u64,
    size: u64,
}

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifest {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

impl Archive {
    pub fn open(path: &Path, tag: Option<&str>, images: &Images) -> io::Result<Self> {
        let files = if path.is_dir() { Files::Folder(path.to_owned()) } else { index(open_tar(path)?, images)? };
        Ok(Self { files, tag: tag.map(str::to_owned) })
    }

    /// Opens a file by its digest, against which it is checked, or by its path. Also returns its size.
    fn file(&self, name: &str) -> io::Result<(Box<dyn Read + Send>, u64)> {
        let digest = name.strip_prefix("sha256:");
        let path = inside(digest.map_or_else(|| name.to_owned(), |hex| format!("blobs/sha256/{hex}")).as_ref());
        let (mut file, start, size) = match &self.files {
            Files::Folder(folder) => {
                let file = Place::find(&folder.join(&path))?.open_regular()?;
                let size = file.metadata()?.len();
                (file, 0, size)
            }
            Files::Tar(file, places) => {
                let Extent { start, size } = places.get(&path).ok_or(io::ErrorKind::NotFound)?;
                (file.try_clone()?, *start, *size)
            }
        };
        file.seek(SeekFrom::Start(start))?;
        Ok((
            if digest.is_some() {
                Box::new(VerifyingReader::new(file.take(size), name))
            } else {
                Box::new(file.take(size))
            },
            size,
        ))
    }

    fn read(&self, name: &str) -> Result<Vec<u8>, ImageError> {
        let mut bytes = Vec::new();
        let (mut file, size) = self.file(name).cannot(format_args!("read its {name}"))?;
        if size > LARGEST_DOCUMENT {
            return Err(ImageError::DocumentTooLarge(name.to_owned()));
        }
        file.read_to_end(&mut bytes).cannot(format_args!("read its {name}"))?;
        Ok(bytes)
    }

    fn parse<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<T, ImageError> {
        Ok(serde_json::from_slice(&self.read(name)?).cannot(format_args!("read its {name}"))?)
    }

    /// Keeps the images that have the wanted tag. If no tag was given, there must be no choice.
    fn tagged<T>(&self, mut images: Vec<T>, tags: impl Fn(&T) -> Vec<String>) -> Result<Vec<T>, ImageError> {
        let mut all: Vec<Vec<String>> = images.iter().map(&tags).collect();
        if all.iter().map(|tags| tags.len().max(1)).sum::<usize>() > MOST_TAGS {
            return Err(ImageError::TooMany(MOST_TAGS, "tags"));
        }
        all.dedup();
        let full = |name: &str| reference::normalise(name, Path::new("/")).ok();
        if let Some(wanted) = &self.tag {
            images.retain(|image| {
                tags(image).iter().any(|tag| tag == wanted || full(tag).is_some_and(|tag| Some(tag) == full(wanted)))
            });
        }
        if images.is_empty() || (self.tag.is_none() && all.len() > 1) {
            return Err(ImageError::NeedsTag { available: all.concat() });
        }
        Ok(images)
    }

    fn saved_by_docker(&self) -> Result<Manifest, ImageError> {
        let saved =
            self.tagged(self.parse("manifest.json")?, |it: &DockerManifest| it.repo_tags.clone().unwrap_or_default())?;
        // `tagged` never returns an empty list.
        let first = &saved[0];
        if first.layers.len() > MOST_LAYERS {
            return Err(ImageError::TooMany(MOST_LAYERS, "layers"));
        }
        let blob = |path: &String| {
            let (_, size) = self.file(path).cannot(format_args!("read its {path}"))?;
            Ok(Blob { digest: path.clone(), size })
        };
        Ok(Manifest {
            digest: None,
            config: self.read(&first.config)?,
            layers: first.layers.iter().map(blob).collect::<Result<_, ImageError>>()?,
        })
    }
}

impl Source for Archive {
    fn manifest(&mut self) -> Result<Manifest, ImageError> {
        if self.file("manifest.json").is_ok() {
            return self.saved_by_docker();
        }
        let tag = |entry: &ImageIndexEntry| {
            Vec::from_iter(
                entry.annotations.as_ref().and_then(|it| it.get("org.opencontainers.image.ref.name")).cloned(),
            )
        };
        let mut entries = self.tagged(self.parse::<Document>("index.json")?.manifests, tag)?;
        for _ in 0..DEEPEST_INDEX {
            let for_any = || entries.iter().find(|entry| entry.platform.is_none()).map(|entry| entry.digest.clone());
            let Some(digest) = platform::choose(&entries).or_else(for_any) else { break };
            match self.parse(&digest)? {
                Document { config: Some(config), layers, .. } => {
                    return Ok(Manifest { config: self.read(&config.digest)?, layers, digest: None });
                }
                Document { manifests, .. } => entries = manifests,
            }
        }
        Err(ImageError::WrongPlatform)
    }

    fn open(&self, blob: &Blob, _: &Images, _: &ProgressBar) -> Result<Box<dyn Read + Send>, ImageError> {
        let (reader, _) = self.file(&blob.digest).cannot(format_args!("read its {}", blob.digest))?;
        Ok(reader)
    }
}

/// The tar may come through a pipe, as from `docker save`. A device could have no end.
fn open_tar(path: &Path) -> io::Result<File> {
    let place = Place::find(path)?;
    if place.kind()? != FileType::Fifo {
        return place.open_regular();
    }
    let pipe = place.open(Access::Read, OFlags::RDONLY)?;
    // A FIFO that has no writer after this reads as empty.
    poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&FIFO_PATIENCE))?;
    rustix::fs::fcntl_setfl(&pipe, OFlags::empty())?;
    Ok(pipe)
}

fn index(mut file: File, images: &Images) -> io::Result<Files> {
    let mut magic = [0; 5];
    if file.read_exact_at(&mut magic, 257).is_err() || magic != *b"ustar" {
        let mut plain = tempfile::tempfile_in(images.partial())?;
        io::copy(&mut layer::decompress(file)?, &mut plain)?;
        plain.rewind()?;
        file = plain;
    }
    let (mut places, mut links) = (BTreeMap::new(), Vec::new());
    let (limit, mut listed) = (HeaderLimit::default(), 0);
    let mut archive = tar::Archive::new(limit.on(&file));
    let mut entries = archive.entries_with_seek()?;
    while let Some(entry) = limit.next(&mut entries) {
        let entry = entry.map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => error,
            _ => io::Error::other("it is not a whole tar file"),
        })?;
        listed += 512 + entry.path_bytes().len() + entry.link_name_bytes().map_or(0, |target| target.len());
        if listed > LARGEST_LISTING {
            return Err(io::Error::other("it has too many files for an image's archive"));
        }
        let path = inside(&entry.path()?);
        match entry.link_name()? {
            Some(target) if entry.header().entry_type().is_symlink() => {
                links.push((inside(&path.join("..").join(target)), path))
            }
            Some(target) => links.push((inside(&target), path)),
            None => {
                places.insert(path, Extent { start: entry.raw_file_position(), size: entry.size() });
            }
        }
    }
    for (target, path) in links {
        places.extend(places.get(&target).map(|place| (path, *place)));
    }
    Ok(Files::Tar(file, places))
}

/// Makes a path relative and resolves each `..`, so that it cannot lead out of the archive.
fn inside(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => {
                clean.pop();
            }
            Component::Prefix(_) | Component::RootDir | Component::CurDir => {}
        }
    }
    clean
}
