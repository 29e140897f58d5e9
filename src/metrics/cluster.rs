//! The metrics of this node's pods.

use std::collections::BTreeMap;

use super::encode::{Kind, Series, family, series};
use crate::policy::State;
use crate::policy::node_pods::{Cause, PodRow, PodSummary, Restarts, STATES};
use crate::spec::StrategyName;
use crate::spec::words::Word;

pub fn render(PodSummary { rows, decisions, is_synced }: &PodSummary, is_compact: bool, text: &mut String) {
    let decisions = with_first_holds(rows, decisions);
    let (restarts, states, decisions) = if is_compact {
        (compact_restarts(rows), compact_states(rows), compact_decisions(&decisions))
    } else {
        (all_restarts(rows), all_states(rows), all_decisions(&decisions))
    };
    family(text, "dacapo_pod_restarts_total", Kind::Counter, "Restarts of a pod's container, by cause.", restarts);
    family(
        text,
        "dacapo_pod_state",
        Kind::Gauge,
        "1 for the state that a pod's container is in, 0 for the others.",
        states,
    );
    family(
        text,
        "dacapo_pod_evictions_total",
        Kind::Counter,
        "Decisions about pods that a strategy would evict.",
        decisions,
    );
    let synced = is_synced.map(|is_synced| series(&[], is_synced.into()));
    family(text, "dacapo_pod_watch_healthy", Kind::Gauge, "0 while the watch on pods is down.", Vec::from_iter(synced));
}

fn all_restarts(rows: &[PodRow]) -> Vec<Series> {
    let of_row = |row| by_cause(row).map(move |(cause, count)| of_container(row, ("cause", cause.as_str()), count));
    rows.iter().flat_map(of_row).collect()
}

/// Crashes stay with their container and begin at 0, because an alert must see the first. The rest are summed by pod.
fn compact_restarts(rows: &[PodRow]) -> Vec<Series> {
    let mut crashes = Vec::new();
    let mut sums = BTreeMap::<[&str; 3], f64>::new();
    for row in rows {
        for (cause, count) in by_cause(row) {
            match cause {
                Cause::Crash => crashes.push(of_container(row, ("cause", cause.as_str()), count)),
                Cause::Lost | Cause::Unknown if count == 0.0 => {}
                Cause::Clean | Cause::Lost | Cause::Unknown => {
                    *sums.entry([&row.namespace, &row.pod, cause.as_str()]).or_default() += count;
                }
            }
        }
    }
    let of_pod = |([namespace, pod, cause], sum): ([&str; 3], f64)| {
        series(&[("namespace", namespace), ("pod", pod), ("cause", cause)], sum)
    };
    crashes.into_iter().chain(sums.into_iter().map(of_pod)).collect()
}

fn all_states(rows: &[PodRow]) -> Vec<Series> {
    let of_row =
        |row: &PodRow| STATES.map(|state| of_container(row, ("state", state.as_str()), (state == row.state).into()));
    rows.iter().flat_map(of_row).collect()
}

fn compact_states(rows: &[PodRow]) -> Vec<Series> {
    let not_running = rows.iter().filter(|row| row.state != State::Running);
    not_running.map(|row| of_container(row, ("state", row.state.as_str()), 1.0)).collect()
}

fn all_decisions(decisions: &BTreeMap<[&str; 3], u64>) -> Vec<Series> {
    let of_strategy = |([namespace, strategy, result], count): (&[&str; 3], &u64)| {
        series(&[("namespace", namespace), ("strategy", strategy), ("result", result)], *count as f64)
    };
    decisions.iter().map(of_strategy).collect()
}

fn compact_decisions(decisions: &BTreeMap<[&str; 3], u64>) -> Vec<Series> {
    let mut sums = BTreeMap::<_, u64>::new();
    for (&[namespace, _strategy, result], count) in decisions {
        *sums.entry([("namespace", namespace), ("result", result)]).or_default() += count;
    }
    sums.into_iter().map(|(labels, sum)| series(&labels, sum as f64)).collect()
}

fn by_cause(row: &PodRow) -> impl Iterator<Item = (Cause, f64)> {
    let Restarts { clean, crash, lost, unknown } = row.restarts;
    Cause::ALL.iter().copied().zip([clean, crash, lost, unknown].map(f64::from))
}

fn of_container(row: &PodRow, label: (&str, &str), value: f64) -> Series {
    series(&[("namespace", &row.namespace), ("pod", &row.pod), ("container", &row.container), label], value)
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
