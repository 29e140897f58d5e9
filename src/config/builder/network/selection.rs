//! Finding the pods that a Service's selector matches.

use std::collections::BTreeMap;

use super::pod::NetworkPod;
use crate::config::builder::service::PodMetadata;
use crate::config::syntax::budget::{LOOKUP, STRING};
use crate::config::syntax::report::{Place, Report};

const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";

type Pods<'a> = Vec<&'a NetworkPod<'a>>;

/// The pods of the manifests, by their labels.
#[derive(Default)]
pub struct Labels<'a> {
    /// The key is a namespace, a label's key and its value.
    labelled: BTreeMap<[&'a str; 3], Pods<'a>>,
    /// The key is a namespace, `POD_NAME` and a StatefulSet's name; or a namespace, `POD_INDEX` and nothing.
    stateful: BTreeMap<[&'a str; 3], Pods<'a>>,
}

impl<'a> Labels<'a> {
    pub fn new(pods: &'a [NetworkPod<'a>]) -> Self {
        let mut all = Self::default();
        for pod in pods {
            let Some(PodMetadata { name, namespace, labels, is_stateful, .. }) = pod.metadata else { continue };
            for (key, value) in labels.iter().filter(|(key, _)| !(*is_stateful && is_per_replica(key))) {
                all.labelled.entry([namespace, key, value]).or_default().push(pod);
            }
            if *is_stateful {
                all.stateful.entry([namespace, POD_NAME, name]).or_default().push(pod);
                all.stateful.entry([namespace, POD_INDEX, ""]).or_default().push(pod);
            }
        }
        all
    }

    /// Returns each pod that has all of the selector's labels, with its replica's index. An empty selector matches none.
    pub fn select(
        &self,
        namespace: &str,
        selector: &BTreeMap<String, String>,
        at: &Place,
        report: &Report,
    ) -> Option<Vec<(&'a NetworkPod<'a>, Option<u32>)>> {
        let lists = selector.iter().map(|(key, value)| {
            let of_set = if key == POD_NAME { value.rsplit_once('-').map_or("", |(name, _)| name) } else { "" };
            [self.labelled.get(&[namespace, key, value]), self.stateful.get(&[namespace, key, of_set])]
        });
        // Only the pods that have the selector's rarest label are looked at.
        let rarest = lists.min_by_key(|lists| lists.iter().flatten().map(|pods| pods.len()).sum::<usize>());
        let price: usize = selector.iter().map(|(key, value)| LOOKUP + (key.len() + value.len()) / STRING).sum();
        let mut selected = Vec::new();
        for &pod in rarest.into_iter().flatten().flatten().flatten() {
            report.charge(price, Some(at))?;
            let indexes = matching_indexes(pod, selector).unwrap_or_default();
            selected.extend(indexes.map(|index| (pod, pod.replicas.and(Some(index)))));
        }
        Some(selected)
    }
}

fn is_per_replica(key: &str) -> bool {
    [POD_NAME, POD_INDEX].contains(&key)
}

fn matching_indexes(pod: &NetworkPod<'_>, selector: &BTreeMap<String, String>) -> Option<std::ops::Range<u32>> {
    let metadata = pod.metadata?;
    let mut indexes = 0..pod.replicas.unwrap_or(1);
    for (key, value) in selector {
        if metadata.is_stateful && is_per_replica(key) {
            let digits = if key == POD_NAME { value.strip_prefix(&metadata.name)?.strip_prefix('-')? } else { value };
            let index = digits.parse().ok().filter(|it: &u32| indexes.contains(it) && it.to_string() == digits)?;
            indexes = index..index + 1;
        } else if metadata.labels.get(key) != Some(value) {
            return None;
        }
    }
    Some(indexes)
}
