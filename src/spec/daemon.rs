//! The settings of `[daemon]`.

use std::path::PathBuf;

use serde::Serialize;

use super::container::{NetworkMode, Subnet};
use super::words::words;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DaemonSpec {
    pub listen: Option<String>,
    pub restart_budget: Budget,
    pub history: u32,
    pub cgroups: Cgroups,
    pub log_level: LogLevel,
    pub log_format: OwnLogFormat,
    pub control_group: Option<String>,
    /// The OCI runtime and its flags. If it is empty, runc or crun is looked for.
    pub runtime: Vec<String>,
    /// The registries that may have any certificate or speak plain HTTP, besides any on loopback.
    pub insecure_registries: Vec<String>,
    /// While its registry is down, `pull = "Always"` uses the image that is here.
    pub allow_stale_images: bool,
    /// Containers may ask for what gives them the host.
    pub allow_privileged: bool,
    /// The network of the containers and pods that name none.
    pub network: NetworkMode,
    pub subnet: Subnet,
    /// The folder of the CNI plugins. If it is unset, the usual ones are searched.
    pub cni_plugins: Option<PathBuf>,
}

impl Default for DaemonSpec {
    fn default() -> Self {
        Self {
            listen: None,
            restart_budget: Budget { per_second: 10.0, burst: 100 },
            history: 100,
            cgroups: Cgroups::Auto,
            log_level: LogLevel::Info,
            log_format: OwnLogFormat::Text,
            control_group: None,
            runtime: Vec::new(),
            insecure_registries: Vec::new(),
            allow_stale_images: false,
            allow_privileged: false,
            network: NetworkMode::Host,
            subnet: Subnet::default(),
            cni_plugins: None,
        }
    }
}

/// The token bucket that all restarts after crashes share.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Budget {
    pub per_second: f64,
    pub burst: u32,
}

words! {
    pub enum Cgroups { Auto = "auto", Off = "off", Required = "required" }
    pub enum LogLevel { Error = "error", Warn = "warn", Info = "info", Debug = "debug" }
    pub enum OwnLogFormat { Text = "text", Json = "json" }
}
