//! The kernel's notices of changes to nftables.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::netlink::{NETFILTER, SocketAddrNetlink};
use rustix::net::{RecvFlags, SocketFlags, bind, recv};

use super::{LARGEST_DATAGRAM, find, messages, open, text};

/// The notices of tables, chains and rules all name their table in this attribute.
const TABLE: u16 = 1;

/// Each names an IPv4 table.
pub enum Notice {
    RuleAdded(String),
    RuleDeleted(String),
    TableOrChainDeleted(String),
    EndOfTransaction,
}

/// Returns a socket that does not block.
pub fn subscribe() -> io::Result<OwnedFd> {
    let socket = open(Some(NETFILTER), SocketFlags::NONBLOCK)?;
    bind(&socket, &SocketAddrNetlink::new(0, 1 << (libc::NFNLGRP_NFTABLES - 1)))?;
    Ok(socket)
}

/// Reads one datagram. It fails with `ENOBUFS` if notices have been lost.
pub fn read(socket: impl AsFd) -> io::Result<Vec<Notice>> {
    let mut buffer = vec![0; LARGEST_DATAGRAM];
    let (length, _) = recv(socket, &mut buffer[..], RecvFlags::empty())?;
    let notice = |(kind, body): (u16, &[u8])| {
        let is_ipv4 = body.first() == Some(&(libc::NFPROTO_IPV4 as u8));
        let table = || find(body.get(4..)?, TABLE).filter(|_| is_ipv4).map(text);
        match i32::from(kind & 0xff) {
            libc::NFT_MSG_NEWRULE => table().map(Notice::RuleAdded),
            libc::NFT_MSG_DELRULE => table().map(Notice::RuleDeleted),
            libc::NFT_MSG_DELTABLE | libc::NFT_MSG_DELCHAIN => table().map(Notice::TableOrChainDeleted),
            libc::NFT_MSG_NEWGEN => Some(Notice::EndOfTransaction),
            _ => None,
        }
    };
    Ok(messages(&buffer[..length]).filter_map(notice).collect())
}
