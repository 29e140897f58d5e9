//! What was decided about a pod that a strategy would evict, as the metrics, the log and Events tell it.

use jiff::Timestamp;
use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{self, ObjectReference};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::log::Refusal;
use crate::cluster::api::{self, time::to_micro_time};
use crate::cluster::pods::Pod;
use crate::spec::StrategyName;

/// The API server limits the lengths of these fields of an Event.
const LONGEST_INSTANCE: usize = 128;
const LONGEST_NOTE: usize = 1000;

const ERROR: &str = "error";

pub enum Decision {
    Evicted,
    DryRun,
    NotEvicted(EvictionError),
}

#[derive(Debug, thiserror::Error)]
pub enum EvictionError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the disruption budget {0} does not allow it")]
    HeldByBudget(String),
    #[error(transparent)]
    RefusedForBudget(api::Error),
    /// The request for the eviction itself has failed, which an admission webhook may cause for one pod alone.
    #[error(transparent)]
    NotAccepted(api::Error),
    #[error("it has more than one disruption budget ({}), and the API server evicts no such pod", .0.join(", "))]
    SeveralBudgets(Vec<String>),
    #[error("other agents keep changing the ledger of evictions")]
    TooManyConflicts,
    #[error(transparent)]
    Api(#[from] api::Error),
}

impl Decision {
    /// Returns the metric's `result` label, which is also stored.
    pub fn label(&self) -> &'static str {
        use EvictionError::*;
        match self {
            Self::Evicted => "evicted",
            Self::DryRun => "dry_run",
            Self::NotEvicted(HeldByBudget(_) | RefusedForBudget(_)) => "disruption_budget",
            Self::NotEvicted(Refused(Refusal::Limit(_))) => "limit",
            Self::NotEvicted(Refused(Refusal::OwnerLimit { .. } | Refusal::OwnerBackoff { .. })) => "owner_backoff",
            Self::NotEvicted(NotAccepted(_) | SeveralBudgets(_) | TooManyConflicts | Api(_)) => ERROR,
        }
    }

    /// Whether something has gone wrong, rather than a budget or a safeguard doing its job.
    pub fn is_error(&self) -> bool {
        self.label() == ERROR
    }

    /// Whether the API server is out of reach or overloaded, so that more requests would only add to that.
    pub fn ends_cycle(&self) -> bool {
        match self {
            Self::NotEvicted(EvictionError::Api(error)) => error.code().is_none() || error.is_too_many_requests(),
            Self::NotEvicted(EvictionError::TooManyConflicts) => true,
            Self::NotEvicted(_) | Self::Evicted | Self::DryRun => false,
        }
    }

    /// `why` is what the strategy has against the pod.
    pub fn note(&self, strategy: StrategyName, why: &str) -> String {
        match self {
            Self::Evicted => format!("Evicted by {strategy}: {why}"),
            Self::DryRun => format!("Would be evicted by {strategy}: {why}; eviction.dry_run is on"),
            Self::NotEvicted(error) => format!("Not evicted by {strategy}, though {why}: {error}"),
        }
    }

    pub fn event(&self, pod: &Pod, node: &str, note: &str, now: Timestamp) -> Event {
        let (kind, reason) = match self {
            Self::Evicted => ("Normal", "Evicted"),
            Self::DryRun => ("Normal", "EvictionDryRun"),
            Self::NotEvicted(_) if self.is_error() => ("Warning", "EvictionFailed"),
            Self::NotEvicted(_) => ("Warning", "EvictionBlocked"),
        };
        Event {
            metadata: ObjectMeta { generate_name: Some(format!("{}-", pod.name)), ..ObjectMeta::default() },
            event_time: Some(to_micro_time(now)),
            reporting_controller: Some("dacapo".to_owned()),
            reporting_instance: Some(node[..node.len().min(LONGEST_INSTANCE)].to_owned()),
            action: Some("Evict".to_owned()),
            reason: Some(reason.to_owned()),
            type_: Some(kind.to_owned()),
            regarding: Some(ObjectReference {
                api_version: Some(v1::Pod::API_VERSION.to_owned()),
                kind: Some(v1::Pod::KIND.to_owned()),
                namespace: Some(pod.namespace.clone()),
                name: Some(pod.name.clone()),
                uid: Some(pod.uid.clone()),
                ..ObjectReference::default()
            }),
            note: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].to_owned()),
            ..Event::default()
        }
    }
}
