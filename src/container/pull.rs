//! Getting an image into the store, from wherever it is.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::signal::{SigSet, Signal};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::archive::Archive;
use super::digest::VerifyingReader;
use super::error::Cannot;
use super::images::{Image, Images, Settings};
use super::registry::{Registry, matching_logins};
use super::source::{ImageError, MOST_LAYERS, Manifest, Source};
use super::{layer, platform};
use crate::spec::{PullLogin, reference};
use crate::sys::files::folder::remove_tree;

/// A layer's folder is named by this much of its chain id, so that the most layers fit in a mount's options.
const NAME_LENGTH: usize = 28;
/// The controller reads an image's settings at each start, and Linux would execute nothing with larger ones.
const LARGEST_SETTINGS: usize = 2 << 20;

#[derive(Deserialize)]
struct Config {
    os: Option<String>,
    architecture: Option<String>,
    variant: Option<String>,
    config: Option<Settings>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Vec<String>,
}

/// Pulls the image of a normalised name, without the layers that are there already. Also returns any warning.
pub fn pull(
    images: &Images,
    name: &str,
    insecure_registries: &[String],
    allow_stale: bool,
    logins: &[PullLogin],
) -> Result<(Image, Option<String>), ImageError> {
    if !rustix::process::geteuid().is_root() {
        return Err(ImageError::NotRoot);
    }
    let _lock = images.lock_shared().cannot("open the image store")?;
    if let Some((path, tag)) = reference::on_disk(name) {
        let mut archive = Archive::open(path, tag, images).cannot(format_args!("read {}", path.display()))?;
        return fetch(images, name, &mut archive);
    }
    let attempt = |login| from_registry(images, name, Registry::new(name, insecure_registries, login)?, allow_stale);
    // As the kubelet does, it tries each of the pod's logins, and then the host's own.
    let mut first_error = None;
    for login in matching_logins(name, logins) {
        match attempt(Some(login)) {
            result @ (Ok(_) | Err(ImageError::RegistryUnreachable(_))) => return result,
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    attempt(None).map_err(|error| first_error.unwrap_or(error))
}

fn from_registry(
    images: &Images,
    name: &str,
    mut registry: Registry,
    allow_stale: bool,
) -> Result<(Image, Option<String>), ImageError> {
    let Some(here) = images.find_whole(name) else { return fetch(images, name, &mut registry) };
    let fetched = match here.digest.as_ref().map_or(Ok(false), |digest| registry.still_has(digest)) {
        Ok(true) => return Ok((here, None)),
        // A GET would only double the wait.
        Err(error @ ImageError::RegistryUnreachable(_)) => Err(error),
        Ok(false) | Err(_) => fetch(images, name, &mut registry),
    };
    match fetched {
        Err(ImageError::RegistryUnreachable(cause) | ImageError::RegistryDown(cause)) if allow_stale => {
            let warning = format!(
                "using {name} as it was pulled at {:.0}, since it cannot be pulled now: {cause}",
                here.pulled_at
            );
            Ok((here, Some(warning)))
        }
        result => result,
    }
}

fn fetch(images: &Images, name: &str, source: &mut dyn Source) -> Result<(Image, Option<String>), ImageError> {
    let Manifest { config: config_bytes, layers: blobs, digest } = source.manifest()?;
    let Config { os, architecture, variant, config, rootfs } =
        serde_json::from_slice(&config_bytes).cannot("read its config")?;
    if rootfs.diff_ids.len() != blobs.len() || !(1..=MOST_LAYERS).contains(&blobs.len()) {
        return Err(ImageError::LayerCount { found: blobs.len(), listed: rootfs.diff_ids.len() });
    }
    if serde_json::to_vec(&config).cannot("read its config")?.len() > LARGEST_SETTINGS {
        return Err(ImageError::SettingsTooLarge);
    }

    let (mut layers, mut chain_id) = (Vec::new(), String::new());
    for (blob, diff_id) in blobs.iter().zip(&rootfs.diff_ids) {
        chain_id = format!("{:x}", Sha256::digest(format!("{chain_id} {diff_id}")));
        let folder = chain_id[..NAME_LENGTH].to_owned();
        if !images.layers().join(&folder).exists() {
            let style = ProgressStyle::with_template("{prefix} {msg:11} {wide_bar} {bytes}/{total_bytes}");
            let bar = ProgressBar::new(blob.size)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                .with_prefix(format!("layer {}/{}", layers.len() + 1, blobs.len()))
                .with_message("downloading");
            let bytes = source.open(blob, images, &bar)?;
            bar.set_message("unpacking");
            bar.reset();
            add_layer(images, &layers, &folder, bar.wrap_read(bytes), diff_id)
                .cannot(format_args!("unpack layer {}", layers.len() + 1))?;
            bar.finish_with_message("done");
        }
        layers.push(folder);
    }

    let image = Image {
        name: name.to_owned(),
        id: format!("sha256:{:x}", Sha256::digest(&config_bytes)),
        size: blobs.iter().map(|blob| blob.size).fold(0, u64::saturating_add),
        pulled_at: jiff::Timestamp::now(),
        layers,
        settings: config.unwrap_or_default(),
        digest,
    };
    save(images, &image).cannot("store it")?;
    let [os, architecture, variant] = [os, architecture, variant].map(Option::unwrap_or_default);
    Ok((image, platform::warning(name, &os, &architecture, &variant)))
}

fn add_layer(
    images: &Images,
    below: &[String],
    folder: &str,
    bytes: impl Read + Send,
    diff_id: &str,
) -> io::Result<()> {
    // Ctrl-C takes effect between layers, when there is nothing to clear up.
    let interrupts = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    interrupts.thread_block()?;
    let added = in_draft_folder(images, |dir| {
        let mut tar = VerifyingReader::new(layer::decompress(bytes)?, diff_id);
        layer::apply(&images.layers(), below, dir, &mut tar)?;
        // Without this, a power cut could leave a layer that looks whole and is not.
        rustix::fs::syncfs(File::open(dir)?)?;
        let target = images.layers().join(folder);
        // Another pull may have got there first.
        fs::rename(dir.join("upper"), &target).or_else(|error| if target.exists() { Ok(()) } else { Err(error) })
    });
    interrupts.thread_unblock()?;
    added
}

fn save(images: &Images, image: &Image) -> io::Result<()> {
    in_draft_folder(images, |dir| {
        let mut file = File::create(dir.join("image"))?;
        file.set_permissions(fs::Permissions::from_mode(0o600))?;
        file.write_all(&serde_json::to_vec(image)?)?;
        file.sync_all()?;
        fs::rename(dir.join("image"), images.file(&image.name))
    })
}

/// The folder is not left to `tempfile`, whose removal recurses as deep as a layer likes.
fn in_draft_folder(images: &Images, work: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let private = fs::Permissions::from_mode(0o700);
    let dir = tempfile::Builder::new().permissions(private).tempdir_in(images.partial())?.keep();
    let result = work(&dir);
    remove_tree(&dir);
    result
}
