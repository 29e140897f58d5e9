//! The logins that `docker login` and `podman login` have stored, and those of a pod's `imagePullSecrets`.

use std::env;
use std::path::{Path, PathBuf};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::Reference;

use crate::container::source::{ImageError, LARGEST_DOCUMENT};
use crate::safe_path;
use crate::spec::PullLogin;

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

/// Returns the logins that are for this image, the narrowest first.
pub fn matching<'a>(name: &str, logins: &'a [PullLogin]) -> Vec<&'a PullLogin> {
    let Ok(image) = name.parse::<Reference>() else { return Vec::new() };
    let mut found: Vec<_> = logins.iter().filter(|login| is_for(&image, &login.registry)).collect();
    found.sort_by_key(|login| std::cmp::Reverse(host_and_path(&login.registry).1.len()));
    found
}

/// As for the kubelet, a `*` stays within one part of the host's name, and the ports must be the same.
fn is_for(image: &Reference, registry: &str) -> bool {
    let (host, path) = host_and_path(registry);
    let host = if matches!(host, "index.docker.io" | "registry-1.docker.io") { "docker.io" } else { host };
    let (patterns, parts) = (host.split(['.', ':']), image.registry().split(['.', ':']));
    let fits = |(pattern, part)| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(part));
    let port = |host: &str| host.rsplit_once(':').map(|(_, port)| port.to_owned());
    let is_like = port(host) == port(image.registry())
        && patterns.clone().count() == parts.clone().count()
        && patterns.zip(parts).all(fits);
    (host == image.registry() || is_like) && image.repository().starts_with(path)
}

/// Leaves out the scheme and the version of the API, as in `https://index.docker.io/v1/`.
fn host_and_path(registry: &str) -> (&str, &str) {
    let registry = registry.split_once("://").map_or(registry, |(_, rest)| rest);
    let (host, path) = registry.split_once('/').unwrap_or((registry, ""));
    (host, path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path))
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_secrets_login_goes_only_to_its_own_registry() {
        for (registry, image, expected) in [
            ("https://index.docker.io/v1/", "docker.io/library/redis:7", true),
            ("https://index.docker.io/v1/", "ghcr.io/acme/app", false),
            ("*.example.org", "eu.example.org/app", true),
            ("*.example.org", "a.eu.example.org/app", false),
            ("example.org", "example.org:5000/app", false),
            ("example.org", "example.org.test/app", false),
            ("http://example.org:5000/v2/acme", "example.org:5000/acme/app", true),
            ("example.org/acme", "example.org/other/app", false),
        ] {
            assert_eq!(super::is_for(&image.parse().unwrap(), registry), expected, "{registry} {image}");
        }
    }
}
