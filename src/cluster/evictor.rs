//! The cycle that evicts this node's pods.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{Api, Error, if_there};
use super::fit::fits;
use super::ledger::{Ledger, Refusal};
use super::pod::{Pod, parse, text};
use super::pod_table::{Counts, PodTable};
use super::strategy::{complaint, is_protected};
use crate::spec::words::{Word, words};
use crate::spec::{Eviction, EvictionPolicy, Protection, Selector, Strategy};

/// The Lease in whose annotation the ledger is kept.
const LEDGER: &str = "dacapo-evictions";
const LEDGER_KEY: &str = "dacapo/ledger";
const MOST_CONFLICTS: usize = 10;

words! {
    pub enum Decision {
        Evicted = "evicted",
        DryRun = "dry_run",
        Budget = "disruption_budget",
        Limit = "limit",
        Owner = "owner_backoff",
        Error = "error",
    }
}

pub struct Evictor {
    api: Api,
    node: String,
    board: Arc<PodTable>,
    policy: EvictionPolicy,
    settings: Eviction,
    /// In this cycle.
    evicted: Vec<String>,
    /// A dry run's copy, for this cycle.
    pretended: Option<Ledger>,
}

impl Evictor {
    pub fn new(api: Api, node: String, board: Arc<PodTable>, policy: EvictionPolicy, settings: Eviction) -> Self {
        Self { api, node, board, policy, settings, evicted: Vec::new(), pretended: None }
    }

    pub async fn run(mut self) {
        while !self.board.is_synced() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        loop {
            if let Err(error) = self.cycle().await {
                tracing::warn!("cannot look for pods to evict: {error}");
            }
            tokio::time::sleep(self.settings.interval).await;
        }
    }

    fn judge(&self, strategy: &Strategy, pod: &Pod, counts: &Counts) -> Option<(i64, String)> {
        let now = Timestamp::now();
        complaint(strategy, pod, counts, self.settings.count_clean, now)
            .filter(|_| !is_protected(&strategy.evictor, pod, now))
    }

    async fn cycle(&mut self) -> Result<(), Error> {
        (self.evicted, self.pretended) = (Vec::new(), None);
        if !self.policy.nodes.is_empty()
            && !self.policy.nodes.selects(&self.labels(&format!("/api/v1/nodes/{}", self.node)).await?)
        {
            return Ok(());
        }
        let mut seen = std::collections::BTreeSet::new();
        for strategy in self.policy.strategies.clone() {
            let mut suspects = self
                .board
                .pods(|pod, counts| Some((self.judge(&strategy, pod, counts)?.0, pod.uid.clone(), pod.path())));
            suspects.sort();
            for (_, uid, path) in suspects.into_iter().rev() {
                // The watch may be behind, so it is judged again as it is now.
                let Some(json) = if_there(self.api.get(&path).await)? else { continue };
                let pod = Pod::new(&json);
                let Some((_, why)) = self.judge(&strategy, &pod, &self.board.counts(&pod)) else { continue };
                if self.is_protected_by_others(&strategy, &pod, &json).await? || !seen.insert(uid) {
                    continue;
                }
                let decided = self.evict(&pod).await.unwrap_or_else(|error| Some((Decision::Error, error.message)));
                if let Some((decision, detail)) = decided {
                    self.record(&pod, &strategy, decision, &why, &detail).await;
                }
            }
        }
        Ok(())
    }

    async fn labels(&self, path: &str) -> Result<crate::spec::Labels, Error> {
        Ok(parse(&self.api.get(path).await?["metadata"]["labels"]))
    }

    async fn is_protected_by_others(
        &self,
        Strategy { evictor, .. }: &Strategy,
        pod: &Pod,
        json: &Value,
    ) -> Result<bool, Error> {
        let (api, namespace) = (&self.api, format!("namespaces/{}", pod.namespace));
        if let Some(nodes) = &evictor.node_fit {
            let is_home = |node: Value| {
                (node["metadata"]["name"] != *self.node
                    && nodes.selects(&parse(&node["metadata"]["labels"]))
                    && fits(json, &node))
                .then_some(())
            };
            if api.list("/api/v1/nodes", "", is_home).await?.is_empty() {
                return Ok(true);
            }
        }
        if !evictor.namespace_labels.is_empty()
            && !evictor.namespace_labels.selects(&self.labels(&format!("/api/v1/{namespace}")).await?)
        {
            return Ok(true);
        }
        if pod.allows_eviction {
            return Ok(false);
        }
        if let Some(class) =
            evictor.priority_class.as_ref().filter(|_| evictor.protections.contains(&Protection::SystemCriticalPods))
            && pod.priority
                >= parse(&api.get(&format!("/apis/scheduling.k8s.io/v1/priorityclasses/{class}")).await?["value"])
        {
            return Ok(true);
        }
        if let Some(owner) = pod.owners.first().filter(|_| evictor.min_replicas > 1) {
            let is_sibling = |other: Value| Pod::new(&other).owners.iter().any(|it| it.uid == owner.uid).then_some(());
            if api.list(&format!("/api/v1/{namespace}/pods"), "", is_sibling).await?.len()
                < evictor.min_replicas as usize
            {
                return Ok(true);
            }
        }
        let covers =
            |budget: Value| parse::<Option<Selector>>(&budget["spec"]["selector"]).filter(|it| it.selects(&pod.labels));
        Ok(evictor.protections.contains(&Protection::PodsWithoutPDB)
            && api.list(&format!("/apis/policy/v1/{namespace}/poddisruptionbudgets"), "", covers).await?.is_empty())
    }

