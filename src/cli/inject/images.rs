//! Asking registries how images are run.

use std::collections::BTreeMap;

use crate::inject::ImageConfig;

/// Returns a function that reads an image's config, and asks only once about each image.
pub fn reader(insecure_registries: &[String]) -> impl FnMut(&str) -> Result<ImageConfig, String> {
    let mut known = BTreeMap::new();
    move |name| known.entry(name.to_owned()).or_insert_with(|| read(name, insecure_registries)).clone()
}

#[cfg(feature = "containers")]
fn read(name: &str, insecure_registries: &[String]) -> Result<ImageConfig, String> {
    crate::probe::install_ciphers();
    let config = crate::container::remote_config::read(name, insecure_registries).map_err(|it| it.to_string())?;
    let settings = config.settings.unwrap_or_default();
    Ok(ImageConfig {
        entrypoint: settings.entrypoint.unwrap_or_default(),
        cmd: settings.cmd.unwrap_or_default(),
        stop_signal: settings.stop_signal.filter(|name| !name.is_empty()),
        is_for_windows: config.os.is_some_and(|os| os == "windows"),
    })
}

#[cfg(not(feature = "containers"))]
fn read(_: &str, _: &[String]) -> Result<ImageConfig, String> {
    Err(crate::spec::reference::ReferenceError::NoContainers.into())
}
