//! One pod's network namespace, with its address and its published ports.

use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};

use super::error::{NetworkError, cannot};
use super::jobs::Jobs;
use super::ports::ReservedPorts;
use crate::controller::thread::off_thread;
use crate::network::host::Task;
use crate::spec::{Name, PublishedPort, Subnet};
use crate::sys::process::own;
use crate::sys::{descriptors, namespace};

pub struct AttachedPod {
    pub namespace: OwnedFd,
    pub address: Ipv4Addr,
    pub ports: PodPorts,
}

#[derive(Default)]
pub struct PodPorts {
    /// The ports that are known to be published. It is unset if an earlier controller did it, or a change has failed.
    pub published: Option<Vec<PublishedPort>>,
    pub reserved: ReservedPorts,
}

impl AttachedPod {
    pub async fn attach(
        pod: &Name,
        ports: &[PublishedPort],
        subnet: Subnet,
        jobs: &Jobs,
    ) -> Result<Self, NetworkError> {
        let mut reserved = ReservedPorts::default();
        ports.iter().try_for_each(|port| reserved.reserve(port.host))?;
        // The kernel makes a network namespace under a lock that others may hold for seconds.
        let namespace = off_thread(namespace::new_network).await.map_err(cannot("make a network namespace"))?;
        descriptors::check_outside_reserve(&namespace).map_err(cannot("keep a network namespace"))?;
        let path = format!("/proc/{}/fd/{}", own::pid(), namespace.as_raw_fd()).into();
        let done = jobs.run(subnet, Task::Attach { pod: pod.clone(), namespace: path, ports: ports.to_vec() }).await?;
        let address =
            done.address.ok_or_else(|| NetworkError::Job("the plugins have given it no address".to_owned()))?;
        Ok(Self { namespace, address, ports: PodPorts { published: Some(ports.to_vec()), reserved } })
    }
}

impl PodPorts {
    /// The ports that are no longer wanted go even if a new one cannot be had, so that two pods can swap theirs.
    pub async fn change(
        &mut self,
        pod: &Name,
        ports: &[PublishedPort],
        subnet: Subnet,
        jobs: &Jobs,
    ) -> Result<(), NetworkError> {
        self.reserved.keep_only(ports.iter().map(|port| port.host));
        let (mut available, mut result) = (ports.to_vec(), Ok(()));
        available.retain(|port| self.reserved.reserve(port.host).map_err(|error| result = Err(error)).is_ok());
        if self.published.as_ref() != Some(&available) {
            self.published = None;
            jobs.run(subnet, Task::Publish { pod: pod.clone(), ports: available.clone() }).await?;
            self.published = Some(available);
        }
        result
    }
}
