//! The keys of `[kubernetes]`.

use crate::config::descheduler;
use crate::config::syntax::shape::{boolean, count, scalar};
use crate::config::syntax::table::{Key, keys};
use crate::spec::Kubernetes;

pub const CLUSTER_KEYS: &[Key<Kubernetes>] = keys! { |cluster, field|
    /// The kubeconfig file. The default is the pod's service account.
    "kubeconfig": scalar() => cluster.kubeconfig = Some(field.path()?),
    /// This node's name, in any case. The default is `$NODE_NAME`.
    "node": scalar() => cluster.node = Some(field.node_name()?),
    /// The namespace of dacapo's Leases. All agents must agree on it.
    "namespace": scalar() => cluster.namespace = Some(field.object_name()?),
    /// Whether the restarts of this node's pods are exported as metrics.
    "watch_pods": boolean() => cluster.watch_pods = field.boolean()?,
    /// Whether the metrics of pods are exported in a form with fewer series.
    "compact_metrics": boolean() => cluster.compact_metrics = field.boolean()?,
    /// Whether this agent takes part in failover, which moves pods off a node that has died.
    "failover": boolean() => cluster.failover = field.boolean()?,
    /// The file of a DeschedulerPolicy. It turns on the watch of pods too.
    "eviction.policy": scalar() => cluster.eviction.policy = Some(descheduler::read(field)?),
    /// Whether evictions are only reported.
    "eviction.dry_run": boolean() => cluster.eviction.dry_run = field.boolean()?,
    /// Whether clean restarts count toward `podRestartThreshold`.
    "eviction.count_clean": boolean() => cluster.eviction.count_clean = field.boolean()?,
    /// The time between cycles of eviction.
    "eviction.interval": scalar() => cluster.eviction.interval = field.positive_duration()?,
    /// The wait after the first eviction of one owner's pods. It doubles with each further one.
    "eviction.owner.wait": scalar() => cluster.eviction.owner.wait = field.duration()?,
    /// The most evictions of one owner's pods, until the count is reset.
    "eviction.owner.limit": count() => cluster.eviction.owner.limit = field.integer(1..=u32::MAX)?,
    /// The time after which an owner's count of evictions is reset.
    "eviction.owner.reset_after": scalar() => cluster.eviction.owner.reset_after = field.positive_duration()?,
};
