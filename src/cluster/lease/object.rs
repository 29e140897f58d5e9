//! A Lease as it is read from the API server and written back.

use k8s_openapi::api::coordination::v1::{self, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::cluster::api::Lossless;

pub type Lease = Lossless<v1::Lease>;

impl Lease {
    /// Makes an empty Lease that the server does not have yet.
    pub fn named(name: &str) -> Self {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        Self::new(v1::Lease { metadata, spec: None })
    }

    pub fn spec(&self) -> Option<&LeaseSpec> {
        self.object.spec.as_ref()
    }
}
