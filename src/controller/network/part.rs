//! The controller's part for the private network. It follows the core, and makes a pod's network for its first start.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_local;
use tokio::time::{sleep_until, timeout};

use super::bridge::Bridge;
use super::error::{NetworkError, cannot};
use super::held::{Inherited, Label};
use super::jobs::Jobs;
use super::pods::AttachedPod;
use super::table::{RunNetwork, Table};
use crate::container::Addresses;
use crate::control::NetworkOverview;
use crate::controller::keeper::KeeperClient;
use crate::controller::launch::{Attaching, Attachment, Helpers};
use crate::keeper::protocol::Held;
use crate::network::host::{self, Task};
use crate::policy::{Core, Start};
use crate::spec::{Name, PodNetwork, Spec, Subnet};

/// Neither a stop nor a command's answer waits longer than this for the rules.
const RULES_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Network(Rc<Shared>);

struct Shared {
    table: RefCell<Table>,
    jobs: Jobs,
    keeper: KeeperClient,
    /// Whoever changes links, or opens or closes the bridge, has this.
    turn: Mutex<()>,
    /// This wakes the event loop, whose next [`Network::sync`] has work to do.
    changed: Notify,
}

impl Network {
    pub fn new(helpers: Helpers, keeper: KeeperClient, state_dir: Option<PathBuf>, spec: Arc<Spec>) -> Self {
        let jobs = Jobs { helpers, state_dir, plugins: Rc::new(RefCell::new(spec.daemon.cni_plugins.clone())) };
        let table = RefCell::new(Table::new(spec));
        Self(Rc::new(Shared { table, jobs, keeper, turn: Mutex::new(()), changed: Notify::new() }))
    }

    /// Takes up what the keeper holds. `network_of` gives the network of a process's live run.
    pub fn inherit(
        &self,
        held: &mut BTreeMap<Held, OwnedFd>,
        core: &Core,
        network_of: impl Fn(&str) -> Option<PodNetwork>,
    ) {
        let Shared { jobs, keeper, .. } = &*self.0;
        let (mut inherited, mut table) = (Inherited::take(held, keeper), self.0.table.borrow_mut());
        table.may_have_leftovers = host::has_leftovers(jobs.state_dir.as_deref());
        if let Some(&(subnet, _)) = inherited.claim.as_ref() {
            for (name, address, namespace) in inherited.pods.drain(..) {
                table.pods.insert(name, AttachedPod { namespace, address, ports: Default::default() });
            }
            for process in core.processes().filter(|process| process.run().is_some()) {
                if let Some(network) = network_of(&process.name) {
                    table.inherit_run(process.name.clone(), RunNetwork { run: process.record.runs, network });
                }
            }
            match Bridge::open(subnet, inherited, jobs, keeper) {
                Ok(bridge) => table.set_bridge(bridge),
                // The rules stay as they are, and the next controller has the keeper's descriptors again.
                Err(error) => table.failure = Some(format!("cannot take over the private network: {error}")),
            }
            table.has_stray_links = true;
        }
        drop(table);
        self.sync(core);
    }

    /// Returns what gives a start its network, if that is private.
    pub fn attach(&self, Start { name, run, spec, .. }: &Start) -> Option<Attaching> {
        if cfg!(run_only) {
            return None;
        }
        let network = spec.exec.container.as_ref().and_then(|container| container.network.clone());
        self.0.table.borrow_mut().begin_run(name, network.clone().map(|network| RunNetwork { run: *run, network }));
        let Some(network) = network else { return self.leave(name) };
        let (this, name, run) = (self.clone(), name.clone(), *run);
        Some(Box::pin(async move {
            let _turn = this.0.turn.lock().await;
            let attachment = this.attach_in_turn(&name, run, &network).await;
            this.wake();
            Ok(Some(attachment?))
        }))
    }

