//! A client's settings, from a kubeconfig's current context.
//!
//! `kube::Config::from_custom_kubeconfig` is not used, because it fails on a `NO_PROXY` that kubectl takes, such as
//! one with a comma at its end.

use std::env;
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::proxy::{self, ProxyError};
use crate::safe_path;
use crate::sys::describe;

const LARGEST_FILE: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error("it has no current-context")]
    NoCurrentContext,
    #[error("it has no context {0:?}")]
    NoContext(String),
    #[error("it has no cluster {0:?}")]
    NoCluster(String),
    #[error("its cluster has no server")]
    NoServer,
    #[error("cannot read {path}: {}", describe(.cause))]
    Unreadable { path: String, cause: io::Error },
    #[error(transparent)]
    Invalid(Box<kube::config::KubeconfigError>),
    #[error(transparent)]
    ServerUrl(#[from] hyper::http::uri::InvalidUri),
    #[error(transparent)]
    Base64(#[from] base64::DecodeError),
    #[error(transparent)]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error(transparent)]
    Proxy(#[from] ProxyError),
}

impl From<kube::config::KubeconfigError> for KubeconfigError {
    fn from(error: kube::config::KubeconfigError) -> Self {
        Self::Invalid(Box::new(error))
    }
}

/// Merges the files in `$KUBECONFIG`, or else reads `~/.kube/config`. As kubectl does, it skips a file that is missing.
pub fn read_default() -> Result<Option<Kubeconfig>, KubeconfigError> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<PathBuf> = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    if paths.is_empty() {
        paths.extend(env::home_dir().map(|home| home.join(".kube/config")));
    }
    let mut merged: Option<Kubeconfig> = None;
    for path in paths {
        match read(&path) {
            Err(KubeconfigError::Unreadable { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {}
            next => merged = Some(merged.unwrap_or_default().merge(next?)?),
        }
    }
    Ok(merged)
}

/// Does what `Kubeconfig::read_from` does, which would follow any link.
pub fn read(path: &Path) -> Result<Kubeconfig, KubeconfigError> {
    let mut kubeconfig =
        Kubeconfig::from_yaml(String::from_utf8_lossy(&read_file(path)?).trim_start_matches('\u{feff}'))?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let anchor = |file: &mut String| *file = folder.join(&file).to_string_lossy().into_owned();
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        if let Some(file) = &mut cluster.certificate_authority {
            anchor(file);
        }
    }
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        // A plugin's bare name is looked for in PATH.
        let plugin = user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|command| command.contains('/'));
        let files = [user.client_certificate.as_mut(), user.client_key.as_mut(), user.token_file.as_mut(), plugin];
        for file in files.into_iter().flatten() {
            anchor(file);
        }
    }
    Ok(kubeconfig)
}

fn read_file(path: impl AsRef<Path>) -> Result<Vec<u8>, KubeconfigError> {
    let path = path.as_ref();
    safe_path::read(path, LARGEST_FILE)
        .map_err(|cause| KubeconfigError::Unreadable { path: path.display().to_string(), cause })
}

/// Puts the content of each file that a user's entry names in its place, so that kube opens none.
fn with_files_read(mut user: AuthInfo) -> Result<AuthInfo, KubeconfigError> {
    if let Some(path) = user.client_certificate.take().filter(|_| user.client_certificate_data.is_none()) {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(read_file(path)?));
    }
    if let Some(path) = user.client_key.take().filter(|_| user.client_key_data.is_none()) {
        user.client_key_data = Some(BASE64_STANDARD.encode(read_file(path)?).into());
    }
    if let Some(path) = user.token_file.as_ref().filter(|_| user.token.is_none()) {
        user.token = Some(String::from_utf8_lossy(&read_file(path)?).trim().to_owned().into());
    }
    Ok(user)
}

/// Puts the content of the file that a cluster's entry names in its place, so that kube does not open it for a plugin.
fn with_authority_read(mut cluster: Cluster) -> Result<Cluster, KubeconfigError> {
    let data = cluster.certificate_authority_data.take().filter(|data| !data.is_empty());
    cluster.certificate_authority_data = match (data, cluster.certificate_authority.take()) {
        (Some(data), _) => Some(data.split_whitespace().collect()),
        (None, Some(path)) => Some(BASE64_STANDARD.encode(read_file(path)?)),
        (None, None) => None,
    };
    Ok(cluster)
}

pub fn current(kubeconfig: Kubeconfig) -> Result<kube::Config, KubeconfigError> {
    let Kubeconfig { current_context, contexts, clusters, auth_infos, .. } = kubeconfig;
    let name = current_context.ok_or(KubeconfigError::NoCurrentContext)?;
    let context = contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
    let context = context.ok_or(KubeconfigError::NoContext(name))?;
    let cluster = clusters.into_iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster);
    let cluster = with_authority_read(cluster.ok_or_else(|| KubeconfigError::NoCluster(context.cluster.clone()))?)?;
    let user = auth_infos.into_iter().find(|it| Some(&it.name) == context.user.as_ref()).and_then(|it| it.auth_info);

    let mut config = kube::Config::new(cluster.server.as_ref().ok_or(KubeconfigError::NoServer)?.parse()?);
    config.auth_info = with_files_read(user.unwrap_or_default())?;
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some((&cluster).try_into()?);
    }
    if let Some(namespace) = context.namespace {
        config.default_namespace = namespace;
    }
    config.root_cert = authorities(&cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.disable_compression = cluster.disable_compression == Some(true);
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref())?;
    config.tls_server_name = cluster.tls_server_name;
    Ok(config)
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, KubeconfigError> {
    let Some(data) = &cluster.certificate_authority_data else { return Ok(None) };
    let pem = BASE64_STANDARD.decode(data)?;
    let certificates = CertificateDer::pem_slice_iter(&pem).map(|certificate| certificate.map(|der| der.to_vec()));
    Ok(Some(certificates.collect::<Result<_, _>>()?))
}
