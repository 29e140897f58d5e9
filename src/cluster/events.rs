//! What the kubelet has said of a pod in its Events.

use jiff::Timestamp;
use serde_json::Value;

use super::pod::{parse, text};

/// The kubelet merges a pod's Events of one reason once they have had ten different messages.
const COMBINED: &str = "(combined from similar events): ";

/// One object stands for every repeat of a message, and has the times of only the first and the last.
#[derive(Clone, Debug)]
pub struct Event {
    /// It is empty if the Event is about the whole pod.
    pub container: String,
    pub reason: Reason,
    pub is_normal: bool,
    pub is_combined: bool,
    pub first: Timestamp,
    pub last: Timestamp,
    /// The kubelet counts a repeat before it decides to drop it, so this is not how many got through.
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Started,
    LivenessFailed,
    StartupFailed,
    KilledForProbe,
    KilledForHook,
    /// It was killed for no fault of its own, as when its image is changed.
    Stopped,
    Other,
}

impl Event {
    /// Returns `None` for another component's Event, and for one with no time.
    pub fn new(json: &Value) -> Option<Self> {
        let components = [text(&json["source"]["component"]), text(&json["reportingComponent"])];
        if !components.iter().all(|component| matches!(&**component, "" | "kubelet")) {
            return None;
        }
        let times =
            [&json["firstTimestamp"], &json["lastTimestamp"], &json["eventTime"], &json["series"]["lastObservedTime"]]
                .map(parse::<Option<Timestamp>>);
        let whole_message = text(&json["message"]);
        let combined = whole_message.strip_prefix(COMBINED);
        let path = text(&json["involvedObject"]["fieldPath"]);
        let in_path = path.split_once('{').and_then(|(_, rest)| rest.strip_suffix('}'));
        Some(Self {
            // A combined Event keeps the path of the container that it was first about, and takes each new message.
            container: combined.and_then(container_in).or(in_path).unwrap_or_default().to_owned(),
            reason: Reason::new(&text(&json["reason"]), combined.unwrap_or(&whole_message)),
            is_normal: json["type"] == "Normal",
            is_combined: combined.is_some(),
            first: times.into_iter().flatten().min()?,
            last: times.into_iter().flatten().max()?,
            count: parse::<u32>(&json["count"]).max(parse(&json["series"]["count"])).max(1),
        })
    }

    /// When its message is known to have been said. The first time of a combined Event may be another message's.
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

/// The name in a message such as `Init container proxy failed liveness probe`.
fn container_in(message: &str) -> Option<&str> {
    let starts = ["Container ", "Init container ", "Stopping container ", "Started container "];
    starts.iter().find_map(|start| message.strip_prefix(start))?.split(' ').next()
}
