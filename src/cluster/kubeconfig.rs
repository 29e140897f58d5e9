//! A client's settings, from a kubeconfig's current context.
//!
//! `kube::Config::from_custom_kubeconfig` is not used, because it fails on a `NO_PROXY` that kubectl takes, such as
//! one with a comma at its end.

use std::error::Error;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{Cluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::proxy;

pub fn current(kubeconfig: Kubeconfig) -> Result<kube::Config, Box<dyn Error>> {
    let Kubeconfig { current_context, contexts, clusters, auth_infos, .. } = kubeconfig;
    let name = current_context.ok_or("it has no current-context")?;
    let context = contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
    let context = context.ok_or_else(|| format!("it has no context {name:?}"))?;
    let cluster = clusters.into_iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster);
    let cluster = cluster.ok_or_else(|| format!("it has no cluster {:?}", context.cluster))?;
    let user = auth_infos.into_iter().find(|it| Some(&it.name) == context.user.as_ref()).and_then(|it| it.auth_info);

    let mut config = kube::Config::new(cluster.server.as_ref().ok_or("its cluster has no server")?.parse()?);
    config.auth_info = user.unwrap_or_default();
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

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, Box<dyn Error>> {
    let data = cluster.certificate_authority_data.as_ref().filter(|data| !data.is_empty());
    let pem = match (data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD.decode(data.split_whitespace().collect::<String>())?,
        (None, Some(path)) => std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?,
        (None, None) => return Ok(None),
    };
    let certificates = CertificateDer::pem_slice_iter(&pem).map(|certificate| certificate.map(|der| der.to_vec()));
    Ok(Some(certificates.collect::<Result<_, _>>()?))
}
