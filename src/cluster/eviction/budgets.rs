//! Telling from the PodDisruptionBudgets whether the API server would refuse an eviction, so as not to ask in vain.
//!
//! The rules are those of its `pods/eviction` handler, which still has the last word.

use std::collections::BTreeMap;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::Value;

use super::decision::EvictionError;
use crate::cluster::api::{Api, Error, path};
use crate::cluster::json::{parse, text};
use crate::cluster::pods::{Phase, Pod};
use crate::spec::Selector;

pub struct Budgets {
    api: Api,
    /// Each namespace is listed once in a cycle, and again after an eviction that concerned one of its budgets.
    by_namespace: BTreeMap<String, Vec<Budget>>,
    is_forbidden_in_cycle: bool,
    has_warned: bool,
}

struct Budget {
    name: String,
    selector: Selector,
    allows_disruption: bool,
    /// A pod that is not ready may go without spending the budget.
    allows_unready: bool,
}

impl Budgets {
    pub fn new(api: Api) -> Self {
        Self { api, by_namespace: BTreeMap::new(), is_forbidden_in_cycle: false, has_warned: false }
    }

    pub fn end_cycle(&mut self) {
        self.by_namespace.clear();
        self.is_forbidden_in_cycle = false;
    }

    /// The pod's eviction may have spent its budget, which then holds the next pod.
    pub fn forget_after_eviction(&mut self, pod: &Pod) {
        let is_covered = |budgets: &[Budget]| budgets.iter().any(|budget| budget.selector.selects(&pod.labels));
        self.by_namespace.retain(|namespace, budgets| *namespace != pod.namespace || !is_covered(budgets));
    }

    /// Returns whether the budgets, as they are now, explain why the API server has refused the pod's eviction.
    pub async fn explain_refusal(&mut self, pod: &Pod) -> bool {
        self.by_namespace.remove(&pod.namespace);
        matches!(self.check(pod).await, Err(EvictionError::HeldByBudget(_)))
    }

    /// Returns whether any budget selects the pod.
    pub async fn cover(&mut self, pod: &Pod) -> Result<bool, Error> {
        Ok(!self.of(pod).await?.is_empty())
    }

    pub async fn check(&mut self, pod: &Pod) -> Result<(), EvictionError> {
        if pod.is_finished() || pod.phase == Phase::Pending || self.is_forbidden_in_cycle {
            return Ok(());
        }
        match self.of(pod).await {
            Ok(budgets) => match budgets[..] {
                [] => Ok(()),
                [budget] if budget.allows(pod) => Ok(()),
                [budget] => Err(EvictionError::HeldByBudget(budget.name.clone())),
                _ => Err(EvictionError::SeveralBudgets(budgets.iter().map(|it| it.name.clone()).collect())),
            },
            // The role of an earlier release may not list budgets.
            Err(error) if error.code() == Some(403) => {
                self.is_forbidden_in_cycle = true;
                if !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!("cannot list disruption budgets, so a pod that one holds will go later: {error}");
                }
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn of(&mut self, pod: &Pod) -> Result<Vec<&Budget>, Error> {
        if !self.by_namespace.contains_key(&pod.namespace) {
            let path = path::all_in::<PodDisruptionBudget>(&pod.namespace);
            let budgets = self.api.list(&path, "", |json: Value| Budget::new(&json)).await?;
            self.by_namespace.insert(pod.namespace.clone(), budgets);
        }
        Ok(self.by_namespace[&pod.namespace].iter().filter(|budget| budget.selector.selects(&pod.labels)).collect())
    }
}

impl Budget {
    /// Returns `None` for a budget with no selector, which selects no pod.
    fn new(json: &Value) -> Option<Self> {
        let (metadata, spec) = (&json["metadata"], &json["spec"]);
        let status = |key: &str| parse::<i64>(&json["status"][key]);
        let is_current = status("observedGeneration") >= parse::<i64>(&metadata["generation"]);
        let is_met = status("desiredHealthy") > 0 && status("currentHealthy") >= status("desiredHealthy");
        Some(Self {
            name: text(&metadata["name"]),
            selector: parse::<Option<Selector>>(&spec["selector"])?,
            allows_disruption: is_current && status("disruptionsAllowed") > 0,
            allows_unready: is_met || spec["unhealthyPodEvictionPolicy"] == "AlwaysAllow",
        })
    }

    fn allows(&self, pod: &Pod) -> bool {
        self.allows_disruption || (self.allows_unready && pod.is_ready() != Some(true))
    }
}