    /// A process that moves to the host's network may want the very ports that its pod or its Service has published.
    fn leave(&self, name: &Name) -> Option<Attaching> {
        self.0.table.borrow_mut().were_private.take(name)?;
        let this = self.clone();
        Some(Box::pin(async move {
            let _turn = this.0.turn.lock().await;
            this.clear_in_turn().await;
            this.settle().await;
            Ok(None)
        }))
    }

    pub fn run_has_ended(&self, name: &Name, run: u64) {
        self.0.table.borrow_mut().end_run(name, run);
    }

    /// The state or readiness of a process has changed.
    pub fn process_has_changed(&self, name: &Name) {
        self.0.table.borrow_mut().note_change(name);
    }

    pub async fn changed(&self) {
        self.0.changed.notified().await;
    }

    /// Brings the Services up to date, and begins to take away what is no longer needed. It is quick if nothing has changed.
    pub fn sync(&self, core: &Core) {
        if cfg!(run_only) {
            return;
        }
        let mut table = self.0.table.borrow_mut();
        if table.sync(core) {
            self.0.jobs.plugins.borrow_mut().clone_from(&core.spec().daemon.cni_plugins);
        }
        if table.needs_clearing() && !std::mem::replace(&mut table.is_clearing, true) {
            let this = self.clone();
            spawn_local(async move {
                let _turn = this.0.turn.lock().await;
                this.clear_in_turn().await;
                this.0.table.borrow_mut().is_clearing = false;
                this.wake();
            });
        }
    }

    /// The daemon is ending, so all of the network is to go.
    pub fn close(&self) {
        self.0.table.borrow_mut().close();
    }

    pub fn is_idle(&self) -> bool {
        let table = self.0.table.borrow();
        !table.is_clearing && !table.needs_clearing()
    }

    /// Fails if the network cannot become that of this config.
    pub fn check_reload(&self, spec: &Spec) -> Result<(), NetworkError> {
        let table = self.0.table.borrow();
        match &table.bridge {
            Some(bridge)
                if bridge.subnet != spec.daemon.subnet && !table.pods.is_empty() && spec.has_private_network() =>
            {
                Err(NetworkError::SubnetInUse(bridge.subnet))
            }
            Some(_) | None => Ok(()),
        }
    }

    /// The address of the pod of a process's live run.
    pub fn address_of(&self, name: &Name) -> Option<Ipv4Addr> {
        let table = self.0.table.borrow();
        Some(table.pods.get(&table.runs.get(name)?.network.pod)?.address)
    }

    /// Returns what waits until a process that is stopping gets no more connections from Services, if it is in any.
    pub fn leaving(&self, name: &Name) -> Option<impl Future<Output = ()> + use<>> {
        let table = self.0.table.borrow();
        let (pod, settled) = (table.pod_in_services(name)?.clone(), table.bridge.as_ref()?.rules.settled());
        Some(async move {
            if let Some(until) =
                timeout(RULES_PATIENCE, settled).await.ok().and_then(|it| it.draining.get(&pod).copied())
            {
                sleep_until(until).await;
            }
        })
    }

    /// Whoever is told that a pod is ready must be able to reach it through its Services.
    pub async fn settle(&self) {
        let settled = self.0.table.borrow().bridge.as_ref().map(|bridge| bridge.rules.settled());
        if let Some(settled) = settled {
            let _ = timeout(RULES_PATIENCE, settled).await;
        }
    }

    /// Returns each way in which the network is not as the config says.
    pub fn troubles(&self) -> Vec<String> {
        self.0.table.borrow().troubles()
    }

    pub fn overview(&self) -> NetworkOverview {
        self.0.table.borrow().overview()
    }

    fn wake(&self) {
        self.0.table.borrow_mut().is_stale = true;
        self.0.changed.notify_one();
    }

