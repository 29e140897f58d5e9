//! The logins that `docker login` and `podman login` have stored.

use std::env;
use std::path::{Path, PathBuf};

use docker_credential::CredentialRetrievalError;
pub use docker_credential::DockerCredential as Login;
use oci_client::Reference;

use crate::container::source::{ImageError, LARGEST_DOCUMENT};
use crate::safe_path;

/// Returns the login of the first file that has one. Without any, the registry says whether it wants one.
pub fn find(image: &Reference) -> Result<Option<Login>, ImageError> {
    for file in files() {
        let Ok(logins) = safe_path::read(&file, LARGEST_DOCUMENT) else { continue };
        for server in keys(image, &logins) {
            match docker_credential::get_credential_from_reader(&logins[..], &server) {
                Ok(login) => return Ok(Some(login)),
                Err(CredentialRetrievalError::CredentialDecodingError) => {
                    return Err(ImageError::InvalidLogin { server, file });
                }
                Err(_) => {}
            }
        }
    }
    Ok(None)
}

fn files() -> impl Iterator<Item = PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |folder| Some(variable("HOME")?.join(folder));
    let podmans = |folder: PathBuf| folder.join("containers/auth.json");
    let files = [
        variable("REGISTRY_AUTH_FILE"),
        variable("DOCKER_CONFIG").or_else(|| in_home(".docker")).map(|folder| folder.join("config.json")),
        // Only root pulls.
        Some(variable("XDG_RUNTIME_DIR").map_or_else(|| "/run/containers/0/auth.json".into(), podmans)),
        variable("XDG_CONFIG_HOME").or_else(|| in_home(".config")).map(podmans),
    ];
    files.into_iter().flatten()
}

/// The names that a login may be stored under, the narrowest first: podman has logins for a part of a registry.
fn keys(image: &Reference, logins: &[u8]) -> Vec<String> {
    let logins: serde_json::Value = serde_json::from_slice(logins).unwrap_or_default();
    let registry = image.registry();
    let parts = Path::new(image.repository()).ancestors().map(|part| format!("{registry}/{}", part.display()));
    let hub = (registry == "docker.io").then(|| "https://index.docker.io/v1/".to_owned());
    parts.filter(|key| logins["auths"].get(key).is_some()).chain(hub).chain([registry.to_owned()]).collect()
}
