//! The namespaces that the containers of one launch of a pod share. The keeper holds them for later controllers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use serde::{Deserialize, Serialize};

use crate::controller::keeper::KeeperClient;
use crate::keeper::protocol::Held;
use crate::policy::Core;
use crate::spec::Name;
use crate::sys::{descriptors, namespace};

pub struct PodNamespaces {
    keeper: KeeperClient,
    by_pod: RefCell<BTreeMap<Name, Vec<(Label, OwnedFd)>>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum NamespaceKind {
    Ipc,
    /// A mount namespace, which has the pod's tmpfs volumes.
    Tmpfs,
}

/// This is in the hand-over record, as JSON.
#[derive(PartialEq, Serialize, Deserialize)]
struct Label {
    pod: Name,
    launch: u64,
    kind: NamespaceKind,
}

impl Label {
    fn key(&self) -> Held {
        Held::Pod(serde_json::to_string(self).unwrap_or_default())
    }
}

impl PodNamespaces {
    pub fn new(keeper: KeeperClient) -> Self {
        Self { keeper, by_pod: RefCell::default() }
    }

    /// Takes those of launches that go on, and has the keeper close the rest.
    pub fn inherit(&self, held: &mut BTreeMap<Held, OwnedFd>, core: &Core) {
        for (key, fd) in held.extract_if(.., |key, _| matches!(key, Held::Pod(_))) {
            let label = if let Held::Pod(json) = &key { serde_json::from_str::<Label>(json).ok() } else { None };
            match label.filter(|label| core.pod(&label.pod).is_some_and(|pod| pod.record.launch == label.launch)) {
                Some(label) => self.by_pod.borrow_mut().entry(label.pod.clone()).or_default().push((label, fd)),
                None => self.keeper.hold(key, None),
            }
        }
    }

    /// Returns a copy of a namespace, which is made if the launch has none yet.
    pub fn get(&self, pod: &Name, launch: u64, kind: NamespaceKind) -> io::Result<OwnedFd> {
        let (label, mut by_pod) = (Label { pod: pod.clone(), launch, kind }, self.by_pod.borrow_mut());
        let made = by_pod.entry(pod.clone()).or_default();
        if let Some((_, fd)) = made.iter().find(|(other, _)| *other == label) {
            return fd.try_clone();
        }
        let fd = match kind {
            NamespaceKind::Ipc => namespace::new_ipc()?,
            NamespaceKind::Tmpfs => namespace::new_for_tmpfs()?,
        };
        descriptors::check_outside_reserve(&fd)?;
        self.keeper.hold(label.key(), Some(fd.try_clone()?));
        let copy = fd.try_clone();
        made.push((label, fd));
        copy
    }

    pub fn close(&self, pod: &str) {
        for (label, _) in self.by_pod.borrow_mut().remove(pod).unwrap_or_default() {
            self.keeper.hold(label.key(), None);
        }
    }
}
