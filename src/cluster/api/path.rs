//! The paths of the API, built from the constants of each resource's type.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope, Resource};

/// Returns the path of every object of a kind, in all namespaces.
pub fn all<K: Resource>() -> String {
    format!("{}/{}", group_version::<K>(), K::URL_PATH_SEGMENT)
}

pub fn object<K: Resource<Scope = ClusterResourceScope>>(name: &str) -> String {
    format!("{}/{name}", all::<K>())
}

pub fn all_in<K: Resource<Scope = NamespaceResourceScope>>(namespace: &str) -> String {
    format!("{}/namespaces/{namespace}/{}", group_version::<K>(), K::URL_PATH_SEGMENT)
}

pub fn object_in<K: Resource<Scope = NamespaceResourceScope>>(namespace: &str, name: &str) -> String {
    format!("{}/{name}", all_in::<K>(namespace))
}

pub fn eviction(namespace: &str, pod: &str) -> String {
    format!("{}/{}", object_in::<Pod>(namespace, pod), Eviction::URL_PATH_SEGMENT)
}

fn group_version<K: Resource>() -> String {
    let root = if K::GROUP.is_empty() { "api" } else { "apis" };
    format!("/{root}/{}", K::API_VERSION)
}
