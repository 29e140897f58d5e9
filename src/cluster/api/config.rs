//! Choosing between a kubeconfig and the pod's service account.

use std::path::PathBuf;

use kube::config::InClusterError;

use super::access::Access;
use super::kubeconfig::{self, KubeconfigError};
use super::proxy::{self, ProxyError};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot use the kubeconfig {}: {cause}", path.display())]
    NamedKubeconfig { path: PathBuf, cause: KubeconfigError },
    #[error("cannot use the kubeconfig: {0}")]
    DefaultKubeconfig(KubeconfigError),
    #[error("there is no kubeconfig, and this is not a pod: {0}")]
    NotInPod(InClusterError),
    #[error("cannot find a cluster\nhelp: pass --config FILE, or set KUBECONFIG")]
    NoCluster,
    #[error(transparent)]
    Proxy(#[from] ProxyError),
}

pub fn load(access: &Access) -> Result<kube::Config, ConfigError> {
    match access {
        Access::File(path) => kubeconfig::read(path)
            .and_then(kubeconfig::current)
            .map_err(|cause| ConfigError::NamedKubeconfig { path: path.clone(), cause }),
        Access::ServiceAccount => with_proxy(kube::Config::incluster().map_err(ConfigError::NotInPod)?),
        Access::Infer => {
            let from_file = kubeconfig::read_default().transpose().map(|read| read.and_then(kubeconfig::current));
            match (from_file, kube::Config::incluster()) {
                (Some(Ok(config)), _) => Ok(config),
                (Some(Err(_)) | None, Ok(in_cluster)) => with_proxy(in_cluster),
                (Some(Err(cause)), Err(_)) => Err(ConfigError::DefaultKubeconfig(cause)),
                (None, Err(_)) => Err(ConfigError::NoCluster),
            }
        }
    }
}

fn with_proxy(mut config: kube::Config) -> Result<kube::Config, ConfigError> {
    config.proxy_url = proxy::choose(&config.cluster_url, None)?;
    Ok(config)
}
