//! The inside of a pod's network namespace.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::bridge::mac_of;
use super::error::{Error, cannot};
use crate::sys::netlink::links;

/// The pod's end of its veth.
pub const LINK: &str = "eth0";

pub struct Namespace(File);

/// Returns the inode of the namespace that this thread is in.
pub fn own() -> io::Result<u64> {
    Ok(fs::metadata("/proc/thread-self/ns/net")?.ino())
}

impl Namespace {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let file = crate::safe_path::open(path)?;
            if file.metadata()?.ino() == own()? {
                return Err(io::Error::other("it is the host's own"));
            }
            Ok(Self(file))
        };
        open().map_err(cannot(format!("use the network namespace {}", path.display())))
    }

    /// Makes the namespace ready for the plugins.
    pub fn prepare(&self) -> Result<(), Error> {
        self.enter(|| {
            // An attempt that was killed may have left a veth that is not yet on the bridge.
            links::delete(LINK)?;
            links::bring_up("lo")?;
            // Images count on these, since Docker and containerd set them.
            fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
            match fs::write("/proc/sys/net/ipv4/ping_group_range", "0 2147483647") {
                // A user namespace does not have all of those groups.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
                result => result,
            }
        })
    }

    /// Gives the link the MAC that goes with its address, so that no ARP cache is wrong when an address is used again.
    pub fn announce(&self, address: Ipv4Addr) -> Result<(), Error> {
        self.enter(|| {
            fs::write(format!("/proc/sys/net/ipv4/conf/{LINK}/arp_notify"), "1")?;
            links::set_mac(LINK, mac_of(address))
        })
    }

    fn enter(&self, work: impl FnOnce() -> io::Result<()> + Send) -> Result<(), Error> {
        let inside = || {
            move_into_link_name_space(self.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        };
        let result = std::thread::scope(|scope| scope.spawn(inside).join());
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(cannot("set up the network namespace"))
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
