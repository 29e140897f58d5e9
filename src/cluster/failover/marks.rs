//! What to do about a node that is said to be off. The marks on a Node are read by agents of other releases.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{Node, ObjectReference, Taint};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::api::Lossless;
use crate::cluster::api::time::{from_time, to_time};
use crate::cluster::json::items;
use crate::cluster::node::{is_ready, taints};

/// This label is on each Node that has any of the annotations, so that agents need watch only those.
pub const LABEL: &str = "dacapo/shutdown";
const BOOT_ID: &str = "dacapo/shutdown-boot-id";
const DECLARED_AT: &str = "dacapo/shutdown-time";
const DECLARED_BY: &str = "dacapo/shutdown-source";
/// This annotation has the `timeAdded` of the taint that dacapo added, which tells that taint from anyone else's.
const TAINTED_AT: &str = "dacapo/tainted-at";
const TAINT: &str = "node.kubernetes.io/out-of-service";
/// A kubelet that is still renewing its Lease this long after the declaration has outlived the shutdown.
const DECLARATION_LASTS: SignedDuration = SignedDuration::from_mins(2);

/// A Node, with whatever label, annotations and taint dacapo has put on it.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct MarkedNode {
    node: Lossless<Node>,
}

#[derive(Debug, PartialEq)]
pub enum FailoverStep {
    /// Nobody has said that the node is off.
    Silent,
    /// The node is said to be off, but its Lease has not lapsed.
    Wait,
    /// The node should be given the out-of-service taint.
    Taint,
    /// The node has that taint already.
    Tainted,
    /// The marks should go, because the node has booted again or never went down.
    Clear,
}

/// How the Lease of a node's kubelet stands. The default is a Lease that has not been read.
#[derive(Clone, Copy, Default)]
pub struct KubeletLease {
    pub renewed: Option<Timestamp>,
    pub has_lapsed: bool,
    /// It has changed between two of our own readings.
    pub is_seen_renewed: bool,
}

/// Who declares that a node is off.
#[derive(Clone, Copy)]
pub enum Source {
    Host,
    Operator,
}

impl Source {
    fn as_str(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Operator => "operator",
        }
    }
}

/// Who said that a node is off, and when, as the annotations have it.
pub struct Declaration<'a> {
    pub by: &'a str,
    pub at: &'a str,
}

