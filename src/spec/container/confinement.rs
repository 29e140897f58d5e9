//! What a container may do to the host, and see of it.

use serde::{Deserialize, Serialize};

use crate::spec::words::words;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Confinement {
    pub host_ipc: bool,
}

words! {
    pub enum Propagation { HostToContainer, Bidirectional }
}
