//! What to do about a node that is said to be off. The marks on a Node are read by agents of other releases.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::pod::{items, parse, text};

/// On each Node that has any of the annotations, so that agents need watch only those.
pub const LABEL: &str = "dacapo/shutdown";
const BOOT_ID: &str = "dacapo/shutdown-boot-id";
const SAID_AT: &str = "dacapo/shutdown-time";
const SAID_BY: &str = "dacapo/shutdown-source";
/// The `timeAdded` of the taint that dacapo added, which tells it from anyone else's.
const TAINTED_AT: &str = "dacapo/tainted-at";
const TAINT: &str = "node.kubernetes.io/out-of-service";
/// A kubelet that is still renewing its Lease this long after the word was given has outlived the shutdown.
const WORD_LASTS: SignedDuration = SignedDuration::from_mins(2);

pub struct Node<'a>(pub &'a Value);

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Nobody has said that it is off.
    Silent,
    /// It is said to be, and its Lease has not lapsed.
    Wait,
    Taint,
    Tainted,
    /// It has booted again, or never went down.
    Clear,
}

impl Node<'_> {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    pub fn boot_id(&self) -> String {
        text(&self.0["status"]["nodeInfo"]["bootID"])
    }

    /// Who said that it is off, and when.
    pub fn word(&self) -> Option<(&str, &str)> {
        self.annotation(SAID_BY).zip(self.annotation(SAID_AT))
    }

    fn taints(&self) -> &[Value] {
        items(&self.0["spec"]["taints"])
    }

    pub fn is_tainted(&self) -> bool {
        self.taints().iter().any(|taint| taint["key"] == TAINT)
    }

    /// `renewed` is from its Lease.
    pub fn step(&self, renewed: Option<Timestamp>, has_lapsed: bool) -> Step {
        let Some(boot_id) = self.annotation(BOOT_ID) else { return Step::Silent };
        let said_at: Option<Timestamp> = parse(&self.0["metadata"]["annotations"][SAID_AT]);
        let has_outlived =
            renewed.zip(said_at).is_some_and(|(renewed, said_at)| renewed.duration_since(said_at) > WORD_LASTS);
        match () {
            () if boot_id != self.boot_id() => Step::Clear,
            () if self.is_tainted() => Step::Tainted,
            // A taint of ours that someone has removed is not put back.
            () if has_outlived || self.annotation(TAINTED_AT).is_some() => Step::Clear,
            () if has_lapsed => Step::Taint,
            () => Step::Wait,
        }
    }

    /// Each of these is a merge patch. It fails if the Node has changed since it was read.
    fn patch(&self, label: Option<&str>, annotations: Value, taints: Vec<Value>) -> Value {
        let metadata = json!({ "resourceVersion": self.0["metadata"]["resourceVersion"], "labels": { LABEL: label }, "annotations": annotations });
        json!({ "metadata": metadata, "spec": { "taints": taints } })
    }

    pub fn declare_off(&self, boot_id: &str, by: &str, now: Timestamp) -> Value {
        let mut annotations = json!({ BOOT_ID: boot_id, SAID_BY: by, SAID_AT: format!("{now:.0}") });
        if !self.is_tainted() {
            annotations[TAINTED_AT] = Value::Null;
        }
        self.patch(Some("true"), annotations, self.taints().to_vec())
    }

    pub fn taint(&self, now: Timestamp) -> Value {
        let now = format!("{now:.0}");
        let taint = json!({ "key": TAINT, "value": "nodeshutdown", "effect": "NoExecute", "timeAdded": now });
        self.patch(Some("true"), json!({ TAINTED_AT: now }), [self.taints(), &[taint]].concat())
    }

    pub fn clear(&self) -> Value {
        let is_ours = |taint: &Value| {
            taint["key"] == TAINT && self.annotation(TAINTED_AT).is_some_and(|at| taint["timeAdded"] == at)
        };
        let others = self.taints().iter().filter(|taint| !is_ours(taint)).cloned().collect();
        self.patch(None, json!({ BOOT_ID: null, SAID_BY: null, SAID_AT: null, TAINTED_AT: null }), others)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_word_for_this_boot_and_a_lapsed_lease_lead_to_a_taint() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut node = json!({ "status": { "nodeInfo": { "bootID": "a" } } });
        assert_eq!(Node(&node).step(None, true), Step::Silent);
        node["metadata"] = Node(&node).declare_off("a", "host", at(1000))["metadata"].take();
        let steps = [(999, false), (999, true), (2000, true)]
            .map(|(renewed, lapsed)| Node(&node).step(Some(at(renewed)), lapsed));
        assert_eq!(steps, [Step::Wait, Step::Taint, Step::Clear]);

        node["spec"]["taints"] = json!([{ "key": TAINT, "effect": "NoExecute" }]);
        node["status"]["nodeInfo"]["bootID"] = json!("b");
        assert_eq!((Node(&node).step(None, true), &Node(&node).clear()["spec"]), (Step::Clear, &node["spec"]));
    }
}
