//! What the user has asked for, and which of `run`'s settings a pod can have.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use crate::spec::{LogTo, ProcessSpec, reference};

pub struct Options {
    /// The image that has dacapo in it.
    pub image: String,
    /// With no names, every container is wrapped that can be.
    pub containers: Vec<String>,
    /// The flags of `run` as they were given, but for `--listen`.
    pub flags: Vec<String>,
    /// The address of `--listen`.
    pub listen: Option<String>,
    /// What the flags amount to.
    pub process: Arc<ProcessSpec>,
    /// The run-only build would refuse the flags.
    pub needs_whole_binary: bool,
    /// The keys that flags set, which the spec cannot show for one that is set to its default.
    pub keys: Vec<String>,
    /// The folders of `--clean` as they were given, since the spec has a relative one below this machine's directory.
    pub clean: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum OptionError {
    #[error("cannot use --image {0:?}: it is not an image in a registry, such as registry.example/dacapo:1.0")]
    Image(String),
    #[error("cannot use --listen {0} in a pod\nhelp: give a fixed port on every address or on loopback, such as :9757")]
    Listen(String),
    #[error("cannot use `{key}` in a pod\nhelp: {instead}")]
    Key { key: &'static str, instead: &'static str },
}

impl Options {
    /// Refuses what would pass here, and then keep a container from starting.
    pub fn check(&self) -> Result<(), OptionError> {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
        let is_name = self.image.starts_with(char::is_alphanumeric) && self.image.chars().all(is_in_name);
        if !is_name || self.image.contains("://") || reference::on_disk(&self.image).is_some() {
            return Err(OptionError::Image(self.image.clone()));
        }
        if let (Some(address), None) = (&self.listen, self.listen_address()) {
            return Err(OptionError::Listen(address.clone()));
        }
        let (exec, in_context) = (&self.process.exec, "set it in the container's securityContext");
        let refused = [
            ("image", exec.container.is_some(), "the command runs in the container's own image"),
            ("resources", exec.resources != Default::default(), "set the container's own resources"),
            ("user", exec.user.is_some(), in_context),
            ("group", exec.group.is_some(), in_context),
            ("capabilities", exec.capabilities.is_some(), in_context),
            ("sandbox", exec.sandbox != Default::default(), "confine the container by its securityContext"),
            ("--set clean", self.process.clean.len() != self.clean.len(), "give each folder as --clean DIR"),
            ("log.to = journal", self.process.log.to == LogTo::Journal, "the kubelet keeps the container's output"),
        ];
        match refused.into_iter().find(|(_, is_set, _)| *is_set) {
            Some((key, _, instead)) => Err(OptionError::Key { key, instead }),
            None => Ok(()),
        }
    }

    pub(super) fn sets(&self, key: &str) -> bool {
        self.keys.iter().any(|it| it == key)
    }

    /// The address of `--listen`, if it is one that every pod has.
    pub(super) fn listen_address(&self) -> Option<SocketAddr> {
        let (host, port) = self.listen.as_ref()?.rsplit_once(':')?;
        let ip: IpAddr = match host {
            "" => Ipv4Addr::UNSPECIFIED.into(),
            "localhost" => Ipv4Addr::LOCALHOST.into(),
            _ => host.trim_matches(['[', ']']).parse().ok()?,
        };
        let port = port.parse().ok().filter(|port| *port != 0)?;
        (ip.is_unspecified() || ip.is_loopback()).then_some(SocketAddr::new(ip, port))
    }
}
