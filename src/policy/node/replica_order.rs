//! The order among the replicas of a StatefulSet.
//!
//! Only a replica that has never run waits, as on a cluster only the creation of a pod does. Replicas that need each
//! other to be ready could otherwise never come back together.

use std::collections::BTreeMap;

use super::census::Mark;
use super::pod::Pod;
use crate::spec::{Name, PodSpec, Replication, split_replica};

/// The name of the replica that is `offset` away from this one, if the pod's replicas have an order.
pub(super) fn neighbour(name: &str, pod: &PodSpec, offset: i32) -> Option<Name> {
    if pod.replication != Replication::Ordered {
        return None;
    }
    let (base, index) = split_replica(name);
    Some(format!("{base}:{}", index?.checked_add_signed(offset)?).into())
}

/// The members of the next replica, if that may be waiting for this one.
pub(super) fn waiting_behind(name: &Name, pods: &BTreeMap<Name, Pod>) -> Vec<Name> {
    let next = pods.get(name).and_then(|pod| pods.get(&neighbour(name, &pod.spec, 1)?));
    next.filter(|next| !next.census.has(Mark::HasRun)).map(|next| next.members_with(Mark::Pending)).unwrap_or_default()
}
