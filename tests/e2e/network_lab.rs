//! A host of the test's own, with no link to the machine's network.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};

use crate::lab::{Ran, have, run};

/// The two ends of the link to the [`Neighbour`], from a range that is kept for examples.
pub const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const NEIGHBOUR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

/// Moves this thread, with the threads and children that it starts from now on, into new network and mount namespaces
/// that have an empty `/run`. It returns false if the test has to be skipped.
pub fn enter_own_host() -> bool {
    if !have(&["root", "ip", "nft", "iptables"]) {
        return false;
    }
    if plugins().is_none() {
        return have(&["containernetworking-plugins"]);
    }
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    mount("tmpfs", "/run", "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
    // A new namespace takes this from the machine.
    fs::write("/proc/sys/net/ipv4/ip_forward", "0").unwrap();
    sh("ip link set lo up");
    // With this on, a missing masquerade would go unnoticed.
    set_bridge_netfilter(false);
    true
}

/// The folder of the machine's CNI plugins.
pub fn plugins() -> Option<&'static Path> {
    ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"]
        .map(Path::new)
        .into_iter()
        .find(|it| it.join("bridge").exists())
}

/// It does nothing on a kernel without `br_netfilter`.
pub fn set_bridge_netfilter(is_on: bool) {
    let path = Path::new("/proc/sys/net/bridge/bridge-nf-call-iptables");
    if path.exists() {
        fs::write(path, if is_on { "1" } else { "0" }).unwrap();
    }
}

/// Runs a script that has to succeed, and returns its output.
pub fn sh(script: &str) -> String {
    let ran = try_sh(script);
    assert_eq!(ran.code, 0, "{script}: {}", ran.err);
    ran.out
}

pub fn try_sh(script: &str) -> Ran {
    let proxies = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
    let mut shell = Command::new("sh");
    run(proxies.iter().fold(&mut shell, Command::env_remove).args(["-ec", script]))
}

/// A further network namespace, which lives while this or a socket in it does.
pub struct Namespace(File);

impl Namespace {
    pub fn empty() -> Self {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        thread::spawn(make).join().unwrap()
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    /// The sockets, threads and children that `work` makes are in the namespace, and stay there.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }
}

/// Another machine on the host's link. The host's default route leads to it, and it has no route to the pods.
pub struct Neighbour(Namespace);

impl Neighbour {
    /// It has to be called after [`enter_own_host`].
    pub fn connect() -> Self {
        let network_of = |process| fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        assert_ne!(network_of("thread-self"), network_of("self"), "this thread is on the machine's network");
        let namespace = Namespace::empty();
        sh(&format!(
            "ip link add uplink type veth peer name eth0 netns {}
             ip address add {HOST}/24 dev uplink; ip link set uplink up; ip route add default via {NEIGHBOUR}",
            namespace.path().display()
        ));
        let set_up = format!("ip link set lo up; ip address add {NEIGHBOUR}/24 dev eth0; ip link set eth0 up");
        namespace.inside(|| sh(&set_up));
        Self(namespace)
    }

    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.0.inside(work)
    }

    pub fn sh(&self, script: &str) -> String {
        self.inside(|| sh(script))
    }
}
