//! The logins that `docker login` and `podman login` have stored.

use std::env;
use std::path::{Path, PathBuf};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::Reference;

use crate::container::source::{ImageError, LARGEST_DOCUMENT};
use crate::safe_path;

pub struct Login {
    pub user: String,
    pub password: String,
    /// A token server is offered this before the password.
    pub identity_token: Option<String>,
}

/// Returns the login of the first file that has one. Without any, the registry says whether it wants one.
pub fn find(image: &Reference) -> Result<Option<Login>, ImageError> {
    for file in files() {
        let Ok(logins) = safe_path::read(&file, LARGEST_DOCUMENT) else { continue };
        for server in keys(image, &logins) {
            match docker_credential::get_credential_from_reader(&logins[..], &server) {
                Ok(DockerCredential::UsernamePassword(user, password)) => {
                    return Ok(Some(Login { user, password, identity_token: None }));
                }
                Ok(DockerCredential::IdentityToken(token)) => {
                    let (user, password) = password_beside_token(&logins, &server)
                        .unwrap_or_else(|| ("<token>".to_owned(), token.clone()));
                    return Ok(Some(Login { user, password, identity_token: Some(token) }));
                }
                Err(CredentialRetrievalError::CredentialDecodingError) => {
                    return Err(ImageError::InvalidLogin { server, file });
                }
                Err(_) => {}
            }
        }
    }
    Ok(None)
}

/// The crate gives only the token of an entry that has both, so it is asked again without the tokens.
fn password_beside_token(logins: &[u8], server: &str) -> Option<(String, String)> {
    let mut logins: serde_json::Value = serde_json::from_slice(logins).ok()?;
    let entries = logins.get_mut("auths")?.as_object_mut()?;
    for entry in entries.values_mut().filter_map(serde_json::Value::as_object_mut) {
        entry.remove("identitytoken");
    }
    let logins = serde_json::json!({ "auths": entries }).to_string();
    match docker_credential::get_credential_from_reader(logins.as_bytes(), server).ok()? {
        // Beside a token, `docker login` stores the user with an empty password.
        DockerCredential::UsernamePassword(user, password) => (!password.is_empty()).then_some((user, password)),
        DockerCredential::IdentityToken(_) => None,
    }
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