    async fn attach_in_turn(&self, name: &Name, run: u64, network: &PodNetwork) -> Result<Attachment, NetworkError> {
        let (Shared { table, jobs, keeper, .. }, PodNetwork { pod, ports, .. }) = (&*self.0, network);
        if table.borrow().runs.get(name).is_none_or(|it| it.run != run) {
            return Err(NetworkError::RunEnded);
        }
        // A pod that has gone may have had one of these ports.
        self.clear_in_turn().await;
        let subnet = self.open_bridge().await?;
        // No pod is reachable before the filter is in force. A Service may also have had one of the ports.
        let settled = table.borrow().bridge.as_ref().map(|bridge| bridge.rules.settled());
        let failure = settled.ok_or(NetworkError::RunEnded)?.await.failure;
        let known = table.borrow_mut().pods.get_mut(pod).map(|known| std::mem::take(&mut known.ports));
        if let Some(mut known) = known {
            let result = known.change(pod, ports, subnet, jobs).await;
            table.borrow_mut().set_ports(pod, known);
            result?;
        } else if let Some(cause) = failure {
            return Err(NetworkError::Job(cause));
        } else {
            let attached = AttachedPod::attach(pod, ports, subnet, jobs).await.and_then(|attached| {
                let label = Label::Pod { name: pod.clone(), address: attached.address };
                label.hold(keeper, &attached.namespace).map_err(cannot("keep a network namespace"))?;
                Ok(attached)
            });
            table.borrow_mut().has_stray_links |= attached.is_err();
            table.borrow_mut().pods.insert(pod.clone(), attached?);
        }
        let table = table.borrow();
        let AttachedPod { namespace, address, .. } = table.pods.get(pod).ok_or(NetworkError::RunEnded)?;
        let namespace = namespace.try_clone().map_err(cannot("keep a network namespace"))?;
        Ok(Attachment { namespace, addresses: Addresses { pod: *address, gateway: subnet.gateway() } })
    }

    async fn open_bridge(&self) -> Result<Subnet, NetworkError> {
        let Shared { table, jobs, keeper, .. } = &*self.0;
        if let Some(bridge) = &table.borrow().bridge {
            return Ok(bridge.subnet);
        }
        let subnet = table.borrow().spec.daemon.subnet;
        let bridge = Bridge::open(subnet, Inherited::default(), jobs, keeper)?;
        table.borrow_mut().set_bridge(bridge);
        // A daemon with another state directory may have died here.
        table.borrow_mut().has_stray_links = true;
        self.wake();
        self.clear_in_turn().await;
        Ok(subnet)
    }

    /// What cannot be taken away is logged, and is tried again with the next thing that is.
    async fn clear_in_turn(&self) {
        let Shared { table, jobs, keeper, .. } = &*self.0;
        let run = async |subnet, task| {
            if let Err(error) = jobs.run(subnet, task).await {
                tracing::error!("cannot clear up the private network: {error}");
            }
        };
        if std::mem::take(&mut table.borrow_mut().may_have_leftovers) {
            let subnet = table.borrow().spec.daemon.subnet;
            run(subnet, Task::Sweep).await;
        }
        let unneeded = table.borrow_mut().take_unneeded_pods();
        for (name, pod) in &unneeded {
            Label::Pod { name: name.clone(), address: pod.address }.release(keeper);
        }
        let has_strays = std::mem::take(&mut table.borrow_mut().has_stray_links) || !unneeded.is_empty();
        let unneeded_subnet = table.borrow_mut().take_unneeded_bridge().map(|bridge| bridge.subnet);
        let subnet = table.borrow().bridge.as_ref().map(|bridge| bridge.subnet);
        if let Some(subnet) = unneeded_subnet {
            run(subnet, Task::Remove).await;
            Bridge::release(subnet, keeper);
        } else if let Some(subnet) = subnet.filter(|_| has_strays) {
            let kept: BTreeSet<Name> = table.borrow().pods.keys().cloned().collect();
            run(subnet, Task::Keep(kept)).await;
            drop(unneeded);
            table.borrow().bridge.iter().for_each(|bridge| bridge.rules.retry());
        }
    }
}
