//! The name servers that the host's `resolv.conf` lists now.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use resolv_conf::{Config, ScopedIp};

const PORT: u16 = 53;
const LONGEST_FILE: u64 = 64 * 1024;
/// A question has the file read again when it is this old, so nothing needs to watch it.
const KEPT_FOR: Duration = Duration::from_secs(1);

pub struct ResolvConf {
    path: PathBuf,
    read_at: Cell<Option<Instant>>,
    servers: RefCell<Vec<SocketAddr>>,
}

impl ResolvConf {
    pub fn new(path: PathBuf) -> Self {
        Self { path, read_at: Cell::new(None), servers: RefCell::default() }
    }

    pub fn servers(&self, now: Instant) -> Vec<SocketAddr> {
        if self.read_at.get().is_none_or(|then| now.saturating_duration_since(then) >= KEPT_FOR) {
            self.read_at.set(Some(now));
            match self.read() {
                Ok(servers) => *self.servers.borrow_mut() = servers,
                Err(error) if error.kind() == io::ErrorKind::NotFound => self.servers.borrow_mut().clear(),
                // The last list is a better guess than none, as when descriptors run out.
                Err(_) => {}
            }
        }
        let servers = self.servers.borrow();
        if servers.is_empty() { vec![(Ipv4Addr::LOCALHOST, PORT).into()] } else { servers.clone() }
    }

    fn read(&self) -> io::Result<Vec<SocketAddr>> {
        let mut text = Vec::new();
        // Opening a FIFO would otherwise block the controller.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path)?;
        file.take(LONGEST_FILE).read_to_end(&mut text)?;
        // The C libraries pass over a line that they do not understand.
        let (config, _errors) = Config::parse_with_errors(&text);
        Ok(config.nameservers.iter().filter_map(socket_address).collect())
    }
}

fn socket_address(server: &ScopedIp) -> Option<SocketAddr> {
    match server {
        ScopedIp::V4(address) => Some((*address, PORT).into()),
        ScopedIp::V6(address, None) => Some((*address, PORT).into()),
        ScopedIp::V6(address, Some(link)) => {
            let by_name = || rustix::net::netdevice::name_to_index(UnixDatagram::unbound().ok()?, link).ok();
            Some(SocketAddrV6::new(*address, PORT, 0, link.parse().ok().or_else(by_name)?).into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_follow_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let file = ResolvConf::new(folder.path().join("resolv.conf"));
        let cases: [(Option<&str>, &[&str]); 5] = [
            (
                Some("nameserver 127.0.0.53\noptions odd\nnameserver x\nnameserver ::1\n"),
                &["127.0.0.53:53", "[::1]:53"],
            ),
            (None, &["127.0.0.1:53"]),
            (Some("nameserver fe80::1%lo\nnameserver fe80::2%7"), &["[fe80::1%1]:53", "[fe80::2%7]:53"]),
            (Some("nameserver 192.0.2.1 # office\n"), &["192.0.2.1:53"]),
            (Some("search example.com\n"), &["127.0.0.1:53"]),
        ];
        let mut now = Instant::now();
        for (text, servers) in cases {
            text.map_or_else(|| std::fs::remove_file(&file.path), |text| std::fs::write(&file.path, text)).unwrap();
            now += KEPT_FOR;
            assert_eq!(file.servers(now).iter().map(ToString::to_string).collect::<Vec<_>>(), servers, "{text:?}");
        }
    }
}
