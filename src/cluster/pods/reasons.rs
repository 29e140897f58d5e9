//! The phases and reasons in a pod's status.
//!
//! Only those that dacapo acts on have variants. The rest are kept as text, since an eviction policy may name any.

use serde::Deserialize;

/// The phase of a pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "String")]
pub enum Phase {
    #[default]
    Unset,
    Pending,
    Succeeded,
    Failed,
    Other(String),
}

impl From<String> for Phase {
    fn from(text: String) -> Self {
        let known = [Self::Unset, Self::Pending, Self::Succeeded, Self::Failed];
        known.into_iter().find(|known| known.as_str() == text).unwrap_or(Self::Other(text))
    }
}

impl Phase {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Unset => "",
            Self::Pending => "Pending",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Other(text) => text,
        }
    }
}

/// Why a container is waiting or has terminated.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "String")]
pub enum ContainerReason {
    #[default]
    Unset,
    ContainerCreating,
    PodInitializing,
    CrashLoopBackOff,
    OomKilled,
    Unknown,
    ContainerStatusUnknown,
    Other(String),
}

impl From<String> for ContainerReason {
    fn from(text: String) -> Self {
        let known = [
            Self::Unset,
            Self::ContainerCreating,
            Self::PodInitializing,
            Self::CrashLoopBackOff,
            Self::OomKilled,
            Self::Unknown,
            Self::ContainerStatusUnknown,
        ];
        known.into_iter().find(|known| known.as_str() == text).unwrap_or(Self::Other(text))
    }
}

impl ContainerReason {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Unset => "",
            Self::ContainerCreating => "ContainerCreating",
            Self::PodInitializing => "PodInitializing",
            Self::CrashLoopBackOff => "CrashLoopBackOff",
            Self::OomKilled => "OOMKilled",
            Self::Unknown => "Unknown",
            Self::ContainerStatusUnknown => "ContainerStatusUnknown",
            Self::Other(text) => text,
        }
    }
}