impl MarkedNode {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.node.object.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn name(&self) -> &str {
        self.node.object.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(Node::API_VERSION.to_owned()),
            kind: Some(Node::KIND.to_owned()),
            name: Some(self.name().to_owned()),
            uid: self.node.object.metadata.uid.clone(),
            ..ObjectReference::default()
        }
    }

    /// The id is empty if the kubelet has never reported one.
    pub fn boot_id(&self) -> &str {
        let info = self.node.object.status.as_ref().and_then(|status| status.node_info.as_ref());
        info.map_or("", |info| &info.boot_id)
    }

    pub fn declaration(&self) -> Option<Declaration<'_>> {
        Some(Declaration { by: self.annotation(DECLARED_BY)?, at: self.annotation(DECLARED_AT)? })
    }

    pub fn is_ready(&self) -> bool {
        is_ready(&self.node.object)
    }

    pub fn is_tainted(&self) -> bool {
        taints(&self.node.object).iter().any(|taint| taint.key == TAINT)
    }

    pub fn has_own_taint(&self) -> bool {
        taints(&self.node.object).iter().any(|taint| self.is_ours(taint))
    }

    pub fn has_others_taint(&self) -> bool {
        taints(&self.node.object).iter().any(|taint| taint.key == TAINT && !self.is_ours(taint))
    }

    /// Returns whether someone else has removed the taint that dacapo added.
    pub fn has_lost_own_taint(&self) -> bool {
        self.annotation(TAINTED_AT).is_some() && !self.is_tainted()
    }

    pub fn step(&self, KubeletLease { renewed, has_lapsed, is_seen_renewed }: KubeletLease) -> FailoverStep {
        let Some(boot_id) = self.annotation(BOOT_ID) else { return FailoverStep::Silent };
        let declared_at: Option<Timestamp> = self.annotation(DECLARED_AT).and_then(|time| time.parse().ok());
        let has_outlived = renewed
            .zip(declared_at)
            .is_some_and(|(renewed, declared_at)| renewed.duration_since(declared_at) > DECLARATION_LASTS);
        // An operator's clock may be far ahead of the node's, so any renewal that we see ends that word too.
        let is_refuted = is_seen_renewed && self.annotation(DECLARED_BY) == Some(Source::Operator.as_str());
        if boot_id != self.boot_id() {
            FailoverStep::Clear
        } else if self.is_tainted() {
            FailoverStep::Tainted
        } else if has_outlived || is_refuted || self.has_lost_own_taint() {
            // A taint of ours that someone has removed is not put back.
            FailoverStep::Clear
        } else if has_lapsed {
            FailoverStep::Taint
        } else {
            FailoverStep::Wait
        }
    }

    /// Returns the patch that declares the node off for one boot.
    pub fn declare_off(&self, boot_id: &str, source: Source, now: Timestamp) -> Value {
        let mut annotations = declaration(boot_id, source, now);
        if !self.is_tainted() {
            annotations[TAINTED_AT] = Value::Null;
        }
        self.patch(Some("true"), annotations, self.taints_as_read().to_vec())
    }

    /// Returns the patch that declares the node off on an operator's word, and puts it out of service at once.
    pub fn confirm_down(&self, now: Timestamp) -> Value {
        if self.is_tainted() {
            self.declare_off(self.boot_id(), Source::Operator, now)
        } else {
            self.taint_with(declaration(self.boot_id(), Source::Operator, now), now)
        }
    }

    /// Returns the patch that puts the node out of service.
    pub fn taint(&self, now: Timestamp) -> Value {
        self.taint_with(json!({}), now)
    }

    fn taint_with(&self, mut annotations: Value, now: Timestamp) -> Value {
        annotations[TAINTED_AT] = json!(format!("{now:.0}"));
        let taint = Taint {
            key: TAINT.to_owned(),
            value: Some("nodeshutdown".to_owned()),
            effect: "NoExecute".to_owned(),
            time_added: Some(to_time(now)),
        };
        let taints = [self.taints_as_read(), &[json!(taint)]].concat();
        self.patch(Some("true"), annotations, taints)
    }

    /// Returns the patch that removes all of dacapo's marks.
    pub fn clear(&self) -> Value {
        let both_forms = taints(&self.node.object).iter().zip(self.taints_as_read());
        let others = both_forms.filter(|(taint, _)| !self.is_ours(taint)).map(|(_, json)| json.clone()).collect();
        self.patch(None, json!({ BOOT_ID: null, DECLARED_BY: null, DECLARED_AT: null, TAINTED_AT: null }), others)
    }

    fn is_ours(&self, taint: &Taint) -> bool {
        let added = taint.time_added.as_ref().map(|time| format!("{:.0}", from_time(time)));
        taint.key == TAINT && added.is_some_and(|added| self.annotation(TAINTED_AT) == Some(&added))
    }

    /// A merge patch replaces the whole list, so the taints of others go back with every field that they came with.
    fn taints_as_read(&self) -> &[Value] {
        items(&self.node.as_read()["spec"]["taints"])
    }

    /// Makes a merge patch that fails if the Node has changed since it was read. It is not a typed Node, which could
    /// not hold the nulls that remove keys.
    fn patch(&self, label: Option<&str>, annotations: Value, taints: Vec<Value>) -> Value {
        let version = &self.node.object.metadata.resource_version;
        let metadata = json!({ "resourceVersion": version, "labels": { LABEL: label }, "annotations": annotations });
        json!({ "metadata": metadata, "spec": { "taints": taints } })
    }
}

fn declaration(boot_id: &str, source: Source, now: Timestamp) -> Value {
    json!({ BOOT_ID: boot_id, DECLARED_BY: source.as_str(), DECLARED_AT: format!("{now:.0}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(node: &Value) -> MarkedNode {
        MarkedNode::deserialize(node).unwrap()
    }

    #[test]
    fn only_a_declaration_for_this_boot_and_a_lapsed_lease_lead_to_a_taint() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let lapsed = KubeletLease { has_lapsed: true, ..KubeletLease::default() };
        let mut node = json!({ "status": { "nodeInfo": { "bootID": "a" } } });
        assert_eq!(marked(&node).step(lapsed), FailoverStep::Silent);
        node["metadata"] = marked(&node).declare_off("a", Source::Host, at(1000))["metadata"].take();
        // The server removes the keys that a merge patch sets to null.
        node["metadata"]["annotations"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let steps = [(999, false), (999, true), (2000, true)].map(|(renewed, has_lapsed)| {
            marked(&node).step(KubeletLease { renewed: Some(at(renewed)), has_lapsed, ..lapsed })
        });
        assert_eq!(steps, [FailoverStep::Wait, FailoverStep::Taint, FailoverStep::Clear]);

        let renewing = KubeletLease { renewed: Some(at(999)), has_lapsed: false, is_seen_renewed: true };
        assert_eq!(marked(&node).step(renewing), FailoverStep::Wait);
        node["metadata"]["annotations"][DECLARED_BY] = json!("operator");
        assert_eq!(marked(&node).step(renewing), FailoverStep::Clear);

        node["spec"]["taints"] = json!([{ "key": TAINT, "effect": "NoExecute", "ofANewerServer": 1 }]);
        node["status"]["nodeInfo"]["bootID"] = json!("b");
        assert_eq!((marked(&node).step(lapsed), &marked(&node).clear()["spec"]), (FailoverStep::Clear, &node["spec"]));
    }
}
