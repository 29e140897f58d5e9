//! The cycle that evicts this node's pods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self, Node};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions};
use serde_json::Value;

use super::budgets::Budgets;
use super::decision::{Decision, EvictionError};
use super::log::{Limit, Proposal, Refusal};
use super::protection::{cluster_protection, own_protection};
use super::retries::Retries;
use super::shared_log::SharedLog;
use super::strategy::{self, Match};
use crate::cluster::api::{Api, Error, path};
use crate::cluster::pods::Pod;
use crate::cluster::pods::pod_table::{PodCounts, PodTable};
use crate::spec::words::Word;
use crate::spec::{self, EvictionPolicy, Strategy};

/// The API server gives this cause with a budget's 429, and none with that of its own overload.
const BUDGET_CAUSE: &str = "DisruptionBudget";

pub struct Evictor {
    api: Api,
    node: String,
    table: Arc<PodTable>,
    policy: EvictionPolicy,
    settings: spec::Eviction,
    log: SharedLog,
    budgets: Budgets,
    retries: Retries,
    evicted_in_cycle: u32,
    /// The node is read once in a cycle, and only if there is a pod to evict.
    is_node_selected: Option<bool>,
}

/// What comes of a strategy's match with a pod.
enum Outcome {
    /// The pod has gone, or no longer matches.
    Passed,
    Protected(&'static str),
    Decided(Decision),
}

impl Evictor {
    pub fn new(api: Api, node: String, table: Arc<PodTable>, policy: EvictionPolicy, settings: spec::Eviction) -> Self {
        let (log, budgets) = (SharedLog::new(api.clone(), settings.clone()), Budgets::new(api.clone()));
        let retries = Retries::default();
        Self { api, node, table, policy, settings, log, budgets, retries, evicted_in_cycle: 0, is_node_selected: None }
    }

    pub async fn run(mut self) {
        while !self.table.is_synced() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        loop {
            self.cycle().await;
            tokio::time::sleep(self.settings.interval).await;
        }
    }

    async fn cycle(&mut self) {
        (self.evicted_in_cycle, self.is_node_selected) = (0, None);
        self.retries.begin_cycle();
        let (mut decided, mut protections) = (BTreeSet::new(), BTreeMap::new());
        'cycle: for strategy in self.policy.strategies.clone() {
            for (pod, found) in self.candidates(&strategy) {
                if decided.contains(&pod.uid) || self.retries.is_waiting(&pod.uid) {
                    continue;
                }
                let outcome = self.consider(&strategy, &pod, &found).await;
                match outcome.unwrap_or_else(|error| Outcome::Decided(Decision::NotEvicted(error))) {
                    Outcome::Passed => {}
                    Outcome::Protected(why) => _ = protections.insert(pod.uid, why.to_owned()),
                    Outcome::Decided(decision) => {
                        self.record(&pod, &strategy, &decision, &found.why).await;
                        protections.remove(&pod.uid);
                        decided.insert(pod.uid);
                        if decision.ends_cycle() {
                            break 'cycle;
                        }
                    }
                }
            }
        }
        self.table.set_protections(protections);
        self.log.end_cycle();
        self.budgets.end_cycle();
    }

    /// Returns the pods that a strategy matches as the watch last saw them, with the most urgent first.
    fn candidates(&self, strategy: &Strategy) -> Vec<(Pod, Match)> {
        let mut candidates =
            self.table.pods(|pod, counts| self.match_pod(strategy, pod, counts).map(|found| (pod.clone(), found)));
        candidates.sort_by_key(|(_, found)| std::cmp::Reverse(found.urgency));
        candidates
    }

    fn match_pod(&self, strategy: &Strategy, pod: &Pod, counts: &PodCounts) -> Option<Match> {
        strategy::match_pod(strategy, pod, counts, &self.settings, Timestamp::now()).filter(|_| !pod.is_deleted)
    }

