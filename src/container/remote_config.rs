//! Reading an image's config from its registry, without its layers.

use serde::Deserialize;

use super::error::Cannot;
use super::images::Settings;
use super::registry::Registry;
use super::source::{ImageError, Source};

#[derive(Deserialize)]
pub struct RemoteConfig {
    pub os: Option<String>,
    #[serde(rename = "config")]
    pub settings: Option<Settings>,
}

pub fn read(name: &str, insecure_registries: &[String]) -> Result<RemoteConfig, ImageError> {
    let manifest = Registry::new(name, insecure_registries, None)?.manifest()?;
    Ok(serde_json::from_slice(&manifest.config).cannot("read its config")?)
}
