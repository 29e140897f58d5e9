//! A socket while it is being read.

use std::path::PathBuf;

use crate::config::syntax::budget::STRING;
use crate::config::syntax::field::shortened;
use crate::config::syntax::replica::expand_replica;
use crate::config::syntax::report::Place;
use crate::spec::{Address, Protocol, Socket};

#[derive(Clone, Default)]
pub struct SocketBuilder {
    /// The address is as it was written, and may have `{replica}` in it.
    pub address: String,
    /// A relative path begins here.
    pub folder: PathBuf,
    pub protocol: Option<Protocol>,
    pub name: Option<String>,
    pub mode: Option<u32>,
    pub owner: Option<String>,
    pub backlog: Option<i32>,
    pub at: Option<Place>,
}

impl SocketBuilder {
    pub fn size(&self) -> usize {
        let texts = self.name.iter().chain(&self.owner).chain([&self.address]);
        size_of::<Self>() + self.folder.as_os_str().len() + texts.map(|text| STRING + text.len()).sum::<usize>()
    }

    /// The error is the cause, for the report.
    pub fn build(&self, process: &str, replica: Option<u32>) -> Result<Socket, String> {
        let text = replica.map_or_else(|| self.address.clone(), |index| expand_replica(&self.address, index));
        let cannot = |cause: &str| format!("cannot listen on {:?}: {cause}", shortened(&text));
        if replica.is_none() && expand_replica(&text, 0) != text {
            return Err(cannot("{replica} expands only in a process that has replicas"));
        }
        let address = Address::parse(&text, self.protocol, &self.folder).map_err(|error| cannot(&error.to_string()))?;
        if !matches!(address, Address::Path(_)) && (self.mode.is_some() || self.owner.is_some()) {
            return Err(cannot("only a socket with a path has a mode and an owner"));
        }
        if address.is_udp() && self.backlog.is_some() {
            return Err(cannot("a UDP socket has no backlog"));
        }
        let name = self.name.clone().unwrap_or_else(|| process.to_owned());
        Ok(Socket { address, name, mode: self.mode, owner: self.owner.clone(), backlog: self.backlog })
    }
}
