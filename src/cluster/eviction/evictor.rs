//! The cycle that evicts this node's pods.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self, Node};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions};
use serde_json::Value;

use super::decision::{Decision, EvictionError};
use super::log::{Limit, Refusal};
use super::protection::{is_protected, is_protected_by_cluster};
use super::shared_log::SharedLog;
use super::strategy::{self, Match};
use crate::cluster::api::{Api, Error, path};
use crate::cluster::pods::Pod;
use crate::cluster::pods::pod_table::{PodCounts, PodTable};
use crate::spec::words::Word;
use crate::spec::{self, EvictionPolicy, Strategy};

pub struct Evictor {
    api: Api,
    node: String,
    table: Arc<PodTable>,
    policy: EvictionPolicy,
    settings: spec::Eviction,
    log: SharedLog,
    evicted_in_cycle: u32,
}

/// A pod that a strategy would evict, as the watch last saw it. The most urgent sort last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    urgency: i64,
    uid: String,
    path: String,
}

impl Evictor {
    pub fn new(api: Api, node: String, table: Arc<PodTable>, policy: EvictionPolicy, settings: spec::Eviction) -> Self {
        let log = SharedLog::new(api.clone(), &settings);
        Self { api, node, table, policy, settings, log, evicted_in_cycle: 0 }
    }

    pub async fn run(mut self) {
        while !self.table.is_synced() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        loop {
            if let Err(error) = self.cycle().await {
                tracing::warn!("cannot look for pods to evict: {error}");
            }
            tokio::time::sleep(self.settings.interval).await;
        }
    }

    async fn cycle(&mut self) -> Result<(), Error> {
        self.evicted_in_cycle = 0;
        self.log.begin_cycle();
        if !self.policy_selects_this_node().await? {
            return Ok(());
        }
        let mut decided = BTreeSet::new();
        for strategy in self.policy.strategies.clone() {
            for Candidate { uid, path, .. } in self.candidates(&strategy).into_iter().rev() {
                // The watch may be behind, so the pod is matched again as it is now.
                let Some(json) = self.api.get_optional::<Value>(&path).await? else { continue };
                let pod = Pod::new(&json);
                let Some(Match { why, .. }) = self.match_pod(&strategy, &pod, &self.table.counts(&pod)) else {
                    continue;
                };
                if is_protected_by_cluster(&self.api, &self.node, &strategy.evictor, &pod, &json).await?
                    || !decided.insert(uid)
                {
                    continue;
                }
                let decision = self.evict(&pod).await.unwrap_or_else(|error| Some(Decision::NotEvicted(error)));
                if let Some(decision) = decision {
                    self.record(&pod, &strategy, &decision, &why).await;
                }
            }
        }
        Ok(())
    }

    async fn policy_selects_this_node(&self) -> Result<bool, Error> {
        if self.policy.nodes.is_empty() {
            return Ok(true);
        }
        let node: Node = self.api.get(&path::object::<Node>(&self.node)).await?;
        Ok(self.policy.nodes.selects(&node.metadata.labels.unwrap_or_default()))
    }

    fn candidates(&self, strategy: &Strategy) -> Vec<Candidate> {
        let mut candidates = self.table.pods(|pod, counts| {
            let Match { urgency, .. } = self.match_pod(strategy, pod, counts)?;
            let path = path::object_in::<v1::Pod>(&pod.namespace, &pod.name);
            Some(Candidate { urgency, uid: pod.uid.clone(), path })
        });
        candidates.sort();
        candidates
    }

    fn match_pod(&self, strategy: &Strategy, pod: &Pod, counts: &PodCounts) -> Option<Match> {
        let now = Timestamp::now();
        strategy::match_pod(strategy, pod, counts, &self.settings, now)
            .filter(|_| !is_protected(&strategy.evictor, pod, now))
    }

    /// Returns `None` if the pod has gone meanwhile.
    async fn evict(&mut self, pod: &Pod) -> Result<Option<Decision>, EvictionError> {
        if self.policy.per_node.is_some_and(|limit| self.evicted_in_cycle >= limit) {
            return Err(Refusal::Limit(Limit::PerNode).into());
        }
        let before = self.log.update(|log| log.enter(pod, &self.policy, &self.settings, Timestamp::now())).await?;
        self.evicted_in_cycle += 1;
        if self.settings.dry_run {
            return Ok(Some(Decision::DryRun));
        }

        let Err(error) = self.api.create(&path::eviction(&pod.namespace, &pod.name), &self.eviction_of(pod)).await
        else {
            return Ok(Some(Decision::Evicted));
        };
        // With no clear refusal the eviction may have happened, and stays counted.
        if error.code().is_some_and(|code| code <= 500) {
            self.evicted_in_cycle -= 1;
            let take_back = self.log.update(|log| {
                log.take_back(pod, before.clone());
                Ok(())
            });
            take_back.await?;
        }
        if error.is_not_found() || error.is_conflict() {
            Ok(None)
        } else if error.is_too_many_requests() {
            Err(EvictionError::DisruptionBudget(error))
        } else {
            Err(error.into())
        }
    }

    fn eviction_of(&self, pod: &Pod) -> Eviction {
        Eviction {
            metadata: ObjectMeta {
                name: Some(pod.name.clone()),
                namespace: Some(pod.namespace.clone()),
                ..ObjectMeta::default()
            },
            delete_options: Some(DeleteOptions {
                preconditions: Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None }),
                grace_period_seconds: self.policy.grace_seconds.map(i64::from),
                ..DeleteOptions::default()
            }),
        }
    }

    /// Counts a decision, logs it and makes an Event of it, unless it repeats the last one about this pod.
    async fn record(&self, pod: &Pod, strategy: &Strategy, decision: &Decision, why: &str) {
        if !self.table.count_decision(pod, strategy.name.as_str(), decision.label()) {
            return;
        }
        let note = decision.note(strategy.name, why);
        tracing::info!(pod = pod.key(), "{note}");
        let event = decision.event(pod, &self.node, &note, Timestamp::now());
        if let Err(error) = self.api.create(&path::all_in::<Event>(&pod.namespace), &event).await {
            tracing::warn!(pod = pod.key(), "cannot make an Event: {error}");
        }
    }
}