    async fn consider(&mut self, strategy: &Strategy, watched: &Pod, found: &Match) -> Result<Outcome, EvictionError> {
        if let Some(why) = own_protection(&strategy.evictor, watched, Timestamp::now()) {
            return Ok(Outcome::Protected(why));
        }
        if !self.policy_selects_this_node().await? {
            return Ok(Outcome::Protected("the policy does not select this node (nodeSelector)"));
        }
        // A pod that is held as it was before needs no request of its own.
        if let Some(last) = self.table.counts(watched).decision
            && let Err(hold) = self.check(watched, found).await.map_err(Decision::NotEvicted)
            && (hold.label() == last || hold.ends_cycle())
        {
            return Ok(Outcome::Decided(hold));
        }

        // The watch may be behind, so the pod is matched again as it is now.
        let path = path::object_in::<v1::Pod>(&watched.namespace, &watched.name);
        let Some(json) = self.api.get_optional::<Value>(&path).await? else { return Ok(Outcome::Passed) };
        let pod = Pod::new(&json);
        let found = self.match_pod(strategy, &pod, &self.table.counts(&pod));
        let Some(found) = found.filter(|_| pod.uid == watched.uid) else { return Ok(Outcome::Passed) };
        let protection = match own_protection(&strategy.evictor, &pod, Timestamp::now()) {
            None => {
                cluster_protection(&self.api, &mut self.budgets, &self.node, &strategy.evictor, &pod, &json).await?
            }
            own => own,
        };
        if let Some(why) = protection {
            return Ok(Outcome::Protected(why));
        }
        self.check(&pod, &found).await?;
        self.evict(&pod, &found).await
    }

    async fn policy_selects_this_node(&mut self) -> Result<bool, Error> {
        if self.is_node_selected.is_none() && !self.policy.nodes.is_empty() {
            let node: Node = self.api.get(&path::object::<Node>(&self.node)).await?;
            self.is_node_selected = Some(self.policy.nodes.selects(&node.metadata.labels.unwrap_or_default()));
        }
        Ok(self.is_node_selected.unwrap_or(true))
    }

    /// Finds whatever would hold an eviction, by reading only.
    async fn check(&mut self, pod: &Pod, found: &Match) -> Result<(), EvictionError> {
        if !self.settings.dry_run {
            self.budgets.check(pod).await?;
        }
        if self.policy.per_node.is_some_and(|limit| self.evicted_in_cycle >= limit) {
            return Err(Refusal::Limit(Limit::PerNode).into());
        }
        let proposal = Proposal { pod, node: &self.node, is_fault: found.is_fault };
        self.log.read().await?.check(proposal, &self.policy, &self.settings, Timestamp::now())?;
        Ok(())
    }

    async fn evict(&mut self, pod: &Pod, found: &Match) -> Result<Outcome, EvictionError> {
        let proposal = Proposal { pod, node: &self.node, is_fault: found.is_fault };
        let counted =
            self.log.update(|log| log.enter(proposal, &self.policy, &self.settings, Timestamp::now())).await?;
        self.evicted_in_cycle += 1;
        if self.settings.dry_run {
            return Ok(Outcome::Decided(Decision::DryRun));
        }

        let Err(error) = self.api.create(&path::eviction(&pod.namespace, &pod.name), &self.eviction_of(pod)).await
        else {
            self.budgets.forget_after_eviction(pod);
            return Ok(Outcome::Decided(Decision::Evicted));
        };
        // Another agent may have spent the budget first. Reading it then tells when to ask again.
        if !(error.has_cause(BUDGET_CAUSE) && self.budgets.explain_refusal(pod).await) {
            self.retries.put_off(&pod.uid);
        }
        // With no clear refusal the eviction may have happened, and stays counted.
        if error.code().is_some_and(|code| code <= 500) {
            self.evicted_in_cycle -= 1;
            let take_back = self.log.update(|log| {
                log.take_back(pod, counted.as_ref());
                Ok(())
            });
            take_back.await?;
        }
        if error.is_not_found() || error.is_conflict() {
            Ok(Outcome::Passed)
        } else if error.has_cause(BUDGET_CAUSE) {
            Err(EvictionError::RefusedForBudget(error))
        } else {
            Err(EvictionError::NotAccepted(error))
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
        let is_repeat = self.table.counts(pod).decision.as_deref() == Some(decision.label());
        let note = decision.note(strategy.name, why);
        if decision.is_error() {
            // Each error is counted, so that its alert lasts as long as it does.
            tracing::warn!(pod = pod.key(), "{note}");
        } else if is_repeat {
            return;
        } else {
            tracing::info!(pod = pod.key(), "{note}");
        }
        self.table.count_decision(pod, strategy.name.as_str(), decision.label());
        if is_repeat {
            return;
        }
        let event = decision.event(pod, &self.node, &note, Timestamp::now());
        if let Err(error) = self.api.create(&path::all_in::<Event>(&pod.namespace), &event).await {
            tracing::warn!(pod = pod.key(), "cannot make an Event: {error}");
        }
    }
}

/// A reload may have turned eviction off, and then nothing is protected from it.
impl Drop for Evictor {
    fn drop(&mut self) {
        self.table.set_protections(BTreeMap::new());
    }
}
