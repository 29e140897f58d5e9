//! The ways to find a cluster and the credentials for it.

use std::path::PathBuf;

#[derive(Clone)]
pub enum Access {
    /// The client uses this kubeconfig.
    File(PathBuf),
    ServiceAccount,
    /// The client uses `$KUBECONFIG` or `~/.kube/config`, and else the service account.
    Infer,
}
