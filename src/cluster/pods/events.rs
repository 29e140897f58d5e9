//! What the kubelet has said of a pod in its Events.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;

use crate::cluster::api::time::{from_micro_time, from_time};

/// The kubelet merges a pod's Events of one reason once they have had ten different messages.
const COMBINED: &str = "(combined from similar events): ";

/// One object stands for every repeat of a message, and has the times of only the first and the last.
#[derive(Clone, Debug)]
pub struct KubeletEvent {
    /// The name is empty if the Event is about the whole pod.
    pub container: String,
    pub reason: Reason,
    pub is_normal: bool,
    pub is_combined: bool,
    pub first: Timestamp,
    pub last: Timestamp,
    /// The kubelet counts a repeat before it decides to drop it, so the count is not how many got through.
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Started,
    LivenessFailed,
    StartupFailed,
    KilledForProbe,
    KilledForHook,
    /// The container was killed for no fault of its own, as when its image is changed.
    Stopped,
    Other,
}

impl KubeletEvent {
    /// Returns `None` for another component's Event, and for one with no time.
    pub fn new(event: Event) -> Option<Self> {
        let components = [event.source.and_then(|source| source.component), event.reporting_component];
        if !components.iter().flatten().all(|component| matches!(&**component, "" | "kubelet")) {
            return None;
        }
        let series = event.series.unwrap_or_default();
        let times = [
            event.first_timestamp.as_ref().map(from_time),
            event.last_timestamp.as_ref().map(from_time),
            event.event_time.as_ref().map(from_micro_time),
            series.last_observed_time.as_ref().map(from_micro_time),
        ];
        let whole_message = event.message.unwrap_or_default();
        let combined = whole_message.strip_prefix(COMBINED);
        let path = event.involved_object.field_path.unwrap_or_default();
        let in_path = path.split_once('{').and_then(|(_, rest)| rest.strip_suffix('}'));
        Some(Self {
            // A combined Event keeps the path of the container that it was first about, and takes each new message.
            container: combined.and_then(container_in).or(in_path).unwrap_or_default().to_owned(),
            reason: Reason::new(&event.reason.unwrap_or_default(), combined.unwrap_or(&whole_message)),
            is_normal: event.type_.as_deref() == Some("Normal"),
            is_combined: combined.is_some(),
            first: times.into_iter().flatten().min()?,
            last: times.into_iter().flatten().max()?,
            count: event.count.max(series.count).unwrap_or(1).max(1).unsigned_abs(),
        })
    }

    /// Returns when the message is known to have been said. The first time of a combined Event may be another message's.
    pub fn times(&self) -> impl Iterator<Item = Timestamp> {
        (!self.is_combined).then_some(self.first).into_iter().chain([self.last])
    }
}

impl Reason {
    fn new(reason: &str, message: &str) -> Self {
        match reason {
            "Started" => Self::Started,
            "Unhealthy" if message.starts_with("Liveness probe failed") => Self::LivenessFailed,
            "Unhealthy" if message.starts_with("Startup probe failed") => Self::StartupFailed,
            "Killing" if message.contains("failed liveness") || message.contains("failed startup") => {
                Self::KilledForProbe
            }
            "Killing" if message.contains("FailedPostStartHook") => Self::KilledForHook,
            "Killing" => Self::Stopped,
            // A kill always follows this Warning, which may get through when the Normal `Killing` does not.
            "FailedPostStartHook" => Self::KilledForHook,
            _ => Self::Other,
        }
    }
}

/// Returns the name in a message such as `Init container proxy failed liveness probe`.
fn container_in(message: &str) -> Option<&str> {
    let starts = ["Container ", "Init container ", "Stopping container ", "Started container "];
    starts.iter().find_map(|start| message.strip_prefix(start))?.split(' ').next()
}
