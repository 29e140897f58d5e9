//! The Events about the out-of-service taint. Only the one whose patch went through makes one, so there are no repeats.

use jiff::Timestamp;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::marks::MarkedNode;
use crate::cluster::api::time::to_micro_time;
use crate::cluster::api::{Api, Error, path};

/// A Node has no namespace, and the kubelet puts its Events in this one.
const NAMESPACE: &str = "default";
const LONGEST_INSTANCE: usize = 128;

/// Why the taint was added or removed.
#[derive(Clone, Copy)]
pub enum TaintChange {
    Lapsed,
    Confirmed,
    Booted,
    Undone,
    RemovedByOther,
}

impl TaintChange {
    /// Returns what there is to report once a node's marks are cleared, which is `why` if that removes the taint.
    pub fn of_clearing(node: &MarkedNode, why: Self) -> Option<Self> {
        if node.has_own_taint() { Some(why) } else { node.has_lost_own_taint().then_some(Self::RemovedByOther) }
    }

    fn note(self) -> &'static str {
        match self {
            Self::Lapsed => "Added the out-of-service taint: the node was said to be off, and its Lease has lapsed",
            Self::Confirmed => "Added the out-of-service taint: an operator has confirmed that the node is off",
            Self::Booted => "Removed the out-of-service taint: the node has booted again",
            Self::Undone => "Removed the out-of-service taint: an operator has withdrawn the word that the node is off",
            Self::RemovedByOther => "Someone else has removed the out-of-service taint, and it will not be put back",
        }
    }

    /// `reporter` is the agent's node, or the command.
    pub async fn report(self, api: &Api, node: &MarkedNode, reporter: &str) -> Result<(), Error> {
        let (kind, action, reason) = match self {
            Self::Lapsed | Self::Confirmed => ("Warning", "Taint", "OutOfService"),
            Self::Booted | Self::Undone | Self::RemovedByOther => ("Normal", "Untaint", "BackInService"),
        };
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("dacapo-failover-".to_owned()), ..ObjectMeta::default() },
            event_time: Some(to_micro_time(Timestamp::now())),
            reporting_controller: Some("dacapo".to_owned()),
            reporting_instance: Some(reporter[..reporter.floor_char_boundary(LONGEST_INSTANCE)].to_owned()),
            action: Some(action.to_owned()),
            reason: Some(reason.to_owned()),
            type_: Some(kind.to_owned()),
            regarding: Some(node.reference()),
            note: Some(self.note().to_owned()),
            ..Event::default()
        };
        api.create(&path::all_in::<Event>(NAMESPACE), &event).await?;
        Ok(())
    }
}
