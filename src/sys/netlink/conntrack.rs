//! The kernel's table of the connections that it tracks.

use std::io;
use std::net::SocketAddrV4;

use rustix::net::netlink::NETFILTER;

use super::{NESTED, address, allow, attribute, find, request};

// These are from `linux/netfilter/nfnetlink_conntrack.h`.
const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const TUPLE_ORIG: u16 = 1;
const TUPLE_REPLY: u16 = 2;
const TUPLE_IP: u16 = 1;
const TUPLE_PROTO: u16 = 2;
const PROTO_NUM: u16 = 1;
/// Each pair is the attribute of an address and that of its port.
const SOURCE: (u16, u16) = (1, 2);
const DESTINATION: (u16, u16) = (2, 3);

const HEADER: [u8; 4] = [libc::AF_INET as u8, 0, 0, 0];

/// Forgets the UDP flows that `is_stale` picks, by where their packets are sent and where they arrive.
pub fn forget_udp(is_stale: impl Fn(SocketAddrV4, SocketAddrV4) -> bool) -> io::Result<()> {
    let pick = |body: &[u8]| {
        let attributes = body.get(HEADER.len()..)?;
        let (original, reply) = (find(attributes, TUPLE_ORIG)?, find(attributes, TUPLE_REPLY)?);
        let is_udp = find(find(original, TUPLE_PROTO)?, PROTO_NUM)? == [libc::IPPROTO_UDP as u8];
        (is_udp && is_stale(end(original, DESTINATION)?, end(reply, SOURCE)?))
            .then(|| [&HEADER[..], &attribute(TUPLE_ORIG | NESTED, original)].concat())
    };
    let mut stale = Vec::new();
    request(Some(NETFILTER), GET, libc::NLM_F_DUMP, &HEADER, |body| stale.extend(pick(body)))?;
    stale.iter().try_for_each(|flow| allow(libc::ENOENT, request(Some(NETFILTER), DELETE, 0, flow, |_| ())))
}

fn end(tuple: &[u8], (ip, port): (u16, u16)) -> Option<SocketAddrV4> {
    let port = u16::from_be_bytes(*find(find(tuple, TUPLE_PROTO)?, port)?.first_chunk()?);
    Some(SocketAddrV4::new(address(find(find(tuple, TUPLE_IP)?, ip)?)?, port))
}