    /// `None` if the pod has gone meanwhile.
    async fn evict(&mut self, pod: &Pod) -> Result<Option<(Decision, String)>, Error> {
        if self.policy.per_node.is_some_and(|limit| self.evicted.len() >= limit as usize) {
            return Ok(Some((Decision::Limit, "maxNoOfPodsToEvictPerNode has been reached".to_owned())));
        }
        let (policy, settings) = (self.policy.clone(), self.settings.clone());
        let before = match self.amend(|ledger| ledger.enter(pod, &policy, &settings, Timestamp::now())).await? {
            Ok(before) => before,
            Err(Refusal::Limit(why)) => return Ok(Some((Decision::Limit, why))),
            Err(Refusal::Owner(why)) => return Ok(Some((Decision::Owner, why))),
        };
        self.evicted.push(pod.uid.clone());
        if settings.dry_run {
            return Ok(Some((Decision::DryRun, "eviction.dry_run is on".to_owned())));
        }

        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": pod.name, "namespace": pod.namespace },
            "deleteOptions": { "preconditions": { "uid": pod.uid }, "gracePeriodSeconds": policy.grace_seconds },
        });
        let Err(error) = self.api.call("POST", &format!("{}/eviction", pod.path()), Some(&eviction)).await else {
            return Ok(Some((Decision::Evicted, String::new())));
        };
        // With no clear refusal it may have happened, and stays counted.
        if error.code.is_some_and(|code| code <= 500) {
            self.evicted.pop();
            let _ = self
                .amend(|ledger| {
                    ledger.strike_out(pod, before.clone());
                    Ok(())
                })
                .await?;
        }
        match error.code {
            Some(404 | 409) => Ok(None),
            Some(429) => Ok(Some((Decision::Budget, error.message))),
            _ => Err(error),
        }
    }

    /// Changes the ledger, unless `change` refuses to.
    async fn amend<T>(
        &mut self,
        change: impl Fn(&mut Ledger) -> Result<T, Refusal>,
    ) -> Result<Result<T, Refusal>, Error> {
        if let Some(ledger) = &mut self.pretended {
            return Ok(change(ledger));
        }
        let path = self.api.lease_path(Some(LEDGER)).await?;
        for _ in 0..MOST_CONFLICTS {
            let found = if_there(self.api.get(&path).await)?;
            let mut lease = found.clone().unwrap_or_else(|| json!({ "metadata": { "name": LEDGER } }));
            let mut ledger =
                serde_json::from_str(&text(&lease["metadata"]["annotations"][LEDGER_KEY])).unwrap_or_default();
            let result = change(&mut ledger);
            if self.settings.dry_run || result.is_err() {
                self.pretended = self.settings.dry_run.then_some(ledger);
                return Ok(result);
            }
            lease["metadata"]["annotations"][LEDGER_KEY] = json!(json!(ledger).to_string());
            let written = match found {
                Some(_) => self.api.call("PUT", &path, Some(&lease)).await,
                None => self.api.call("POST", &self.api.lease_path(None).await?, Some(&lease)).await,
            };
            if !written.as_ref().is_err_and(Error::is_conflict) {
                return written.map(|_| result);
            }
        }
        Err(Error::new("other agents keep changing the ledger of evictions"))
    }

    async fn record(&self, pod: &Pod, strategy: &Strategy, decision: Decision, why: &str, detail: &str) {
        if !self.board.decide(pod, strategy.name.as_str(), decision.as_str()) {
            return;
        }
        let (reason, note) = match decision {
            Decision::Evicted => ("Evicted", format!("Evicted by {}: {why}", strategy.name)),
            Decision::DryRun => ("EvictionDryRun", format!("Would be evicted by {}: {why}; {detail}", strategy.name)),
            Decision::Budget | Decision::Limit | Decision::Owner => {
                ("EvictionBlocked", format!("Not evicted by {}, though {why}: {detail}", strategy.name))
            }
            Decision::Error => ("EvictionFailed", format!("Not evicted by {}, though {why}: {detail}", strategy.name)),
        };
        tracing::info!(pod = pod.key(), "{note}");
        let event = json!({
            "metadata": { "generateName": format!("{}-", pod.name) },
            "eventTime": format!("{:.6}", Timestamp::now()),
            "reportingController": "dacapo",
            "reportingInstance": self.node[..self.node.len().min(128)],
            "action": "Evict",
            "reason": reason,
            "type": if matches!(decision, Decision::Evicted | Decision::DryRun) { "Normal" } else { "Warning" },
            "regarding": { "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid },
            "note": note[..note.floor_char_boundary(1000)],
        });
        if let Err(error) = self
            .api
            .call("POST", &format!("/apis/events.k8s.io/v1/namespaces/{}/events", pod.namespace), Some(&event))
            .await
        {
            tracing::warn!(pod = pod.key(), "cannot make an Event: {error}");
        }
    }
}
