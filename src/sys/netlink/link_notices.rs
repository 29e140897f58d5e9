//! The kernel's notices of changes to links, their IPv4 addresses and forwarding.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{RecvFlags, SocketFlags, bind, recv};

use super::links::Link;
use super::{LARGEST_DATAGRAM, find, messages, number, open, text};

/// The sizes of `ifaddrmsg` and `netconfmsg`.
const ADDRESS_HEADER: usize = 8;
const NETCONF_HEADER: usize = 4;
const NETCONFA_IFINDEX: u16 = 1;
const NETCONFA_FORWARDING: u16 = 2;
const NETCONFA_IFINDEX_ALL: u32 = u32::MAX;

pub enum Notice {
    /// The link is down, has been deleted, or has been taken off its bridge.
    LinkLost(Link),
    /// This has the link's name.
    AddressDeleted(String),
    ForwardingOff,
}

/// Returns a socket that does not block.
pub fn subscribe() -> io::Result<OwnedFd> {
    let socket = open(None, SocketFlags::NONBLOCK)?;
    let groups = [libc::RTNLGRP_LINK, libc::RTNLGRP_IPV4_IFADDR, libc::RTNLGRP_IPV4_NETCONF];
    bind(&socket, &SocketAddrNetlink::new(0, groups.iter().map(|group| 1 << (group - 1)).sum()))?;
    Ok(socket)
}

/// Reads one datagram. It fails with `ENOBUFS` if notices have been lost.
pub fn read(socket: impl AsFd) -> io::Result<Vec<Notice>> {
    let mut buffer = vec![0; LARGEST_DATAGRAM];
    let (length, _) = recv(socket, &mut buffer[..], RecvFlags::empty())?;
    let notice = |(kind, body): (u16, &[u8])| match kind {
        libc::RTM_DELLINK => Link::read(body).map(Notice::LinkLost),
        libc::RTM_NEWLINK => Link::read(body).filter(|link| !link.is_up).map(Notice::LinkLost),
        libc::RTM_DELADDR => Some(Notice::AddressDeleted(text(find(body.get(ADDRESS_HEADER..)?, libc::IFA_LABEL)?))),
        libc::RTM_NEWNETCONF => {
            let value = |kind| number(find(body.get(NETCONF_HEADER..)?, kind)?);
            (value(NETCONFA_IFINDEX)? == NETCONFA_IFINDEX_ALL && value(NETCONFA_FORWARDING)? == 0)
                .then_some(Notice::ForwardingOff)
        }
        _ => None,
    };
    Ok(messages(&buffer[..length]).filter_map(notice).collect())
}
