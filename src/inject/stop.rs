//! Having a wrapped command stopped as it was before: by the same signal, and with as much time.

use std::time::Duration;

use serde_json::json;

use super::command::ImageConfig;
use super::documents::Node;
use super::options::Options;
use crate::spec::{Signal, StopSpec, duration};

pub const GRACE_KEY: &str = "terminationGracePeriodSeconds";
const DEFAULT_POD_GRACE: Duration = Duration::from_secs(30);
/// dacapo has this long, after its own `stop.grace`, to kill what is left and exit.
const MARGIN: Duration = Duration::from_secs(10);

/// The runtime sends this signal, which dacapo would pass on and not stop for. It would then start the command again.
pub struct UnheededSignal(pub String);

pub struct Stop {
    /// The flags of `run` that are needed.
    pub flags: Vec<String>,
    /// The least grace that the pod needs.
    pub pod_grace: Duration,
}

pub fn pod_grace(pod: &Node) -> Duration {
    seconds(pod.get(GRACE_KEY)).unwrap_or(DEFAULT_POD_GRACE)
}

pub fn arrange(
    container: &mut Node,
    image: &ImageConfig,
    pod_grace: Duration,
    options: &Options,
) -> Result<Stop, UnheededSignal> {
    let mut flags = Vec::new();
    let mut set = |key: &str, value: &str| flags.extend(["--set".to_owned(), format!("{key}={value}")]);
    if let Some(signal) = take_signal(container, image)?.filter(|_| options.process.stop.defers_to_image) {
        set("stop.signal", &signal);
    }

    let sets_grace = options.sets("stop.grace") || options.process.stop.grace != StopSpec::default().grace;
    // The pod's grace runs during `preStop`, and dacapo's only after it.
    let pre_stop = seconds(container.at("lifecycle.preStop.sleep.seconds")).unwrap_or_default();
    let grace = if sets_grace { options.process.stop.grace } else { pod_grace.saturating_sub(pre_stop) };
    // A probe may have a grace of its own, which dacapo must not cut short.
    let of_probes = ["livenessProbe", "startupProbe"].map(|probe| seconds(container.get(probe).get(GRACE_KEY)));
    let longest = of_probes.into_iter().flatten().fold(grace, Duration::max);
    if !sets_grace && !longest.is_zero() && longest != StopSpec::default().grace {
        set("stop.grace", &format!("{}s", longest.as_secs()));
    }
    Ok(Stop { flags, pod_grace: if grace.is_zero() { Duration::ZERO } else { pre_stop + grace + MARGIN } })
}

/// Returns the signal that the command expects, unless that is TERM, and has the runtime send one that dacapo heeds.
fn take_signal(container: &mut Node, image: &ImageConfig) -> Result<Option<String>, UnheededSignal> {
    let of_container = container.at("lifecycle.stopSignal").text().map(str::to_owned);
    let Some(name) = of_container.as_ref().or(image.stop_signal.as_ref()) else { return Ok(None) };
    match (Signal::parse(name), container.get_mut("lifecycle").filter(|_| of_container.is_some())) {
        (Ok(Signal::TERM | Signal::KILL), _) => Ok(None),
        (Ok(_), Some(lifecycle)) => {
            lifecycle.set("stopSignal", json!("SIGTERM"));
            Ok(Some(name.clone()))
        }
        (Ok(Signal(libc::SIGINT | libc::SIGQUIT)), None) => Ok(Some(name.clone())),
        _ => Err(UnheededSignal(name.clone())),
    }
}

fn seconds(node: &Node) -> Option<Duration> {
    Some(Duration::from_secs(node.integer()?.max(0).unsigned_abs()).min(duration::LONGEST))
}
