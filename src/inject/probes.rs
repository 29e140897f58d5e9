//! Whether a container's liveness probe will bear with the time between two runs.

use std::time::Duration;

use super::documents::Node;
use crate::spec::ProcessSpec;

/// The kubelet allows for a slow start only when the container starts, and so only in the first run.
pub fn warning(container: &Node, process: &ProcessSpec) -> Option<String> {
    let liveness = Some(container.get("livenessProbe")).filter(|probe| !probe.is_null()).map(Timing::of)?;
    let startup = Some(container.get("startupProbe")).filter(|probe| !probe.is_null()).map(Timing::of);
    let start = startup.map_or(0, |it| it.delay + it.period * it.failures).max(liveness.delay);
    let pace = &process.pace;
    let gap = pace.min_period.max(pace.max_period.unwrap_or(Duration::ZERO)).max(pace.delay);
    let needed = start + gap.as_millis().div_ceil(1000) as u64;
    // The first failure may come at once, so only the periods between failures are certain.
    let borne = liveness.period * (liveness.failures - 1);
    (needed > borne).then(|| {
        format!(
            "may be killed between two runs: its livenessProbe bears {borne}s of failures, and the wait and the next \
            start may take {needed}s; a failureThreshold of {} covers that",
            needed.div_ceil(liveness.period) + 1
        )
    })
}

/// The times are in seconds.
struct Timing {
    delay: u64,
    period: u64,
    failures: u64,
}

impl Timing {
    fn of(probe: &Node) -> Self {
        // The API server takes 0 to mean the default, and has 32 bits for each.
        let number = |key, default| {
            probe.get(key).integer().filter(|it| (1..=i32::MAX.into()).contains(it)).map_or(default, i64::unsigned_abs)
        };
        Self {
            delay: number("initialDelaySeconds", 0),
            period: number("periodSeconds", 10),
            failures: number("failureThreshold", 3),
        }
    }
}
