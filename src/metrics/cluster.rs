//! The metrics of this node's pods.

use std::collections::BTreeMap;

use prometheus::proto::MetricType::{COUNTER, GAUGE};

use super::encode::{family, series};
use crate::policy::node_pods::{Cause, PodRow, PodSummary, Restarts, STATES};
use crate::spec::StrategyName;
use crate::spec::words::Word;

pub fn render(PodSummary { rows, decisions, is_synced }: &PodSummary, text: &mut String) {
    let of_container = |row: &PodRow, label, value| {
        series(&[("namespace", &row.namespace), ("pod", &row.pod), ("container", &row.container), label], value)
    };
    let restarts = rows.iter().flat_map(|row| {
        let Restarts { clean, crash, lost, unknown } = row.restarts;
        Cause::ALL
            .iter()
            .zip([clean, crash, lost, unknown])
            .map(move |(cause, count)| of_container(row, ("cause", cause.as_str()), count.into()))
    });
    family(text, "dacapo_pod_restarts_total", COUNTER, "Restarts of a pod's container, by cause.", restarts.collect());
    let states = rows
        .iter()
        .flat_map(|row| STATES.map(|state| of_container(row, ("state", state.as_str()), (state == row.state).into())));
    family(
        text,
        "dacapo_pod_state",
        GAUGE,
        "1 for the state that a pod's container is in, 0 for the others.",
        states.collect(),
    );
    let decisions = with_first_holds(rows, decisions);
    let decisions = decisions.iter().map(|([namespace, strategy, result], count)| {
        series(&[("namespace", namespace), ("strategy", strategy), ("result", result)], *count as f64)
    });
    family(
        text,
        "dacapo_pod_evictions_total",
        COUNTER,
        "Decisions about pods that a strategy would evict.",
        decisions.collect(),
    );
    let synced = is_synced.map(|is_synced| series(&[], is_synced.into()));
    family(text, "dacapo_pod_watch_healthy", GAUGE, "0 while the watch on pods is down.", Vec::from_iter(synced));
}

/// Prometheus sees no increase in a series that begins at 1, so held and failed evictions begin at 0 wherever there is a pod.
fn with_first_holds<'a>(rows: &'a [PodRow], decisions: &'a [([String; 3], u64)]) -> BTreeMap<[&'a str; 3], u64> {
    let zeros = rows.iter().flat_map(|row| {
        StrategyName::ALL.iter().flat_map(move |strategy| {
            ["owner_backoff", "error"].map(|result| ([&*row.namespace, strategy.as_str(), result], 0))
        })
    });
    let mut counts = BTreeMap::from_iter(zeros);
    counts.extend(decisions.iter().map(|(labels, count)| (labels.each_ref().map(String::as_str), *count)));
    counts
}
