//! What is written in one commit, and what is read back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::events::NewEvents;
use crate::copy_on_write::CopyOnWrite;
use crate::policy::{Anchor, Attribution, Exit, NodeRecord, PodRecord, Record, Saved};
use crate::spec::Name;
use crate::sys::process::procfs::Identity;
use crate::sys::runtime_paths::RuntimePaths;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub saved: Saved,
    pub clock: Option<Anchor>,
    pub keeper: Option<KeeperRecord>,
    pub cluster: BTreeMap<Name, serde_json::Value>,
    pub attributions: BTreeMap<Name, Attribution>,
    /// The number of the latest event.
    pub last_event: i64,
    /// This many commits were made that the file no longer has.
    pub lost_commits: u64,
}

/// The keeper whose runs the records describe.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeeperRecord {
    #[serde(rename = "keeper")]
    pub identity: Identity,
    #[serde(rename = "footprint")]
    pub paths: RuntimePaths,
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub clock: Anchor,
    pub keeper: KeeperRecord,
    pub node: NodeRecord,
    /// These processes are deleted before the rest is written.
    pub forgotten: BTreeSet<Name>,
    pub records: BTreeMap<Name, CopyOnWrite<Record>>,
    /// A pod with `None` is deleted.
    pub pods: BTreeMap<Name, Option<PodRecord>>,
    /// The map has what has been counted of the cluster's pods. A key with `None` is deleted.
    pub cluster: BTreeMap<Name, Option<serde_json::Value>>,
    pub exits: BTreeMap<Name, VecDeque<Exit>>,
    pub events: NewEvents,
    pub last_event: i64,
    /// One with `None` is deleted.
    pub attributions: BTreeMap<Name, Option<Attribution>>,
    /// History keeps this many runs of each process.
    pub history: u32,
}

impl Batch {
    pub fn archive(&mut self, name: Name, exit: Exit) {
        let exits = self.exits.entry(name).or_default();
        exits.push_back(exit);
        exits.drain(..exits.len().saturating_sub(self.history as usize));
    }

    pub fn forget(&mut self, name: Name) {
        self.records.remove(&name);
        self.exits.remove(&name);
        self.events.forget(&name);
        self.forgotten.insert(name);
    }

    /// Adds a later batch to one that could not be written. However long that goes on, it grows no larger than the state.
    pub fn merge(&mut self, later: Batch) {
        let Batch {
            clock,
            keeper,
            node,
            forgotten,
            records,
            pods,
            cluster,
            exits,
            events,
            last_event,
            attributions,
            history,
        } = later;
        (self.clock, self.keeper, self.node, self.history) = (clock, keeper, node, history);
        for name in forgotten {
            self.forget(name);
        }
        self.records.extend(records);
        self.pods.extend(pods);
        self.cluster.extend(cluster);
        self.events.merge(events);
        self.last_event = last_event;
        self.attributions.extend(attributions);
        for (name, exits) in exits {
            for exit in exits {
                self.archive(name.clone(), exit);
            }
        }
    }
}
